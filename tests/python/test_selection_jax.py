"""`sample`, `truncated_softmax` and `topk_softmax` on JAX's arrays."""

import functools

import numpy as np
import pytest

import selection_reference as reference
import softlight as sl
from jax_support import jax, jax_device, jnp  # noqa: F401
from loss_reference import assert_all_close
from selection_reference import CASES, ROWS, SEEDS, X, expected, results, upstream


def with_gradient(call, x):
    """As the reference's, which gives `sample` none."""
    found, pull = jax.vjp(call, x)
    grads = [
        upstream(each.shape).astype(each.dtype)
        if each.dtype.kind == "f"
        else np.zeros(each.shape, jax.dtypes.float0)
        for each in found
    ]
    return [*found, *pull(tuple(grads))]


def assert_expected(found, case):
    if "sample" in case:
        assert not found.pop().any()
    for own, right in zip(found, expected(case), strict=True):
        if right.is_floating_point():
            assert_all_close([own], [right])
        else:
            assert (own.tolist(), own.dtype) == (right.tolist(), jnp.asarray(0).dtype)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients_under_jit(case, x64):
    with jax.enable_x64(x64):
        call = functools.partial(results, sl, case, arrays=CASES[case][1])
        x = jnp.asarray(X, float)
        assert_expected(jax.jit(functools.partial(with_gradient, call))(x), case)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_types_of_16_bits_along_another_axis(dtype):
    x = jnp.asarray(X[0].T, dtype)
    assert sl.sample(x, 0, seed=1).tolist() == reference.sample(X[0], 1).tolist()
    y, (values, _) = sl.truncated_softmax(x, 0, top_k=9), sl.topk_softmax(x, 4, axis=0)
    assert (y.dtype, values.dtype) == (dtype, "float32")
    right = reference.truncated_softmax(X[0], 9), reference.topk_softmax(X[0], 4)[0]
    assert_all_close([y.T, values.T], right)


@pytest.mark.parametrize("case", [case for case in CASES if case != "sample"])
def test_vmap_takes_the_rows_apart(case):
    arrays = CASES[case][1]
    axes = {name: None if name == "bias" else 0 for name in arrays}
    mapped = functools.partial(results, sl, case)
    with jax.enable_x64("seed" in arrays):  # else vmap would narrow the seeds
        for _ in ROWS:
            mapped = jax.vmap(mapped, (0, axes))
            call = functools.partial(lambda own, x: own(x, arrays), mapped)
            assert_expected(with_gradient(call, jnp.asarray(X)), case)


@pytest.mark.parametrize("x64", [False, True])
def test_every_form_of_seed(x64):
    x, numbers = np.zeros((3, 1000), np.float32), np.array([7, 8, 9], np.int32)
    pairs = [[7, 0], [8, 0], [9, 0]]
    with jax.enable_x64(x64):
        draw = functools.partial(sl.sample, jnp.asarray(x))
        traced = jax.jit(lambda seed: draw(seed=seed))
        forms = [
            (7, [7, (7, 0), jax.random.key(7), jax.random.PRNGKey(7), jnp.asarray(7)]),
            ((-3, 5), [(-3, 5), np.array([-3, 5]), jnp.asarray([-3, 5])]),
            (pairs, [pairs, jnp.asarray(pairs), jax.vmap(jax.random.key)(numbers)]),
            (pairs, [jax.vmap(jax.random.PRNGKey)(numbers)]),
            (SEEDS[0], [SEEDS[0], np.asfortranarray(SEEDS[0])]),
        ]
        for meant, seeds in forms:
            right = reference.sample(x, meant).tolist()
            for seed in seeds:
                assert draw(seed=seed).tolist() == right
                assert not isinstance(seed, jax.Array) or traced(seed).tolist() == right


@pytest.mark.parametrize("kind", ["threefry2x32", "rbg"])
def test_a_key_for_each_row_is_a_vmap_over_keys(kind):
    x, keys = jnp.asarray(X), jax.random.split(jax.random.key(0, impl=kind), ROWS)
    mapped = jax.vmap(lambda x, key: sl.sample(x, seed=key))
    assert sl.sample(x, seed=keys).tolist() == jax.vmap(mapped)(x, keys).tolist()
    assert sl.sample(x, seed=keys).tolist() == mapped(x, keys).tolist()
    apart = [sl.sample(x[at], seed=keys[at, 0]).tolist() for at in range(len(x))]
    assert mapped(x, keys[:, 0]).tolist() == apart
    for seed in (keys[0], jnp.arange(3)):
        with pytest.raises(ValueError, match=r"seed has shape .* one for each row"):
            sl.sample(x, seed=seed)


@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (3, 1)], ids=str)
def test_empty_batches_and_narrow_rows(shape):
    x, (rows, width) = jnp.zeros(shape), shape
    for seed in (1, jax.random.split(jax.random.key(0), rows)):
        assert sl.sample(x, seed=seed).tolist() == [0 if width else -1] * rows
    found = with_gradient(lambda x: (sl.truncated_softmax(x, top_k=2),), x)
    assert_all_close(found, [np.ones(shape), np.zeros(shape)])
    if width:
        values, _, gradient = with_gradient(lambda x: sl.topk_softmax(x, 1), x)
        assert_all_close([values, gradient], [np.ones((rows, 1)), np.zeros(shape)])


@pytest.mark.parametrize("name", ["bias", "temperature"])
def test_a_score_array_has_no_gradient(name):
    for call in (sl.truncated_softmax, functools.partial(sl.topk_softmax, k=2)):
        with pytest.raises(ValueError, match=f"{name} has no gradient"):
            jax.vjp(lambda array, call=call: call(jnp.eye(3), **{name: array}), jnp.ones(3))


@pytest.mark.parametrize("case", ["truncated", "topk"])
def test_each_device_takes_its_own_rows(case):
    mesh = jax.make_mesh((2,), ("rows",), devices=jax.devices("cpu"))
    spec, arrays = jax.P("rows"), CASES[case][1]
    call = functools.partial(results, sl, case)
    mapped = jax.shard_map(call, mesh=mesh, in_specs=spec, out_specs=spec)
    with jax.set_mesh(mesh):
        x, arrays = jax.device_put((X, arrays), jax.NamedSharding(mesh, spec))
        found = jax.jit(mapped)(x, arrays)
    assert_all_close(found[:1], expected(case)[:1])
