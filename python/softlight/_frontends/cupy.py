"""The front end for CuPy arrays. Calls are queued on the current stream of the arrays' device."""

from typing import Any

import cupy
import numpy as np

from softlight._core import Framework, Request
from softlight._frontends import binding as _operands
from softlight._frontends import numpy as _numpy


def forward(request: Request, x: Any, dtype: Any, out: Any) -> Any:
    result_type = _numpy.result_type(dtype)
    operands = _operands.gather(library, request, x)
    return framework.forward(request, x, result_type, _checked_out(out), operands)


def backward(request: Request, grad: Any, y: Any, x: Any, dtype: Any, out: Any) -> Any:
    result_type = _numpy.result_type(dtype)
    _check_kind(grad, "grad")
    operands = _operands.gather(library, request, grad)
    return framework.backward(request, grad, y, x, None, result_type, _checked_out(out), operands)


def dropout_mask(like: Any, p: Any, seed: Any, packed: bool) -> Any:
    shape = _operands.packed_size(like.shape) if packed else like.shape
    with like.device:
        out = cupy.empty(shape, np.uint8 if packed else np.bool_)
    framework.draw_mask(like.shape, p, _operands.seed_for(library, seed, like), out)
    return out


def operand(value: Any, name: str, like: Any) -> Any:
    """The option `name` as an array that the extension can read."""
    if isinstance(value, list | tuple | int | float):
        array = _numpy.operand(value, name)
        if array.dtype == np.float64 and like.dtype != np.float64:
            array = array.astype(np.float32)  # else the whole call's arithmetic would be f64
        with like.device:
            return cupy.asarray(array)
    _check_kind(value, name)
    wanted = _numpy.operand_type(value.dtype, name)
    if wanted == value.dtype:
        return value
    with value.device:
        wraps = value.dtype == np.uint64 and wanted == np.int64
        return (cupy.minimum(value, np.uint64(2**63 - 1)) if wraps else value).astype(wanted)


def _check_kind(value: Any, name: str) -> None:
    if not isinstance(value, cupy.ndarray):
        kind = type(value).__name__
        raise TypeError(f"{name} has type {kind}; it must be a CuPy array, like the others")


def _checked_out(out: Any) -> Any:
    if out is not None:
        _check_kind(out, "out")
        _numpy.check_float(out.dtype, "out")
    return out


def _readable(value: Any, name: str) -> Any:
    _check_kind(value, name)
    if value.dtype.kind not in "biu":
        _numpy.check_float(value.dtype, name)
        return value
    with value.device:
        return value.astype(np.float64)


def _add(first: Any, second: Any) -> Any:
    wide = np.float64 if np.float64 in (first.dtype, second.dtype) else np.float32
    with first.device:
        return first.astype(wide, copy=False) + second.astype(wide, copy=False)


def _allocate(like: Any, shape: list[int], strides: list[int], dtype: Any) -> Any:
    with like.device:
        if strides == sorted(strides, reverse=True):
            return cupy.empty(shape, dtype)
        slowest_first = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        stored = cupy.empty([shape[axis] for axis in slowest_first], dtype)
    return stored.transpose([slowest_first.index(axis) for axis in range(len(shape))])


def _current_stream(like: Any) -> Any:
    with like.device:
        return cupy.cuda.get_current_stream()


def _allocate_bytes(like: Any, size: int) -> Any:
    with like.device:
        return cupy.cuda.alloc(size)


framework = Framework.cupy(
    cupy.ndarray,
    _numpy.FLOAT_TYPES,
    _readable,
    _allocate,
    _current_stream,
    _allocate_bytes,
)
library = _operands.Library(framework, operand, lambda array: array.strides, _add)
