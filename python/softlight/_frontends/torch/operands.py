"""The arrays among a call's options, as tensors."""

from typing import Any

import torch

from softlight._frontends import binding as _operands
from softlight._frontends import numpy as _numpy
from softlight._frontends.torch.tensors import (
    DTYPES,
    INTEGERS,
    check_dense,
    check_kind,
    framework,
    resolved,
)

_READ_IN_PLACE = {
    **dict.fromkeys(_operands.FLOATING, tuple(DTYPES)),
    **dict.fromkeys(_operands.INTEGRAL, (torch.int32, torch.int64)),
    "target": (torch.int32, torch.int64, *DTYPES),
    "mask": (torch.bool,),
    "seed": (torch.int64, torch.bool, torch.uint8),
}


def draw_seed(like: torch.Tensor) -> torch.Tensor:
    """It stays on the device, so nothing waits and each replay of a CUDA graph draws anew."""
    return torch.randint(2**63 - 1, (2,), device=like.device)


def _operand(value: Any, name: str, like: torch.Tensor) -> Any:
    if not isinstance(value, torch.Tensor) and isinstance(value, list | tuple | int | float):
        return _from_list(value, name, like)
    check_kind(value, name)
    return resolved(_typed(value, name))


def traced_operand(value: Any, name: str, like: torch.Tensor) -> torch.Tensor:
    """For an operator, whose tensors need hold no values. Dynamo can trace it."""
    if isinstance(value, (list, tuple, int, float)):
        if not torch.compiler.is_dynamo_compiling():
            return _from_list(value, name, like)
        wide = like.dtype is torch.float64
        dtype = (torch.float64 if wide else torch.float32) if name in _operands.FLOATING else None
        value = torch.tensor(value, dtype=dtype, device=like.device)
    check_dense(value, name)
    return _typed(value, name)


def _typed(tensor: torch.Tensor, name: str) -> torch.Tensor:
    if tensor.dtype in _READ_IN_PLACE[name]:
        return tensor
    if name in _operands.INTEGRAL and tensor.dtype in INTEGERS and tensor.dtype is not torch.bool:
        integers = tensor.long()
        wraps = tensor.dtype is torch.uint64
        return integers.masked_fill(integers < 0, 2**63 - 1) if wraps else integers
    raise _operands.wrong_dtype(name, tensor.dtype)


def _from_list(value: Any, name: str, like: torch.Tensor) -> torch.Tensor:
    # An f64 operand would make the whole call's arithmetic f64.
    array = _numpy.operand(value, name)
    narrow = array.dtype.kind == "f" and like.dtype is not torch.float64
    return torch.as_tensor(array, dtype=torch.float32 if narrow else None, device=like.device)


def _strides(tensor: torch.Tensor) -> tuple[int, ...] | None:
    # Each element of an expanded tensor has a gradient of its own.
    return None if tensor.requires_grad and torch.is_grad_enabled() else tensor.stride()


def add(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    wide = torch.float64 if torch.float64 in (first.dtype, second.dtype) else torch.float32
    return first.to(wide) + second.to(wide)


library = _operands.Library(framework, _operand, _strides, add)
