"""The dense calls on JAX arrays: results, gradients and refusals."""

import numpy as np
import pytest
import torch

import reference
import scores_reference
import softlight as sl
from jax_support import jax, jax_device, jnp  # noqa: F401
from reference import FORWARD, assert_close, assert_forward, normal

SHAPE = 2, 3, 5, 9


# A call, its options that have gradients, and its other options.
CALLS = [
    *((name, {}, {"scale": 0.7}) for name in FORWARD),
    ("softmax", {"bias": [normal(3, 1, 9)]}, {"mask": normal(5, 9) < 1, "temperature": 2.0}),
    ("softmin", {"bias": [normal(9), normal(5, 1), normal(2, 1, 1, 9)]}, {"softcap": 1.5}),
    ("softmax", {"sink": normal(1, 3, 1)}, {"causal": True, "dropout": 0.3, "seed": 2**40 + 1}),
    ("log_softmax", {"temperature": 1 + normal(2, 1, 9) ** 2}, {"dim": 2, "sink": 0.5}),
    ("logsumexp", {"bias": [normal(9)]}, {"window": (2, 1), "diagonal": 1}),
    ("softmax", {}, {"dim": 1, "lengths": np.arange(9).reshape(1, 1, 9) + 1}),
]


@pytest.mark.parametrize(("name", "learned", "options"), CALLS)
def test_results_and_gradients_of_every_option(name, learned, options, jax_device):  # noqa: F811
    x = normal(*SHAPE)
    exact = jax.tree.map(lambda each: torch.tensor(each).double().requires_grad_(), (x, learned))
    expected = scores_reference.forward(name, exact[0], **exact[1], **options)
    grad = normal(*expected.shape, seed=1)
    expected.backward(torch.tensor(grad).double())

    @jax.jit
    def both(x, learned, grad):
        y, pull = jax.vjp(lambda x, own: getattr(sl, name)(x, **own, **options), x, learned)
        return y, pull(grad)

    y, gradients = both(x, learned, grad)
    assert y.devices() == {jax_device}
    assert_close(y, expected.detach().numpy())
    for found, leaf in zip(jax.tree.leaves(gradients), jax.tree.leaves(exact), strict=True):
        assert_close(found, leaf.grad.numpy(), terms=8)


@pytest.mark.parametrize(
    ("given", "asked"), [("bfloat16", None), ("float16", "float32"), ("float32", jnp.bfloat16)]
)
def test_types(given, asked):
    x, grad = jnp.asarray(normal(4, 33), given), jnp.asarray(normal(4, 33, seed=1), asked or given)
    y, pull = jax.vjp(lambda x: sl.softmax(x, 0, dtype=asked), x)
    assert isinstance(y, jax.Array)
    assert y.dtype == grad.dtype
    assert_forward(y, "softmax", x, 0)
    (dx,) = pull(grad)
    assert dx.dtype == x.dtype
    coarsest = min(x, y, key=lambda array: array.dtype.itemsize)
    assert_close(dx, reference.backward("softmax", grad, x, 0), like=coarsest)


def test_64_bits_are_kept_where_jax_allows_them():
    with jax.enable_x64():
        x = jnp.asarray(normal(3, 7), np.float64)
        y, lse = sl.log_softmax(x, scale=0.1, return_lse=True)
        assert y.dtype == lse.dtype == sl.softmax(jnp.arange(3)).dtype == np.float64
        assert_forward(y, "log_softmax", x, scale=0.1)
        mask = sl.dropout_mask(x, 0.5, jnp.array([2**40, 3]))
        np.testing.assert_array_equal(mask, scores_reference.kept(x.shape, 0.5, 2**40, 3))


def test_gradient_through_lse():
    x, grad, weights = jnp.asarray(normal(3, 7)), normal(3, 7, seed=1), normal(3, seed=2)
    through_lse = reference.backward("logsumexp", weights, x)
    _, pull = jax.vjp(lambda x: sl.softmax(x, return_lse=True), x)
    assert_close(pull((grad, weights))[0], reference.backward("softmax", grad, x) + through_lse)
    lse_alone = jax.grad(lambda x: (sl.softmax(x, return_lse=True)[1] * weights).sum())
    assert_close(lse_alone(x), through_lse)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_backward_calls(name):
    x, grad = jnp.asarray(normal(3, 4, 7)), jnp.asarray(normal(3, 4, 7, seed=1))
    for saved in ({"x": x}, {"y": getattr(sl, name)(x, (0, 2))}):
        dx = getattr(sl, f"{name}_backward")(grad, dim=(0, 2), **saved)
        assert_close(dx, reference.backward(name, grad, x, (0, 2)), terms=4)


def test_odd_shapes_and_special_values():
    assert sl.softmax(jnp.array(2.5)) == 1
    assert sl.softmax(jnp.zeros((0, 2))).shape == (0, 2)
    assert sl.logsumexp(jnp.zeros((2, 0))).tolist() == [-np.inf] * 2
    assert_forward(
        sl.logsumexp(jnp.arange(4), None, keepdim=True), "logsumexp", np.arange(4), 0, keepdim=True
    )
    rows = jnp.array([[-np.inf, -np.inf], [3, 3]])
    assert sl.softmax(rows, temperature=0).tolist() == [[0, 0], [0.5, 0.5]]
    assert np.isnan(sl.softmax(rows, empty="nan")[0]).all()
    assert sl.softmax(rows, lengths=[0, 2**32]).tolist() == [[0, 0], [0.5, 0.5]]


def test_long_rows_that_need_workspace_or_threads():
    x = normal(2, 600_001)
    assert_forward(sl.softmax(jnp.asarray(x)), "softmax", x)


def test_subnormal_inputs_are_not_flushed():
    x = np.tile(np.array([1e-40, 0], np.float32), (100_000, 1))
    y = sl.softmax(jnp.asarray(x), temperature=0)
    np.testing.assert_array_equal(y, np.tile([1, 0], (100_000, 1)))


def test_results_stay_on_the_inputs_device():
    other = jax.devices("cpu")[-1]
    x = jax.device_put(normal(3), other)
    assert sl.softmax(x).devices() == sl.dropout_mask(x, 0.5, 1).devices() == {other}


def test_every_form_of_seed():
    x = jnp.asarray(normal(3, 50))
    draw = jax.jit(lambda seed: sl.softmax(x, dropout=0.5, seed=seed) != 0)
    seven = scores_reference.kept(x.shape, 0.5, 7)
    masks = [sl.dropout_mask(x, 0.5, 7, packed=packed) for packed in (False, True)]
    for seed in (7, jax.random.key(7), jax.random.PRNGKey(7), *masks):
        np.testing.assert_array_equal(draw(seed), seven)
    negative = scores_reference.kept(x.shape, 0.5, 2**64 - 7, 3)
    for seed in ((-7, 3), np.array([-7, 3]), jnp.array([-7, 3])):
        np.testing.assert_array_equal(sl.softmax(x, dropout=0.5, seed=seed) != 0, negative)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"dim": 2}, IndexError, "dim 2"),
        ({"bias": np.zeros(4, "f")}, ValueError, "bias has shape"),
        ({"bias": [np.zeros(3), np.zeros(3), np.zeros(5)]}, ValueError, "bias has shape"),
        ({"mask": np.zeros(3, "f")}, TypeError, "mask has dtype"),
        ({"temperature": -1}, ValueError, "temperature is -1"),
        ({"dropout": 0.5}, ValueError, "seed is missing"),
        ({"dropout": 0.5, "seed": np.zeros(3, int)}, ValueError, "seed has shape"),
        ({"dtype": np.int32}, TypeError, "dtype is"),
        ({"dtype": np.float64}, TypeError, "jax_enable_x64"),
        ({"out": np.zeros((2, 3), "f")}, ValueError, "out was given"),
        ({"accumulate": True}, ValueError, "accumulate"),
        ({"bias": torch.zeros(3)}, TypeError, "bias has type Tensor"),
    ],
)
def test_bad_arguments_are_refused_while_tracing(options, error, words):
    with pytest.raises(error, match=words):
        jax.eval_shape(lambda x: sl.softmax(x, **options), jax.ShapeDtypeStruct((2, 3), "f"))


@pytest.mark.parametrize(
    ("shape", "dtype", "error"),
    [
        ((3,), "complex64", TypeError),
        ((1,) * 17, "f", ValueError),
        (jax.export.symbolic_shape("rows, 3"), "f", TypeError),
    ],
)
def test_bad_arrays_are_refused(shape, dtype, error):
    with pytest.raises(error, match="x has"):
        jax.eval_shape(sl.softmax, jax.ShapeDtypeStruct(shape, dtype))


@pytest.mark.parametrize("name", ["mask", "bias", "lengths"])
def test_keys_and_narrow_floats_are_refused_by_name(name):
    for array in (jax.random.key(0), jnp.zeros((), jnp.float8_e5m2)):
        with pytest.raises(TypeError, match=f"{name} has dtype"):
            sl.softmax(jnp.zeros((2, 3)), **{name: array})
