"""`segment_softmax` on JAX arrays."""

import numpy as np
import pytest
import torch

import softlight as sl
from jax_support import jax, jax_device, jnp  # noqa: F401
from sparse_reference import assert_matches, by_segment


@pytest.mark.parametrize(
    ("name", "given", "index", "log"),
    [
        ("index", [2, 0, 2, 2, 5], [2, 0, 2, 2, 5], False),
        ("offsets", [0, 0, 3, 5], [1, 1, 1, 2, 2], True),
    ],
)
def test_under_jit_vmap_and_grad(name, given, index, log):
    values, grad = torch.randn(2, 5, 3, requires_grad=True), torch.randn(2, 5, 3)
    expected = by_segment(values, index, 1, log, 0.5)
    (exact,) = torch.autograd.grad(expected, values, grad.double())
    x, upstream = jnp.asarray(values.detach().numpy()), jnp.asarray(grad.numpy())
    options = {name: jnp.asarray(given), "num_segments": 6, "log": log, "scale": 0.5}
    y, pull_back = jax.vjp(jax.jit(jax.vmap(lambda x: sl.segment_softmax(x, **options))), x)
    assert_matches(np.asarray(y), expected, "log_softmax" if log else "softmax")
    for dx in (*pull_back(upstream), sl.segment_softmax_backward(upstream, y, dim=1, **options)):
        assert_matches(np.asarray(dx), exact.double())


def test_bad_arguments_are_refused_while_tracing():
    with pytest.raises(ValueError, match="shape"):
        jax.jit(lambda x: sl.segment_softmax(x, index=[0, 1])).lower(jnp.ones(3))
    with pytest.raises(TypeError, match="can be prepared"):
        sl.PreparedIndex(jnp.zeros(3, int))
