"""Losses at the ends of the range, in JAX."""

import numpy as np
import pytest

import softlight as sl
from jax_support import jax, jax_device, jnp  # noqa: F401
from test_losses_precision import (
    GREEDY_ENTROPY,
    GREEDY_INDEX,
    GREEDY_LOGITS,
    GREEDY_LOGS,
    TAIL,
    assert_close,
    masked,
)


def test_the_digits_and_the_range_are_kept():
    assert_close(
        jax.grad(sl.cross_entropy)(jnp.array([[0.0, 18.0]]), jnp.array([1])), [[TAIL, -TAIL]]
    )
    logits, expected = masked(np.float32, 100)
    loss, grad = jax.value_and_grad(sl.cross_entropy)(
        jnp.array(logits), jnp.array([3] * 100), label_smoothing=0.1
    )
    assert_close(loss, expected)
    assert_close(grad * 100, [[-0.025, -0.025, 0.475, -0.425]] * 100)


@pytest.mark.parametrize("per_row", [False, True])
def test_greedy_log_probs(per_row):
    temperature = jnp.array([0.0, 0.0]) if per_row else 0

    def total(x):
        results = sl.log_probs(x, jnp.array(GREEDY_INDEX), temperature=temperature, entropy=True)
        return sum(each.sum() for each in results), results

    grad, (logs, entropy) = jax.jit(jax.grad(total, has_aux=True))(jnp.array(GREEDY_LOGITS))
    assert_close(logs, GREEDY_LOGS)
    assert_close(entropy, GREEDY_ENTROPY)
    assert not grad.any()
