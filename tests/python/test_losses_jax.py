"""The losses for JAX: results, jit, grad and vmap."""

import functools

import numpy as np
import pytest

import softlight as sl
from jax_support import jax, jax_device, jnp  # noqa: F401
from loss_reference import CASES, as_tuple, assert_all_close, differentiable, expected


def plain(logits, target, weight=None):
    shares = jnp.ones(logits.shape[-1]) if weight is None else weight
    picked = jnp.take_along_axis(jax.nn.log_softmax(logits), target[..., None], -1)[..., 0]
    return -(picked * shares[target]).sum() / shares[target].sum()


@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients(case):
    name, arrays, options = CASES[case]
    right, upstream, gradients = expected(case)
    given = {key: jnp.asarray(array) for key, array in arrays.items()}
    floats = {key: given.pop(key) for key in differentiable(arrays)}

    @jax.jit
    def both(floats):
        results, pull = jax.vjp(
            lambda floats: as_tuple(getattr(sl, name)(**floats, **given, **options)), floats
        )
        (found,) = pull(tuple(jnp.asarray(each.numpy()) for each in upstream))
        return *results, *(found[key] for key in gradients)

    assert_all_close(both(floats), [*right, *gradients.values()])


@pytest.mark.parametrize("case", ["every option", "picks", "soft, row mask", "js, every option"])
def test_vmap_gives_what_a_loop_does(case):
    name, arrays, options = CASES[case]
    given = {key: jnp.asarray(array) for key, array in arrays.items()}
    floats = {key: given.pop(key) for key in differentiable(arrays)}

    @jax.jit
    @jax.value_and_grad
    def function(floats):
        results = as_tuple(getattr(sl, name)(**floats, **given, **options))
        return sum(jnp.sin(result).sum() for result in results)

    examples = [floats, floats | {"logits": floats["logits"] * 2}]
    axes = dict.fromkeys(floats) | {"logits": 0}
    batch = floats | {"logits": jnp.stack([each["logits"] for each in examples])}
    right = jax.tree.map(lambda *each: np.stack(each), *map(function, examples))
    assert_all_close(*map(jax.tree.leaves, (jax.vmap(function, (axes,))(batch), right)))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f, x, t, w: jax.vmap(jax.vmap(jax.value_and_grad(f)))(x, t),
        lambda f, x, t, w: jax.grad(lambda x: (jax.vmap(f)(x, t) ** 2).sum())(x),
        lambda f, x, t, w: jax.vmap(lambda w: jax.value_and_grad(f)(x[0], t[0], weight=w))(w),
        lambda f, x, t, w: jax.jacrev(lambda x: jax.vmap(f)(x, t))(x),
    ],
    ids=["single rows", "grad of vmap", "weights", "jacobian"],
)
def test_transforms(transform):
    random = np.random.default_rng(0)
    arrays = random.normal(size=(3, 4, 9)), random.integers(9, size=(3, 4)), random.random((2, 9))
    ours, theirs = (
        jax.tree.leaves(jax.jit(functools.partial(transform, function))(*arrays))
        for function in (sl.cross_entropy, plain)
    )
    assert_all_close(ours, theirs)


def test_rows_sharded_over_a_mesh():
    mesh = jax.make_mesh((2,), ("rows",), devices=jax.devices("cpu"))
    arrays = np.random.default_rng(0).normal(size=(4, 5)), np.arange(4), np.arange(1.0, 6)
    right = jax.jit(jax.value_and_grad(plain))(*arrays)
    with jax.set_mesh(mesh):
        logits, target = (jax.device_put(each, jax.P("rows")) for each in arrays[:2])
        loss = functools.partial(sl.cross_entropy, weight=arrays[2])
        assert_all_close(jax.jit(jax.value_and_grad(loss))(logits, target), right)


def test_types():
    logits, target = jnp.zeros((2, 4), jnp.bfloat16), np.array([1, -100])
    loss, gradient = jax.value_and_grad(sl.cross_entropy)(logits, target)
    assert (loss.dtype, gradient.dtype) == (jnp.float32, jnp.bfloat16)
    assert gradient.tolist() == [[0.25, -0.75, 0.25, 0.25], [0] * 4]
    with jax.enable_x64():
        assert_all_close([sl.cross_entropy(logits.astype(jnp.float64), target)], [np.log(4)])


def test_means():
    loss, gradient = jax.value_and_grad(sl.cross_entropy)(jnp.ones((2, 3)), jnp.full(2, -100))
    assert (loss, gradient.any()) == (0, False)
    many = sl.cross_entropy(jnp.zeros((300_000, 3), jnp.float16), jnp.zeros(300_000, int))
    assert abs(float(many) / np.log(3) - 1) <= 16 * 2.0**-23


def test_bad_input_is_refused_while_tracing():
    logits, target = jnp.zeros((2, 3)), jnp.zeros(2, int)
    with pytest.raises(ValueError, match=r"target has shape \(1,\)"):
        jax.eval_shape(sl.cross_entropy, logits, target[:1])
    with pytest.raises(ValueError, match="reduction is 'max'"):
        sl.cross_entropy(logits, target, reduction="max")
    with pytest.raises(ValueError, match="weight has no gradient"):
        jax.grad(lambda weight: sl.cross_entropy(logits, target, weight=weight))(jnp.ones(3))
