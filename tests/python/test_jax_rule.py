"""JAX's one rule and one handler, where transforms meet."""

import numpy as np
import pytest

import softlight as sl
from jax_support import jax, jax_device, jnp  # noqa: F401
from reference import normal
from test_jax_transforms import assert_trees_close, with_gradients


def ours(x, bias):
    return sl.softmax(x, bias=bias)


def theirs(x, bias):
    return jax.nn.softmax(x + bias)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.vmap(jax.checkpoint(f), (1, 0)),
        lambda f: jax.checkpoint(jax.vmap(f, (None, 0))),
        lambda f: jax.vmap(lambda x, b: jax.lax.cond(x[0] > 0, f, jnp.add, x, b)),
        lambda f: jax.vmap(lambda x, b: f(x, jax.lax.stop_gradient(b)) * b, (None, 0)),
        lambda f: jax.vmap(lambda x, b: jax.lax.scan(lambda c, b: (f(c, b), c), x, b), (0, None)),
        lambda f: lambda x, b: jax.lax.scan(lambda c, _: (f(c, b), c), jnp.ones_like(x), x),
    ],
    ids=["vmap of checkpoint", "checkpoint of vmap", "cond", "one tangent", "scan", "fixed carry"],
)
def test_gradients_through_nested_transforms(transform):
    arrays = jnp.asarray(normal(4, 4)), jnp.asarray(normal(4, 4, seed=1))
    assert_trees_close(*(with_gradients(transform(each))(*arrays) for each in (ours, theirs)))


@pytest.mark.parametrize("manual", [False, True])
def test_grad_of_a_vmap_over_sharded_rows(manual):
    mesh = jax.make_mesh((2,), ("rows",), devices=jax.devices("cpu"))
    x, bias = normal(4, 3, 7), normal(7, seed=1)
    expected = with_gradients(theirs)(x, bias)
    mapped = jax.vmap(ours, (0, None))
    with jax.set_mesh(mesh):
        if manual:
            mapped = jax.shard_map(mapped, out_specs=jax.P("rows"))
        found = jax.jit(with_gradients(mapped))(jax.device_put(x, jax.P("rows")), jnp.array(bias))
    assert_trees_close(found, expected)


IDS = np.array([[0, 1, 1, 0], [1, 1, 1, 0], [0, 0, 0, 0]], np.int32)
MAPPED = {
    "shared segments": (lambda x, _: sl.segment_softmax(x, index=IDS[0], dim=-2), IDS),
    "segments each": (lambda x, ids: sl.segment_softmax(x, index=ids, num_segments=2), IDS),
    "a ready mask each": (
        lambda x, mask: sl.softmax(x, dropout=0.5, seed=mask),
        normal(3, 4, 5) > 0,
    ),
    "a seed without dropout": (lambda x, seed: sl.softmax(x, seed=seed), IDS[:, 0]),
}


@pytest.mark.parametrize("case", MAPPED)
def test_vmap_equals_a_loop(case):
    call, other = MAPPED[case]
    both, x = jax.jit(with_gradients(call)), normal(3, 4, 5)
    expected = jax.tree.map(lambda *each: np.stack(each), *map(both, x, other))
    assert_trees_close(jax.vmap(both)(x, other), expected)


def test_a_new_seed_compiles_nothing(caplog):
    x = jnp.ones((3, 41))
    with jax.log_compiles():
        first = sl.softmax(x, dropout=0.5, seed=1)
        assert caplog.records
        caplog.clear()
        second = sl.softmax(x, dropout=0.5, seed=(2**64 - 1, 5))
        assert not caplog.records
    assert not np.array_equal(first, second)


def test_a_mask_needs_only_the_shape_of_its_array():
    def masked(x):
        return (x * sl.dropout_mask(x, 0.5, 3)).sum()

    expected = sl.dropout_mask(np.ones((2, 9)), 0.5, 3)
    np.testing.assert_array_equal(jax.grad(masked)(jnp.ones((2, 9))), expected)
    np.testing.assert_array_equal(sl.dropout_mask(jnp.ones((2, 9), "complex64"), 0.5, 3), expected)
