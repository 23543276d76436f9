"""A call's arguments as JAX arrays that the handler can read."""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from softlight._frontends import numpy as on_host
from softlight._frontends.binding import Library, wrong_dtype


def _operand(value: Any, name: str, holds: str, _like: Any) -> Any:
    """As in JAX's own calls, NumPy arrays and numbers may stand beside JAX arrays."""
    if holds in ("seed", "seeds"):
        return _seed(value, holds)
    if isinstance(value, jax.core.ShapedArray):  # it stands for a Projection
        return value
    if not isinstance(value, jax.Array):
        array = on_host.operand(value, name, holds)
        return jnp.asarray(_narrowed(array) if array.dtype.kind == "i" else array)
    if not all(isinstance(size, int) for size in value.shape):
        raise TypeError(f"{name} has the symbolic shape {value.shape}; its sizes must be numbers")
    if holds == "anything":
        return value
    wanted = on_host.operand_type(value.dtype, name, holds)
    if wanted.kind == "i":
        return _signed(value)
    return value if wanted == value.dtype else value.astype(float)


def _writable(_out: Any) -> NoReturn:
    raise ValueError("out was given, but JAX arrays cannot be written to; leave it out")


def _dtype_name(dtype: Any) -> str:
    name, found = on_host.dtype_name(dtype), np.dtype(dtype)
    if jax.dtypes.canonicalize_dtype(found) != found:
        raise TypeError(f"dtype is {found}, which JAX allows only with jax_enable_x64")
    return name


def seed_words(pair: Any) -> Any:
    """(seed, offset) in four uint32, low word first: JAX allows 64 bits only on request."""
    return np.array([int(each) % 2**64 for each in pair], np.uint64).view(np.uint32)


def _seed(value: Any, holds: str) -> Any:
    """Only where the table `holds` "seeds" may there be one for each row."""

    def is_pair(array: Any) -> bool:
        return bool((array.shape[-1:] if holds == "seeds" else array.shape) == (2,))

    if not isinstance(value, jax.Array):
        value = on_host.operand(value, "seed", holds)
        if value.dtype == np.int64 and is_pair(value):
            return jnp.asarray(np.ascontiguousarray(value).view(np.uint32))
        value = jnp.asarray(value)
    if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        if value.shape != () and holds == "seed":
            raise ValueError(f"seed holds keys of shape {value.shape}; it must be one key")
        return _key_words(jax.random.key_data(value))
    if value.dtype == np.uint32 and is_pair(value):
        return _key_words(value)
    if value.dtype in (np.bool_, np.uint8) and holds == "seed":
        return value
    if value.dtype.kind not in "iu":
        raise wrong_dtype("seed", holds, value.dtype)
    if value.shape != () and not is_pair(value):
        each = ", and one for each row (rows..., 2)" if holds == "seeds" else ""
        raise ValueError(
            f"seed has shape {value.shape}; a seed needs (), a (seed, offset) (2,){each}"
        )
    pair = value if value.shape else jnp.stack([value, jnp.zeros_like(value)])
    if pair.dtype.itemsize == 8:
        return pair.astype(np.int64)
    high = jnp.where(pair < 0, np.uint32(2**32 - 1), np.uint32(0))
    return jnp.stack([pair.astype(np.uint32), high], axis=-1).reshape(*pair.shape[:-1], 4)


def _key_words(data: Any) -> Any:
    """A key has its high word first, so `jax.random.key(7)` is the seed 7."""
    return jnp.pad(data[..., ::-1], [(0, 0)] * (data.ndim - 1) + [(0, 4 - data.shape[-1])])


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
    wide = np.float64 if np.float64 in (first.dtype, second.dtype) else np.float32
    # The caller's settings may forbid broadcasting between ranks.
    rank = max(first.ndim, second.ndim)
    first, second = (jax.lax.broadcast_to_rank(each, rank) for each in (first, second))
    return first.astype(wide) + second.astype(wide)


library = Library(_operand, _writable, _dtype_name, _add, unexpanded=lambda array: array)
