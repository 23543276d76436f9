"""The classes of Megatron's `fusions.fused_softmax`, and their enum."""

from enum import Enum

import torch
from torch import Tensor

from softlight.compat._scale_mask_softmax import MaskFunction, ScaleMaskSoftmax, softmax_with_offset
from softlight.compat._scaled import (
    ScaledMaskedSoftmax,
    ScaledSoftmax,
    ScaledUpperTriangMaskedSoftmax,
    check_square,
)

__all__ = [
    "AttnMaskType",
    "FusedScaleMaskSoftmax",
    "ScaledMaskedSoftmax",
    "ScaledSoftmax",
    "ScaledUpperTriangMaskedSoftmax",
    "SoftmaxOne",
]


class AttnMaskType(Enum):
    """`FusedScaleMaskSoftmax` treats every type except `causal` as `padding`."""

    padding = 1
    causal = 2
    no_mask = 3
    padding_causal = 4
    arbitrary = 5
    causal_bottom_right = 6


class SoftmaxOne(torch.nn.Module):
    """`exp(x) / (exp(denominator_offset) + sum(exp(x)))` on (batch, heads, queries, keys).

    The offset is a number, or a tensor with one for each head. As in Megatron, the sum runs over
    the keys whatever `dim` says.
    """

    def __init__(self, dim: int | None = None, denominator_offset: Tensor | float = 1.0) -> None:
        super().__init__()
        self.dim = dim
        self.denominator_offset = denominator_offset

    def forward(self, x: Tensor) -> Tensor:
        return softmax_with_offset(x, self.denominator_offset)


class FusedScaleMaskSoftmax(ScaleMaskSoftmax):
    """Scale, mask and softmax over the keys of (batch, heads, queries, keys).

    `window_size` is (left, right), and takes the place of any mask.
    """

    _MOST_FUSED_KEYS = 4096
    _REFUSAL = AssertionError

    def __init__(
        self,
        input_in_fp16: bool,
        input_in_bf16: bool,
        attn_mask_type: Enum,
        scaled_masked_softmax_fusion: bool,
        mask_func: MaskFunction,
        softmax_in_fp32: bool,
        scale: float | Tensor | None,
        window_size: tuple[int, int] | None = None,
    ) -> None:
        super().__init__(
            input_in_fp16,
            input_in_bf16,
            attn_mask_type,
            scaled_masked_softmax_fusion,
            mask_func,
            softmax_in_fp32,
            scale,
        )
        self.window_size = window_size

    def forward(
        self, input: Tensor, mask: Tensor | None, softmax_offset: Tensor | None = None
    ) -> Tensor:
        """The attention weights. True in `mask` drops; see `SoftmaxOne` for `softmax_offset`."""
        if self._fuses(input, mask) and softmax_offset is None and self.window_size is None:
            return self.forward_fused_softmax(input, mask)
        return self.forward_torch_softmax(input, mask, softmax_offset)

    def forward_torch_softmax(
        self, input: Tensor, mask: Tensor | None, softmax_offset: Tensor | None = None
    ) -> Tensor:
        """The softmax of `mask_func(scale * input, mask)`, building any window or causal mask."""
        if self.window_size is not None:
            mask = _outside_band(input, *self.window_size)
        elif mask is None and self._is_causal() and input.shape[2] > 1:
            check_square(input)
            mask = _outside_band(input, input.shape[3], 0)
        return self._unfused(input, mask, softmax_offset)


def _outside_band(scores: Tensor, left: int, right: int) -> Tensor:
    """A mask that is True outside the window, which is aligned to the bottom right corner."""
    queries, keys = scores.shape[2:]
    everything = scores.new_ones((queries, keys), dtype=torch.bool)
    return ~everything.triu(keys - queries - left).tril(keys - queries + right)
