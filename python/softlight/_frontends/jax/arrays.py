"""A call's arguments as JAX arrays that the handlers can read."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from softlight._frontends import binding as _operands
from softlight._frontends import numpy as _numpy

# The handlers' names for a tuple of operands (see `_operands`), and for their gradients.
OPERANDS = ("bias", "second_bias", "temperature", "sink", "mask", "lengths", "seed")
GRADIENTS = tuple(f"grad_{name}" for name in OPERANDS[: _operands.MASK])

_FLOATS = tuple(map(np.dtype, (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)))
_ALLOWED = "float16, bfloat16, float32 and float64 are allowed"


def as_array(value: Any, name: str) -> Any:
    """As in JAX's own calls, NumPy arrays and numbers may stand beside JAX arrays."""
    if not isinstance(value, jax.Array):
        return jnp.asarray(_numpy.as_array(value, name))
    if not all(isinstance(size, int) for size in value.shape):
        raise TypeError(f"{name} has the symbolic shape {value.shape}; its sizes must be numbers")
    return value


def readable(value: Any, name: str) -> Any:
    """An array of a float type. Integers and booleans become JAX's default one."""
    array = as_array(value, name)
    if array.dtype in _FLOATS:
        return array
    if _kind(array) in "biu":
        return array.astype(float)
    raise TypeError(f"{name} has dtype {array.dtype}; {_ALLOWED}")


def result_type(dtype: Any, default: Any) -> Any:
    try:
        found = default if dtype is None else np.dtype(dtype)
    except TypeError:
        found = object
    if found not in _FLOATS:
        raise TypeError(f"dtype is {dtype!r}; JAX's {_ALLOWED}")
    if jax.dtypes.canonicalize_dtype(found) != found:
        raise TypeError(f"dtype is {found}, which JAX allows only with jax_enable_x64")
    return found


def arithmetic_type(*dtypes: Any) -> Any:
    return np.dtype(np.float64 if np.float64 in dtypes else np.float32)


def operand(value: Any, name: str, _like: Any = None) -> Any:
    if name == "seed":
        return _seed(value)
    if not isinstance(value, jax.Array):
        on_host = _numpy.operand(value, name)
        return jnp.asarray(_narrowed(on_host) if on_host.dtype.kind == "i" else on_host)
    kind = _kind(value)
    if name in _operands.INTEGRAL and kind in "iu":
        return _signed(value)
    if (name in _operands.FLOATING and kind in "iuf") or (name == "target" and kind == "f"):
        return readable(value, name)
    if name == "mask" and kind == "b":
        return value
    raise _operands.wrong_dtype(name, value.dtype)


def seed_words(pair: Any) -> Any:
    """(seed, offset) in four uint32, low word first: JAX allows 64 bits only on request."""
    return np.array(pair, np.uint64).view(np.uint32)


def _seed(value: Any) -> Any:
    if not isinstance(value, jax.Array):
        value = _numpy.operand(value, "seed")
        if value.dtype == np.int64 and value.shape == (2,):
            return jnp.asarray(seed_words(value.astype(np.uint64)))
        value = jnp.asarray(value)
    if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        if value.shape != ():
            raise ValueError(f"seed holds keys of shape {value.shape}; it must be one key")
        return _key_words(jax.random.key_data(value))
    if value.dtype == np.uint32 and value.shape == (2,):
        return _key_words(value)
    if value.dtype in (np.bool_, np.uint8):
        return value
    if _kind(value) not in "iu":
        raise _operands.wrong_dtype("seed", value.dtype)
    if value.shape not in ((), (2,)):
        raise ValueError(f"seed has shape {value.shape}; a seed needs (), a (seed, offset) (2,)")
    pair = value if value.shape else jnp.stack([value, jnp.zeros_like(value)])
    if pair.dtype.itemsize == 8:
        return pair.astype(np.int64)
    high = jnp.where(pair < 0, np.uint32(2**32 - 1), np.uint32(0))
    return jnp.stack([pair.astype(np.uint32), high], axis=1).reshape(4)


def _key_words(data: Any) -> Any:
    """A key has its high word first, so `jax.random.key(7)` is the seed 7."""
    return jnp.zeros(4, np.uint32).at[: data.size].set(data[::-1])


def _kind(array: Any) -> str:
    return "f" if array.dtype in _FLOATS else getattr(array.dtype, "kind", "V")


def _narrowed(integers: Any) -> Any:
    """JAX would wrap a number that is too wide, which could bring it into range."""
    allowed: Any = jax.dtypes.canonicalize_dtype(integers.dtype)
    limits = np.iinfo(allowed)
    return np.clip(integers, limits.min, limits.max).astype(allowed)


def _signed(integers: Any) -> Any:
    signed: Any = np.dtype(np.int64 if integers.dtype.itemsize == 8 else np.int32)
    if integers.dtype.kind == "u" and integers.dtype.itemsize == signed.itemsize:
        integers = jnp.minimum(integers, integers.dtype.type(np.iinfo(signed).max))
    return integers.astype(signed)


def _add(first: Any, second: Any) -> Any:
    wide = arithmetic_type(first.dtype, second.dtype)
    # The caller's settings may forbid broadcasting between ranks.
    rank = max(first.ndim, second.ndim)
    first, second = (jax.lax.broadcast_to_rank(each, rank) for each in (first, second))
    return first.astype(wide) + second.astype(wide)


def _check_bias(like: Any, bias: Any) -> None:
    shapes_only = (np.broadcast_to(np.float32(0), array.shape) for array in (like, bias))
    _numpy.library.check_bias(*shapes_only)


class _Library(NamedTuple):
    operand: Callable[[Any, str, Any], Any] = operand
    strides: Callable[[Any], None] = lambda _array: None
    add: Callable[[Any, Any], Any] = _add
    check_bias: Callable[[Any, Any], None] = _check_bias


library = _Library()
