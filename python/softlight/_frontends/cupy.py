"""The front end for CuPy arrays. Calls are queued on the current stream of the arrays' device."""

from typing import Any

import cupy
import numpy as np

from softlight import _core
from softlight._frontends import numpy as on_host
from softlight._frontends import patterns
from softlight._frontends.binding import Library, bind
from softlight._frontends.call import returned
from softlight._frontends.signature import Signature

PLAIN_TYPES = (cupy.ndarray,)
_LIKE_THE_OTHERS = "a CuPy array, like the others"


def call(signature: Signature, given: dict[str, Any]) -> Any:
    return returned(eager.call(bind(library, signature, given, signature.binder.options(given))))


def prepare_index(index: Any, num_segments: Any) -> tuple[Any, Any]:
    with index.device:
        own = _operand(index, "index", "integers", index).copy()
    return own, patterns.group_index(framework, own, num_segments)


def _operand(value: Any, name: str, holds: str, like: Any) -> Any:
    if holds != "values" and isinstance(value, list | tuple | int | float):
        array = on_host.operand(value, name, holds)
        if array.dtype == np.float64 and like.dtype != np.float64:
            array = array.astype(np.float32)  # else the whole call's arithmetic would be f64
        with like.device:
            return cupy.asarray(array)
    on_host.check_kind(value, name, cupy.ndarray, _LIKE_THE_OTHERS)
    with value.device:
        if holds == "anything":
            return cupy.broadcast_to(cupy.empty((), np.bool_), value.shape)
        wanted = on_host.operand_type(value.dtype, name, holds)
        if wanted == value.dtype:
            return value
        wraps = value.dtype == np.uint64 and wanted == np.int64
        return (cupy.minimum(value, np.uint64(2**63 - 1)) if wraps else value).astype(wanted)


def _writable(out: Any) -> Any:
    on_host.check_kind(out, "out", cupy.ndarray, _LIKE_THE_OTHERS)
    on_host.check_float(out.dtype, "out")
    return out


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


_hooks = _core.Hooks(cupy.ndarray, on_host.DTYPES, _allocate, _current_stream, _allocate_bytes)
framework = _core.Framework.cupy(_hooks)
eager = _core.Eager(framework)
library = Library(_operand, _writable, on_host.dtype_name, _add, on_host.unexpanded)
