"""The scaled softmaxes that Apex and Megatron share."""

import numpy as np
import torch
from torch import Tensor

import softlight


def number(value: float | Tensor) -> float:
    """The original kernels take anything that converts to a float, and give it no gradient."""
    if isinstance(value, Tensor):
        return float(value.detach())
    return value.item() if isinstance(value, np.ndarray) else value


def kept(mask: Tensor) -> Tensor:
    """Inverts an Apex or Megatron mask, which holds booleans or bytes and drops where it is 1."""
    if mask.is_floating_point():
        raise TypeError(f"the mask has dtype {mask.dtype}; booleans and integers are allowed")
    return mask != 1


def masked(
    inputs: Tensor, mask: Tensor | None, scale: float | Tensor, dtype: torch.dtype | None = None
) -> Tensor:
    dtype = dtype or inputs.dtype  # under autocast too
    included = None if mask is None else kept(mask)
    return softlight.softmax(inputs, scale=number(scale), mask=included, dtype=dtype).contiguous()


def causal(inputs: Tensor, scale: float | Tensor, dtype: torch.dtype | None = None) -> Tensor:
    check_square(inputs)
    dtype = dtype or inputs.dtype
    return softlight.softmax(inputs, scale=number(scale), causal=True, dtype=dtype).contiguous()


def check_square(inputs: Tensor) -> None:
    if inputs.ndim < 2 or inputs.shape[-2] != inputs.shape[-1]:
        raise ValueError(
            f"inputs has shape {tuple(inputs.shape)}; it needs as many queries as keys. "
            "For other shapes, call softlight.softmax with causal=True"
        )


class ScaledSoftmax:
    @staticmethod
    def apply(inputs: Tensor, scale: float | Tensor) -> Tensor:
        """`softmax(scale * inputs)` along the last axis."""
        return masked(inputs, None, scale)


class ScaledMaskedSoftmax:
    @staticmethod
    def apply(inputs: Tensor, mask: Tensor | None, scale: float | Tensor) -> Tensor:
        """`softmax(scale * inputs)` along the last axis. `mask` broadcasts, and True drops."""
        return masked(inputs, mask, scale)


class ScaledUpperTriangMaskedSoftmax:
    @staticmethod
    def apply(inputs: Tensor, scale: float | Tensor) -> Tensor:
        """`softmax(scale * inputs)` along the last axis; query i includes the keys up to i."""
        return causal(inputs, scale)
