"""`softlight.compat.jax` beside `jax.nn`."""

import functools
import inspect

import numpy as np
import pytest

from effort import sampled
from jax_support import jax, jax_device, jnp, quick_jit  # noqa: F401
from reference import normal
from softlight.compat import jax as compat

NAMES = compat.__all__
X = normal(2, 3, 5)
WHERE = np.array([[1, 0, 1, 1, 0], [0] * 5, [1] * 5], bool)  # the middle row is wholly masked


def assert_same(name, use, tolerance=1e-5):
    """`use` takes the function."""
    found, expected = quick_jit(lambda: [use(getattr(each, name)) for each in (compat, jax.nn)])()
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for own, right in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (own.shape, own.dtype) == (right.shape, right.dtype)
        own, right = (np.asarray(each).astype(complex) for each in (own, right))
        np.testing.assert_allclose(own, right, rtol=tolerance, atol=tolerance)


def with_derivatives(call, x):
    result, tangent = jax.jvp(call, (x,), (np.cos(x),))
    tangent = jnp.where(result == -np.inf, 0, tangent)  # jax.nn's logsumexp has 0 / 0 there
    return result, tangent, jax.vjp(call, x)[1](jnp.ones_like(result) + jnp.exp(result))


@pytest.mark.parametrize("name", NAMES)
def test_signatures(name):
    own, right = (inspect.signature(getattr(each, name)).parameters for each in (compat, jax.nn))
    assert [(p.name, p.default, p.kind) for p in own.values()] == [
        (p.name, p.default, p.kind) for p in right.values()
    ]


@pytest.mark.parametrize("name", NAMES)
def test_axes_and_masks(name):
    cases = [(None, None), ((0, -1), WHERE), ((), WHERE), (1, WHERE[0]), (-1, False)]
    assert_same(name, lambda f: [f(X, axis, where=where) for axis, where in cases])
    assert_same(name, lambda f: [f(X[:1, :1], where=WHERE), f(1.5, None), f(X[:, :0], 1)])


@pytest.mark.parametrize("name", NAMES)
def test_derivatives_beside_a_wholly_masked_row(name):
    x = np.where(WHERE, X, np.float32("nan"))
    assert_same(name, lambda f: with_derivatives(functools.partial(f, axis=-1, where=WHERE), x))


@pytest.mark.parametrize("name", NAMES)
def test_special_values(name):
    x = np.float32([[-np.inf, -np.inf], [-np.inf, 0], [np.inf, 0], [np.nan, 0], [-3e38, -3e38]])
    assert_same(name, lambda f: [f(x, -1), f(x, -1, where=np.ones(2, bool))])


@pytest.mark.filterwarnings("ignore:invalid value")  # jax.nn casts -inf to an integer
@pytest.mark.parametrize("x64", sampled([False, True], True))
@pytest.mark.parametrize("name", NAMES)
def test_types(name, x64):
    with jax.enable_x64(x64):
        assert_same(name, lambda f: [f(jnp.asarray(X, t)) for t in ("bfloat16", "float16")], 2e-2)
        assert_same(name, lambda f: f(jnp.asarray(X, float), where=WHERE), 1e-13 if x64 else 1e-5)
        integers = [jnp.arange(4, dtype=each) for each in ("int8", "int32", int)]
        assert_same(name, lambda f: [*map(f, integers)])


def test_logsumexps_own_arguments():
    x = np.float32([[-np.inf, -np.inf], [1, 2], [np.nan, 0], [np.inf, 0]])
    weights = np.float32([0.5, -2])
    options = [
        {"keepdims": True},
        {"axis": (), "keepdims": True},
        {"axis": 1, "keepdims": True, "return_sign": True},
        {"axis": 1, "b": weights},
        {"axis": 1, "b": weights, "return_sign": True, "where": x != 2},
    ]
    assert_same("logsumexp", lambda f: [f(X * 1j), *(f(x, **each) for each in options)])


@pytest.mark.parametrize("name", NAMES)
def test_a_call_runs_on_the_kernel_and_refuses_what_jax_does(name):
    call = getattr(compat, name)
    assert "softlight_dense" in jax.jit(call).lower(X, where=WHERE).as_text()
    with pytest.raises(ValueError, match="out of bounds"):
        call(X, 3)
    with pytest.raises(TypeError, match="must be boolean"):
        call(X, where=X)
