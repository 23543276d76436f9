"""The fused softmaxes of Apex's `contrib.multihead_attn` and `transformer.functional`."""

from enum import Enum

import torch
from torch import Tensor

import softlight
from softlight.compat import _scaled
from softlight.compat._scale_mask_softmax import MaskFunction, ScaleMaskSoftmax
from softlight.compat._scaled import (
    ScaledMaskedSoftmax,
    ScaledSoftmax,
    ScaledUpperTriangMaskedSoftmax,
)

__all__ = [
    "AttnMaskType",
    "FusedScaleMaskSoftmax",
    "GenericFusedScaleMaskSoftmax",
    "GenericScaledMaskedSoftmax",
    "ScaledMaskedSoftmax",
    "ScaledSoftmax",
    "ScaledUpperTriangMaskedSoftmax",
    "fast_mask_softmax_dropout_func",
    "generic_scaled_masked_softmax",
    "scaled_masked_softmax",
    "scaled_upper_triang_masked_softmax",
]


def fast_mask_softmax_dropout_func(
    is_training: bool,
    heads: int,
    inputs: Tensor,
    pad_mask: Tensor | None,
    mask_additive: bool,
    dropout_prob: float | Tensor,
) -> Tensor:
    """Softmax and dropout over the keys of `inputs`, which is (batch * heads, queries, keys).

    `pad_mask` is (batch, keys) or None. It is added if `mask_additive`; otherwise a 1 drops a key.
    """
    bias = mask = None
    scores = inputs
    if pad_mask is not None:
        heads = int(heads)
        _check_pad_mask(heads, inputs, pad_mask)
        scores = inputs.view(len(pad_mask), heads, *inputs.shape[1:])
        keys = pad_mask[:, None, None, :]
        bias, mask = (keys, None) if mask_additive else (None, _scaled.kept(keys))
    dropout = _scaled.number(dropout_prob) if is_training else 0.0
    result = softlight.softmax(scores, bias=bias, mask=mask, dropout=dropout, dtype=inputs.dtype)
    return result.contiguous().view(inputs.shape)


def scaled_masked_softmax(inputs: Tensor, mask: Tensor | None, scale: float | Tensor) -> Tensor:
    """`softmax(scale * inputs)` along the last axis. `mask` broadcasts, and True drops."""
    return _scaled.masked(inputs, mask, scale, _autocast_dtype(inputs))


generic_scaled_masked_softmax = scaled_masked_softmax
GenericScaledMaskedSoftmax = ScaledMaskedSoftmax


def scaled_upper_triang_masked_softmax(inputs: Tensor, _: object, scale: float | Tensor) -> Tensor:
    """`softmax(scale * inputs)` along the last axis, where query i includes the keys up to i."""
    return _scaled.causal(inputs, scale, _autocast_dtype(inputs))


class AttnMaskType(Enum):
    padding = 1
    causal = 2


class FusedScaleMaskSoftmax(ScaleMaskSoftmax):
    """Scale, mask and softmax over the keys of (batch, heads, queries, keys)."""

    _MOST_FUSED_KEYS = 16384
    _REFUSAL = RuntimeError

    def forward(self, input: Tensor, mask: Tensor | None) -> Tensor:
        """The attention weights. True in `mask` drops a position."""
        if self._fuses(input, mask):
            return self.forward_fused_softmax(input, mask)
        return self.forward_torch_softmax(input, mask)

    def _fused_dtype(self, input: Tensor) -> torch.dtype | None:
        return _autocast_dtype(input)


class GenericFusedScaleMaskSoftmax(FusedScaleMaskSoftmax):
    """`FusedScaleMaskSoftmax` for padding, fused at any shape."""

    def __init__(
        self,
        input_in_fp16: bool,
        input_in_bf16: bool,
        scaled_masked_softmax_fusion: bool,
        mask_func: MaskFunction,
        softmax_in_fp32: bool,
        scale: float | Tensor | None,
    ) -> None:
        others = scaled_masked_softmax_fusion, mask_func, softmax_in_fp32, scale
        super().__init__(input_in_fp16, input_in_bf16, AttnMaskType.padding, *others)

    def is_kernel_available(self, mask: Tensor | None, b: int, np: int, sq: int, sk: int) -> bool:
        return bool(self.scaled_masked_softmax_fusion)


def _check_pad_mask(heads: int, inputs: Tensor, pad_mask: Tensor) -> None:
    if inputs.ndim != 3 or heads < 1 or len(inputs) % heads:
        raise ValueError(
            f"inputs has shape {tuple(inputs.shape)} and heads is {heads}; "
            "it must be (batch * heads, queries, keys)"
        )
    wanted = (len(inputs) // heads, inputs.shape[-1])
    if pad_mask.shape != wanted:
        raise ValueError(
            f"pad_mask has shape {tuple(pad_mask.shape)}; it must be (batch, keys) = {wanted}"
        )


def _autocast_dtype(inputs: Tensor) -> torch.dtype | None:
    """Under autocast, Apex's results have autocast's type."""
    kind = inputs.device.type
    if torch.is_autocast_enabled(kind) and inputs.dtype != torch.float64:
        return torch.get_autocast_dtype(kind)
    return None
