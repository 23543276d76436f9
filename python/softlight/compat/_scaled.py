"""The scaled softmaxes that Apex and Megatron share."""

import torch
from torch import Tensor

import softlight


def kept(mask: Tensor) -> Tensor:
    """Their masks are booleans or bytes, and drop where they hold 1."""
    if mask.is_floating_point():
        raise TypeError(f"the mask has dtype {mask.dtype}; booleans and integers are allowed")
    return mask != 1


def masked(
    inputs: Tensor, mask: Tensor | None, scale: float, dtype: torch.dtype | None = None
) -> Tensor:
    dtype = dtype or inputs.dtype  # under autocast too
    included = None if mask is None else kept(mask)
    result: Tensor = softlight.softmax(inputs, scale=scale, mask=included, dtype=dtype)
    return result


def causal(inputs: Tensor, scale: float, dtype: torch.dtype | None = None) -> Tensor:
    if inputs.ndim < 2 or inputs.shape[-2] != inputs.shape[-1]:
        raise ValueError(
            f"inputs has shape {tuple(inputs.shape)}; it needs as many queries as keys. "
            "For other shapes, call softlight.softmax with causal and diagonal"
        )
    result: Tensor = softlight.softmax(
        inputs, scale=scale, causal=True, dtype=dtype or inputs.dtype
    )
    return result
