"""MXNet's softmax operators, on NumPy arrays and PyTorch tensors. MXNet is not needed."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import softlight

__all__ = ["log_softmax", "masked_log_softmax", "masked_softmax", "softmax", "softmin"]

Array: TypeAlias = Any  # of NumPy or PyTorch


def softmax(
    data: Array,
    length: Array | None = None,
    axis: int = -1,
    temperature: float | None = None,
    use_length: bool = False,
    dtype: Any = None,
) -> Array:
    """`softmax(data / temperature)`. With `use_length`, positions from `length` on give 0."""
    options = _options(data, length, temperature, use_length, dtype)
    return _row_major(softlight.softmax(data, _plain(axis), **options))


def log_softmax(
    data: Array,
    axis: int = -1,
    length: Array | None = None,
    temperature: float | None = None,
    use_length: bool = False,
    dtype: Any = None,
) -> Array:
    """The logarithm of `softmax`, except that positions from `length` on give 0, not -inf."""
    options = _options(data, length, temperature, use_length, dtype)
    axis = _plain(axis)
    result = softlight.log_softmax(data, axis, **options)
    return _row_major(_zero_beyond(options["lengths"], result, axis) if use_length else result)


def softmin(
    data: Array,
    axis: int = -1,
    temperature: float | None = None,
    dtype: Any = None,
    use_length: bool = False,
    length: Array | None = None,
) -> Array:
    """`softmax` of `-data`."""
    options = _options(data, length, temperature, use_length, dtype)
    return _row_major(softlight.softmin(data, _plain(axis), **options))


def masked_softmax(
    data: Array,
    mask: Array | None,
    axis: int = -1,
    temperature: float | None = 1.0,
    normalize: bool | None = True,
) -> Array:
    """`softmax` over the elements where `mask` is true, and 0 elsewhere.

    `normalize=False` let MXNet skip subtracting the maximum. Here it changes nothing.
    """
    return _masked(softlight.softmax, data, mask, axis, temperature)


def masked_log_softmax(
    data: Array,
    mask: Array | None,
    axis: int = -1,
    temperature: float | None = 1.0,
    normalize: bool | None = True,
) -> Array:
    """The logarithm of `masked_softmax`, which is -inf where `mask` is false."""
    return _masked(softlight.log_softmax, data, mask, axis, temperature)


def _masked(
    call: Callable[..., Array], data: Array, mask: Array, axis: int, temperature: float | None
) -> Array:
    return _row_major(call(data, _plain(axis), mask=_kept(mask), temperature=_or_one(temperature)))


def _library(array: Array) -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(array, torch.Tensor) else np


def _row_major(result: Array) -> Array:
    """MXNet's arrays are always row-major, so callers may rely on that."""
    if isinstance(result, np.ndarray):
        return np.asarray(result, order="C")
    return result if _library(result) is np else result.contiguous()


def _plain(value: Any) -> Any:
    """MXNet passed its settings as text, so it accepted a 0-d array for a number."""
    return value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value


def _or_one(temperature: float | None) -> Any:
    return 1.0 if temperature is None else _plain(temperature)


def _whole(length: Array | None) -> Array | None:
    """MXNet's arrays hold floats by default, and its kernels cut off a length's fraction."""
    if _library(length) is not np:
        tensor: Any = length
        return tensor.double().clamp(0, 2.0**62).long() if tensor.is_floating_point() else tensor
    if isinstance(length, np.ndarray | np.floating | list | tuple | float):
        array = np.asanyarray(length)
        if array.dtype.kind == "f":
            whole = array.astype(np.float64).clip(0, 2.0**62).astype(np.int64)
            return whole if isinstance(length, np.ndarray) else whole.tolist()
    return length


def _kept(mask: Array | None) -> Array | None:
    if mask is None:
        return None
    return np.asarray(mask, bool) if _library(mask) is np else mask.bool()


def _options(
    data: Array, length: Array | None, temperature: float | None, use_length: bool, dtype: Any
) -> dict[str, Any]:
    if bool(use_length) != (length is not None):
        given = "None" if length is None else "given"
        raise ValueError(f"length is {given} and use_length is {use_length}; give both or neither")
    library = _library(data)
    # MXNet names its types as NumPy does.
    if dtype is not None and library is not np and not isinstance(dtype, library.dtype):
        dtype = getattr(library, np.dtype(dtype).name, dtype)
    return {"lengths": _whole(length), "temperature": _or_one(temperature), "dtype": dtype}


def _zero_beyond(length: Array, result: Array, axis: int) -> Array:
    library = _library(result)
    place = {} if library is np else {"device": result.device}
    length = library.asarray(length, **place)
    axis %= result.ndim
    if 0 < length.ndim < result.ndim:
        length = length[(*[slice(None)] * axis, None)]
    positions = library.arange(result.shape[axis], **place)
    inside = positions.reshape(-1, *[1] * (result.ndim - 1 - axis)) < length
    return library.where(inside, result, 0)
