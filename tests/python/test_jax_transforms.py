"""The dense calls under JAX's transforms, each compared with the plain calls that it stands for."""

import numpy as np
import pytest

import softlight as sl
from jax_support import jax, jax_device, jnp  # noqa: F401
from reference import assert_close, f64, normal


def with_gradients(call):
    """The results of `call`, and the gradients of all its float arguments."""

    def both(*arrays):
        floats = [at for at, each in enumerate(arrays) if each.dtype == np.float32]

        def loss(*arrays):
            results = call(*arrays)
            return sum(jnp.sin(each).sum() for each in jax.tree.leaves(results)), results

        return jax.grad(loss, floats, has_aux=True)(*arrays)

    return both


def assert_trees_close(actual, expected):
    for found, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert_close(found, f64(wanted), terms=4)


X = normal(3, 3, 3, 3)  # every size is the batch's, so that a misplaced axis is no shape error
MAPPED = {
    "a middle axis": (lambda x: sl.softmax(x, 0, return_lse=True), (2,), X),
    "all axes": (lambda x, sink: sl.logsumexp(x, None, sink=sink), (0, 0), X, normal(3)),
    "no axes": (lambda x: sl.logsumexp(x, scale=2), (0,), normal(3)),
    "a shared bias": (lambda x, b: sl.softmax(x, bias=b, causal=True), (0, None), X, normal(3, 3)),
    "a shared x": (lambda x, b: sl.log_softmax(x, 1, bias=b), (None, 1), X[0], normal(3, 3)),
    "per-row arrays": (
        lambda x, t, n: sl.softmax(x, temperature=t, lengths=n),
        (0, 0, None),
        *(X, 1 + normal(3, 1, 3) ** 2, np.array([[1], [2], [3]], np.int32)),
    ),
    "a seed each": (
        lambda x, b, seed: sl.softmax(x, bias=b, dropout=0.5, seed=seed),
        (0, None, 0),
        *(X, normal(3), np.arange(3, dtype=np.int32)),
    ),
    "one seed": (lambda x: sl.softmax(x, dropout=0.5, seed=5), (0,), X),
    "17 axes in all": (sl.softmax, (0,), normal(3, *[1] * 15, 3)),
}


@pytest.mark.parametrize("case", MAPPED)
def test_vmap_of_grad_equals_a_loop(case):
    call, axes, *arrays = MAPPED[case]
    both = jax.jit(with_gradients(call))
    examples = [
        both(
            *(a if axis is None else a.take(at, axis) for a, axis in zip(arrays, axes, strict=True))
        )
        for at in range(3)
    ]
    expected = jax.tree.map(lambda *each: np.stack(each), *examples)
    assert_trees_close(jax.vmap(both, axes)(*arrays), expected)


@pytest.mark.parametrize("options", [{}, {"dropout": 0.5, "seed": np.arange(7) % 2 == 0}])
def test_grad_of_nested_vmaps(options):
    x, bias = normal(2, 4, 7), normal(3, 7, seed=1)
    inner = jax.vmap(lambda x, bias: sl.softmax(x, bias=bias, **options), (None, 0))

    def spelled_out(x, bias):
        return sl.softmax(jnp.broadcast_to(x[:, None], (2, 3, 4, 7)), bias=bias[:, None], **options)

    found, expected = (
        jax.jit(with_gradients(call))(x, bias) for call in (jax.vmap(inner, (0, None)), spelled_out)
    )
    assert_trees_close(found, expected)


def test_vmap_of_dropout_mask_and_of_nothing():
    keys = jax.random.split(jax.random.key(0), 3)
    draw = lambda key: sl.dropout_mask(jnp.zeros(21), 0.5, key, packed=True)  # noqa: E731
    np.testing.assert_array_equal(jax.vmap(draw)(keys), [draw(key) for key in keys])
    assert jax.vmap(sl.softmax)(jnp.zeros((0, 4))).shape == (0, 4)


def test_scan_and_checkpoint():
    def layers(softmax):
        step = jax.checkpoint(lambda x, bias: (softmax(x, bias), None))
        return jax.jit(with_gradients(lambda x, biases: jax.lax.scan(step, x, biases)[0]))

    arrays = normal(4, 7), normal(3, 7, seed=1)
    assert_trees_close(
        layers(lambda x, bias: sl.softmax(x, bias=bias))(*arrays),
        layers(lambda x, bias: jax.nn.softmax(x + bias))(*arrays),
    )


def test_shard_map_sums_the_gradient_of_a_shared_bias(jax_device):  # noqa: F811
    mesh = jax.sharding.Mesh(jax.devices(jax_device.platform)[:2], "rows")
    call = lambda x, bias: sl.softmax(x, bias=bias)  # noqa: E731
    sharded = jax.shard_map(
        call, mesh=mesh, in_specs=(jax.P("rows"), jax.P()), out_specs=jax.P("rows")
    )
    arrays = normal(4, 7), normal(7, seed=1)
    assert_trees_close(*(jax.jit(with_gradients(each))(*arrays) for each in (sharded, call)))


def test_a_call_is_one_operation_that_keeps_only_y():
    x, bias = jnp.zeros((64, 128)), jnp.zeros(128)
    call = lambda x, bias: sl.softmax(x, bias=bias, scale=0.5, causal=True)  # noqa: E731
    compiled = jax.jit(jax.vmap(call, (0, None))).lower(x[None], bias).compile()
    assert compiled.as_text().count('custom_call_target="') == 1
    assert 'custom_call_target="softlight_dense"' in compiled.as_text()
    assert compiled.memory_analysis().temp_size_in_bytes < x.nbytes / 8
    y, pull = jax.vjp(call, x, bias)
    (kept,) = jax.tree.leaves(pull)
    np.testing.assert_array_equal(kept, y)


def test_jaxs_strict_settings_allow_every_call():
    x, classes = jnp.zeros((2, 3, 5), jnp.bfloat16), jnp.zeros((2, 3), jnp.uint8)
    biases, ones = [jnp.zeros(x.shape[at:]) for at in range(3)], jnp.ones(5, jnp.float16)
    options = {"bias": biases, "lengths": jnp.uint32(4), "temperature": jnp.int32(2)}

    def total(x):
        soft = jnp.full(x.shape, 0.25) * (np.arange(5) < 4).astype(np.float32)[None, None]
        return (
            sl.softmax(x, dropout=1.0, seed=jnp.int32(-3), dtype=jnp.float32, **options).sum()
            + sl.cross_entropy(x, classes, dim=-1, weight=ones, **options)
            + sl.cross_entropy(x, soft + 0 * x.astype(soft.dtype), dim=-1, weight=ones, **options)
            + sl.log_probs(x, classes, **options).mean()
            + sl.segment_softmax(x, index=classes[0], num_segments=1, dim=1).sum(dtype=jnp.float32)
        )

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        value, _ = jax.jit(jax.value_and_grad(total))(x)
    np.testing.assert_allclose(value, np.log(4) + 10, rtol=1e-2)
