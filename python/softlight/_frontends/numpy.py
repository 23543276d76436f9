"""The front end for NumPy arrays, lists and numbers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from softlight import _core
from softlight._frontends import ambiguity, patterns
from softlight._frontends.binding import Library, bind, without_zero_strides, wrong_dtype
from softlight._frontends.call import returned
from softlight._frontends.projection import Projection
from softlight._frontends.signature import Signature

_Array: TypeAlias = NDArray[Any]

PLAIN_TYPES = (np.ndarray,)
# The extension's name for each type, in its order. NumPy knows bfloat16 only through ml_dtypes.
FLOAT_NAMES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}
TYPE_NAMES = FLOAT_NAMES | {"bool": "boolean", "uint8": "u8", "int32": "i32", "int64": "i64"}
DTYPES = [name if name == "bfloat16" else np.dtype(name) for name in TYPE_NAMES]
_ALLOWED = "float16, float32, float64 and the bfloat16 of ml_dtypes are allowed"


def call(signature: Signature, given: dict[str, Any]) -> Any:
    bound = bind(library, signature, given, signature.binder.options(given))
    first, *others = eager.call(bound)
    out = given.get("out")
    if out is not None and out is not first:  # the extension wrote to a copy of `out`
        out[...] = first
    return returned([first if out is None else out, *others])


def prepare_index(index: Any, num_segments: Any) -> tuple[Any, Any]:
    own = operand(index, "index", "integers").copy()
    return own, patterns.group_index(framework, own, num_segments)


def operand(value: Any, name: str, holds: str, _like: Any = None) -> _Array:
    array = as_array(value, name)
    if holds == "anything":
        return np.broadcast_to(False, array.shape)
    # An empty list says nothing about its type.
    untyped = array.size == 0 and isinstance(value, list | tuple)
    if untyped and holds in ("booleans", "mask", "integers", "target"):
        return array.astype(np.bool_ if holds in ("booleans", "mask") else np.int64)
    wanted = operand_type(array.dtype, name, holds)
    if array.dtype.kind == "u" and wanted == np.int64:
        array = np.minimum(array.astype(np.uint64), np.uint64(2**63 - 1))
    return np.require(array, wanted, "A")


def operand_type(dtype: np.dtype[Any], name: str, holds: str) -> np.dtype[Any]:
    """The type in which an array is read, if it was given in `dtype`."""
    kind = getattr(dtype, "kind", "V")  # the type of JAX's keys has none
    if holds in ("integers", "target") and kind in "iu":
        return np.dtype(np.int32 if dtype == np.int32 else np.int64)
    if kind in {"values": "biu", "floats": "iu"}.get(holds, ""):
        return np.dtype(np.float64)
    if holds == "values" or (holds in ("floats", "target") and (kind == "f" or _is_float(dtype))):
        check_float(dtype, name)
    elif holds != "opaque" and dtype.name not in _EXACT_TYPES.get(holds, ()):
        raise wrong_dtype(name, holds, dtype)
    return np.dtype(dtype.type)


_EXACT_TYPES = {
    "booleans": ("bool",),
    "mask": ("bool", "int32"),
    "seed": ("int64", "bool", "uint8"),
    "seeds": ("int64",),
}


def check_float(dtype: np.dtype[Any], name: str) -> None:
    if not _is_float(dtype):
        raise TypeError(f"{name} has dtype {dtype}; {_ALLOWED}")


def _is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ in FLOAT_NAMES


def dtype_name(dtype: Any) -> str:
    try:
        found = np.dtype(dtype)
        return FLOAT_NAMES[found.type.__name__ if found.isnative else ""]
    except (KeyError, TypeError):
        raise TypeError(f"dtype is {dtype!r}; NumPy's {_ALLOWED}") from None


def as_array(value: Any, name: str) -> _Array:
    kinds = (np.ndarray, np.generic, list, tuple, int, float, complex)
    allowed = (
        "a NumPy array (not masked), a list or a number, unless all arrays are of another library"
    )
    if not isinstance(value, kinds) and hasattr(value, "to_numpy"):  # as pandas' tables have
        allowed = f"an array, so give {name}.to_numpy()"
    if isinstance(value, Projection):
        allowed = "an array; a Projection is for the losses and divergences of PyTorch and JAX"
    check_kind(value, name, kinds, allowed)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is a ragged list; it must have one shape") from error
    if isinstance(value, list | tuple):
        ambiguity.warn_of_lost_mask(value, name)
    return array


def check_kind(value: Any, name: str, kinds: Any, allowed: str) -> None:
    # A masked array would silently lose its mask.
    if not isinstance(value, kinds) or isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} has type {type(value).__name__}; it must be {allowed}")


def _writable(out: Any) -> _Array:
    """`out`, or a copy of it if the extension cannot address it."""
    check_kind(out, "out", np.ndarray, "a NumPy array")
    if not out.flags.writeable:
        raise ValueError("out is read-only; it must be writeable")
    check_float(out.dtype, "out")
    addressable = out.dtype.byteorder == "=" and out.flags.aligned
    target: _Array = out if addressable else out.astype(out.dtype.type)
    return target


def _add(first: _Array, second: _Array) -> Any:
    wide = np.float64 if np.float64 in (first.dtype, second.dtype) else np.float32
    with np.errstate(over="ignore", invalid="ignore"):  # special values are results like any other
        return np.asarray(first.astype(wide, copy=False) + second.astype(wide, copy=False))


def unexpanded(array: Any) -> Any:
    return without_zero_strides(array, array.strides)


def _allocate(_like: _Array, shape: list[int], strides: list[int], dtype: Any) -> _Array:
    size = np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, strides=[stride * size for stride in strides])


framework = _core.Framework.numpy(_core.Hooks(np.ndarray, DTYPES, _allocate))
eager = _core.Eager(framework)
library = Library(operand, _writable, dtype_name, _add, unexpanded)
