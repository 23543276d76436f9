"""The front end for NumPy arrays, lists and numbers."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from softlight._core import DType, Framework, Request
from softlight._frontends import ambiguity as _ambiguity
from softlight._frontends import binding as _operands

_Array: TypeAlias = NDArray[Any]

# In the order of DType. NumPy knows the second name once ml_dtypes has been imported.
FLOAT_TYPES = np.dtype(np.float16), "bfloat16", np.dtype(np.float32), np.dtype(np.float64)
_DTYPES = dict(zip(("float16", "bfloat16", "float32", "float64"), DType, strict=True))
_SEEDS = ("int64", "bool", "uint8")
_ALLOWED = "float16, float32, float64 and the bfloat16 of ml_dtypes are allowed"


def forward(request: Request, x: Any, dtype: Any, out: Any) -> Any:
    wanted = result_type(dtype)
    operands = _operands.gather(library, request, x)
    return _writing_to(out, lambda target: framework.forward(request, x, wanted, target, operands))


def backward(request: Request, grad: Any, y: Any, x: Any, dtype: Any, out: Any) -> Any:
    arguments = request, grad, y, x, None, result_type(dtype)
    operands = _operands.gather(library, request, grad)
    return _writing_to(out, lambda target: framework.backward(*arguments, target, operands))


def dropout_mask(like: Any, p: Any, seed: Any, packed: bool) -> Any:
    shape = as_array(like, "like").shape
    out = np.empty(_operands.packed_size(shape), np.uint8) if packed else np.empty(shape, np.bool_)
    framework.draw_mask(shape, p, _operands.seed_for(library, seed, like), out)
    return out


def operand(value: Any, name: str, _like: Any = None) -> _Array:
    """The option `name` as an array that the extension can read."""
    array = as_array(value, name)
    # An empty list says nothing about its type.
    untyped = array.size == 0 and isinstance(value, list | tuple)
    if untyped and (name == "mask" or name in _operands.INTEGRAL):
        return array.astype(np.bool_ if name == "mask" else np.int64)
    wanted = operand_type(array.dtype, name)
    if array.dtype.kind == "u" and wanted == np.int64:
        array = np.minimum(array.astype(np.uint64), np.uint64(2**63 - 1))
    return np.require(array, wanted, "A")


def operand_type(dtype: np.dtype[Any], name: str) -> np.dtype[Any]:
    """The type in which the option `name` is read, if it was given in `dtype`."""
    kind = dtype.kind
    if name in _operands.INTEGRAL and kind in "iu":
        return np.dtype(np.int32 if dtype == np.int32 else np.int64)
    if name in _operands.FLOATING and kind in "iu":
        return np.dtype(np.float64)
    if (name in _operands.FLOATING or name == "target") and (kind == "f" or _is_float(dtype)):
        check_float(dtype, name)
    elif not (name == "mask" and kind == "b") and not (name == "seed" and dtype.name in _SEEDS):
        raise _operands.wrong_dtype(name, dtype)
    return np.dtype(dtype.type)


def check_float(dtype: np.dtype[Any], name: str) -> None:
    if not _is_float(dtype):
        raise TypeError(f"{name} has dtype {dtype}; {_ALLOWED}")


def _is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ in _DTYPES


def _add(first: _Array, second: _Array) -> Any:
    wide = np.float64 if np.float64 in (first.dtype, second.dtype) else np.float32
    with np.errstate(over="ignore", invalid="ignore"):  # special values are results like any other
        return np.asarray(first.astype(wide, copy=False) + second.astype(wide, copy=False))


def result_type(dtype: Any) -> DType | None:
    try:
        return None if dtype is None else _DTYPES[_native_name(np.dtype(dtype))]
    except (KeyError, TypeError):
        raise TypeError(f"dtype is {dtype!r}; NumPy's {_ALLOWED}") from None


def _native_name(dtype: np.dtype[Any]) -> str:
    return dtype.type.__name__ if dtype.isnative else ""


def _writing_to(out: Any, call: Callable[[_Array | None], Any]) -> Any:
    """Makes the call on `out`, or on a copy that is written back if C++ cannot address `out`."""
    if out is None:
        return call(None)
    _check_kind(out, "out", np.ndarray, "a NumPy array")
    if not out.flags.writeable:
        raise ValueError("out is read-only; it must be writeable")
    target = _addressable(out, "out")
    result = call(target)
    if target is out:
        return result
    out[...] = target
    return (out, *result[1:]) if isinstance(result, tuple) else out


def _check_kind(value: Any, name: str, kinds: Any, allowed: str) -> None:
    # A masked array would lose its mask without a word.
    if not isinstance(value, kinds) or isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} has type {type(value).__name__}; it must be {allowed}")


def _addressable(array: _Array, name: str) -> _Array:
    check_float(array.dtype, name)
    if array.dtype.byteorder == "=" and array.flags.aligned:
        return array
    return array.astype(array.dtype.type)


def as_array(value: Any, name: str) -> _Array:
    kinds = (np.ndarray, np.generic, list, tuple, int, float, complex)
    allowed = (
        "a NumPy array (not masked), a list or a number, unless all arrays are of another library"
    )
    if not isinstance(value, kinds) and hasattr(value, "to_numpy"):  # as pandas' tables have
        allowed = f"an array, so give {name}.to_numpy()"
    _check_kind(value, name, kinds, allowed)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is a ragged list; it must have one shape") from error
    if isinstance(value, list | tuple):
        _ambiguity.warn_of_lost_mask(value, name)
    return array


def _readable(value: Any, name: str) -> _Array:
    array = as_array(value, name)
    return array.astype(np.float64) if array.dtype.kind in "biu" else _addressable(array, name)


def _allocate(_like: _Array, shape: list[int], strides: list[int], dtype: Any) -> _Array:
    size = np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, strides=[stride * size for stride in strides])


framework = Framework.numpy(np.ndarray, FLOAT_TYPES, _readable, _allocate)
library = _operands.Library(framework, operand, lambda array: array.strides, _add)
