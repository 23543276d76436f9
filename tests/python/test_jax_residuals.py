"""What JAX's backward pass takes in place of x: the sink's probability, and the undropped y."""

import numpy as np
import pytest
import torch

import scores_reference
import softlight as sl
from jax_support import jax, jax_device, jnp  # noqa: F401
from reference import assert_close, f64, normal

SHAPE = (2, 3, 4, 9)
DROPOUT = {"dropout": 0.25, "seed": 7}


def kept_of_shape(pull, shape):
    return [each for each in jax.tree.leaves(pull) if np.shape(each) == shape]


def test_a_layer_with_a_sink_keeps_what_one_without_does():
    def model(h, sink):
        for _ in range(8):
            h = sl.softmax(h @ h.mT, sink=sink) @ h
        return h

    h, sink = jnp.asarray(normal(2, 48, 4)), jnp.zeros((2, 1))
    _, pull = jax.vjp(model, h, sink)
    assert len({each.unsafe_buffer_pointer() for each in kept_of_shape(pull, (2, 48, 48))}) == 8
    y, pull = jax.vjp(lambda x, sink: sl.softmin(x, sink=sink, bias=x), h, sink)
    (kept,) = kept_of_shape(pull, h.shape)
    np.testing.assert_array_equal(kept, y)


@pytest.mark.parametrize(
    ("score", "sink", "expected"), [(1e5, 1e5, -1 / 9), (0, -60, -2.189127e-27)]
)
def test_the_sinks_gradient_keeps_its_digits(score, sink, expected):
    x = jnp.full(2, score, jnp.float32)
    found = jax.grad(lambda sink: sl.softmax(x, sink=sink)[0])(jnp.float32(sink))
    assert float(found) == pytest.approx(expected, rel=2e-5, abs=0)


@pytest.mark.parametrize("axes", [(0, 0), (1, None), (None, 0)], ids=str)
@pytest.mark.parametrize("shape", [(3, 9), (3, 3, 9)], ids=len)
def test_the_sinks_gradient_inside_and_outside_vmap(axes, shape):
    def total(softmax):
        return lambda x, sink: jnp.square(softmax(x, sink=sink)).sum()

    def in_jax(x, sink):
        return jnp.exp(x) / (jnp.exp(x).sum(-1, keepdims=True) + jnp.exp(sink))

    def gradients(softmax):
        summed = jax.grad(lambda *both: jax.vmap(total(softmax), axes)(*both).sum(), (0, 1))
        return *jax.vmap(jax.grad(total(softmax), (0, 1)), axes)(x, sink), *summed(x, sink)

    x, sink = jnp.asarray(normal(*shape)), jnp.asarray(normal(3)[0 if axes[1] is None else ...])
    for found, expected in zip(gradients(sl.softmax), gradients(in_jax), strict=True):
        assert_close(found, f64(expected))


@pytest.mark.parametrize("used", [(0, 1, 2), (0,), (1,), (2,)], ids=str)
@pytest.mark.parametrize("options", [{}, DROPOUT, DROPOUT | {"softcap": 2.0}], ids=len)
def test_gradients_whichever_results_are_used(used, options):
    def call(x, bias, sink):
        flags = {"return_lse": True, "return_undropped": True}
        results = sl.softmax(x, bias=bias, sink=sink, causal=True, **flags, **options)
        return [results[at] for at in used]

    arrays = normal(*SHAPE), normal(4, 9, seed=1), normal(1, 3, 1, seed=2)
    x, bias, sink = leaves = [scores_reference.exact(each).requires_grad_() for each in arrays]
    given = {"bias": bias, "sink": sink, "causal": True} | options
    kinds = [("softmax", {}), ("logsumexp", {}), ("softmax", {"dropout": 0.0})]
    exact = [scores_reference.forward(kinds[at][0], x, **given | kinds[at][1]) for at in used]
    upstream = [normal(*each.shape, seed=at) for at, each in zip(used, exact, strict=True)]
    exact += torch.autograd.grad(exact, leaves, [*map(scores_reference.exact, upstream)])

    results, pull = jax.vjp(jax.jit(call), *map(jnp.asarray, arrays))
    for found, expected in zip([*results, *pull(upstream)], exact, strict=True):
        assert_close(found, f64(expected), terms=4)


@pytest.mark.parametrize("options", [{}, DROPOUT], ids=len)
def test_undropped_under_vmap_and_in_the_backward_call(options):
    def call(x, grad):
        (y, undropped), pull = jax.vjp(lambda x: sl.softmin(x, return_undropped=True, **options), x)
        dx = sl.softmax_backward(grad, undropped=undropped, scale=-1, **options)
        return y, undropped, dx, *pull((grad, grad))

    def expected(x, grad):
        dx, whole = (sl.softmax_backward(grad, x=x, scale=-1, **each) for each in (options, {}))
        return sl.softmin(x, **options), sl.softmin(x), dx, dx + whole

    arrays = normal(*SHAPE), normal(*SHAPE, seed=1)
    examples = zip(*map(expected, *arrays), strict=True)
    for found, each in zip(jax.vmap(call)(*map(jnp.asarray, arrays)), examples, strict=True):
        assert_close(found, f64(each))


def test_undropped_is_kept_in_place_of_x():
    x = jnp.asarray(normal(*SHAPE))
    options = {"dtype": jnp.bfloat16, "return_undropped": True, **DROPOUT}
    (y, undropped), pull = jax.vjp(lambda x: sl.softmax(x, **options), x)
    (kept,) = kept_of_shape(pull, SHAPE)
    assert y.dtype == undropped.dtype == jnp.bfloat16
    np.testing.assert_array_equal(kept, undropped)
