"""Calls on a Projection in JAX, against PyTorch's on stored logits."""

import numpy as np
import pytest

import softlight as sl
from jax_support import jax, jax_device, jnp  # noqa: F401
from projection_cases import case, upstream

pytestmark = pytest.mark.filterwarnings("ignore:mask has shape")


@pytest.mark.parametrize("seed", range(20))
def test_seeded_calls(seed, jax_device):  # noqa: F811
    own = case(seed if jax_device.platform == "cpu" else seed % 4)  # each mix has its own kernels

    @jax.jit
    def both(arrays):
        trained = {name: arrays[name] for name in own.trained}
        results, pull = jax.vjp(lambda trained: own.call(arrays | trained), trained)
        (found,) = pull(tuple(map(upstream, results)))
        return [*results, *(found[name] for name in own.trained)], own.call(arrays)

    with jax.enable_x64():
        found, alone = both(own.arrays)
    right = own.expected()
    for each, exact in zip([*found, *alone], right + right[: len(alone)], strict=True):
        np.testing.assert_allclose(each, exact.detach(), rtol=1e-12, atol=1e-12, strict=True)


def weights_gradient(hidden, classes, upstream, **options):
    def loss(weight):
        target = jnp.zeros(len(hidden), int)
        return (sl.linear_cross_entropy(hidden, weight, target, **options) * upstream).sum()

    found = jax.jit(jax.grad(loss))(jnp.zeros((classes, 1), hidden.dtype))
    assert found.dtype == hidden.dtype
    return found[:, 0].tolist()


def test_an_f16_gradient_is_scaled_before_it_is_rounded():
    assert set(weights_gradient(jnp.ones((8192, 1), jnp.float16), 8192, 1024)[1:]) == {0.125}


def test_chunks_are_summed_in_f32():
    hidden = jnp.ones((1024, 1), jnp.bfloat16)
    assert weights_gradient(hidden, 2, 1, reduction="sum", chunk_bytes=1) == [-512, 512]


def test_each_row_has_its_own_upstream_gradient():
    found = weights_gradient(jnp.array([[1.0], [2.0]]), 2, jnp.arange(2), reduction="none")
    assert found == pytest.approx([-1, 1], abs=1e-6)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_vmap_and_a_checkpoint(reduction):
    def loss(hidden, weight, stored):
        logits = hidden @ weight.T if stored else sl.Projection(hidden, weight, chunk_bytes=200)
        return sl.cross_entropy(logits, jnp.arange(5), reduction=reduction).sum()

    def batched(stored):
        one = jax.checkpoint(lambda *given: loss(*given, stored))
        return jax.tree.leaves(jax.vmap(jax.value_and_grad(one, (0, 1)), (0, None))(*arrays))

    normal = np.random.default_rng(0).standard_normal
    arrays = normal((3, 5, 4)), normal((11, 4))
    with jax.enable_x64():
        for found, right in zip(*map(jax.jit(batched, static_argnums=0), (0, 1)), strict=True):
            np.testing.assert_allclose(found, right, rtol=1e-12, atol=1e-12)


def test_rows_under_shard_map():
    def loss(hidden, weight, target):
        return sl.linear_cross_entropy(hidden, weight, target, chunk_bytes=200)

    normal, rows = np.random.default_rng(0).standard_normal, jax.P("rows")
    hidden, weight, target = normal((10, 4)), normal((11, 4)), np.arange(10)
    with jax.enable_x64():
        right = jax.jit(jax.grad(loss, (0, 1)))(hidden, weight, target)
        with jax.set_mesh(jax.make_mesh((2,), ("rows",), devices=jax.devices("cpu"))):
            mapped = jax.shard_map(
                lambda *own: jax.lax.pmean(loss(*own), "rows"),
                in_specs=(rows, jax.P(), rows),
                out_specs=jax.P(),
            )
            hidden, target = jax.device_put((hidden, target), rows)
            found = jax.jit(jax.grad(mapped, (0, 1)))(hidden, weight, target)
    for each, exact in zip(found, right, strict=True):
        np.testing.assert_allclose(each, exact, rtol=1e-12, atol=1e-12)


def test_more_rows_take_no_more_memory_than_their_gradient():
    def temporary(rows):
        def loss(hidden, weight, target):
            return sl.linear_cross_entropy(hidden, weight, target, chunk_bytes=64 * 4096 * 4)

        arrays = jnp.ones((rows, 64)), jnp.ones((4096, 64)), jnp.zeros(rows, int)
        program = jax.jit(jax.value_and_grad(loss, (0, 1))).lower(*arrays).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert temporary(1280) - temporary(128) <= (1280 - 128) * (64 * 4 + 128)


def test_refusals():
    hidden, weight, target = jnp.ones((2, 4)), jnp.ones((5, 4)), jnp.zeros(2, int)
    logits = sl.Projection(hidden, weight)
    with pytest.raises(ValueError, match="target has shape"):
        sl.cross_entropy(logits, target[:1])
    with pytest.raises(ValueError, match="target holds probabilities"):
        sl.cross_entropy(logits, jnp.ones((2, 5)))
    with pytest.raises(TypeError, match="linear_weight has dtype complex"):
        sl.linear_cross_entropy(hidden, weight * 1j, target)
    with pytest.raises(ValueError, match="weight has no gradient"):
        jax.grad(lambda each: sl.cross_entropy(logits, target, weight=each))(jnp.ones(5))
    with pytest.raises(ValueError, match="bias has no gradient"):
        jax.grad(lambda each: sl.kl_divergence(logits, logits, bias=each))(jnp.ones(5))
