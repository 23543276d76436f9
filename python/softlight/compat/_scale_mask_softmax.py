"""What Apex's and Megatron's `FusedScaleMaskSoftmax` share.

Both have two routes, whose results can differ. The fused route ignores `mask_func`, and also the
mask if attention is causal. The unfused route applies `mask_func`. A masked call therefore takes
the route that it takes in the original library, although softlight's kernels serve every shape.
"""

from collections.abc import Callable
from enum import Enum
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor

import softlight
from softlight.compat import _scaled

MaskFunction: TypeAlias = Callable[[Tensor, Tensor], Tensor]


class ScaleMaskSoftmax(torch.nn.Module):
    _MOST_FUSED_KEYS: ClassVar[int]
    _REFUSAL: ClassVar[type[Exception]]

    def __init__(
        self,
        input_in_fp16: bool,
        input_in_bf16: bool,
        attn_mask_type: Enum,
        scaled_masked_softmax_fusion: bool,
        mask_func: MaskFunction,
        softmax_in_fp32: bool,
        scale: float | Tensor | None,
    ) -> None:
        super().__init__()
        if input_in_fp16 and input_in_bf16:
            raise self._REFUSAL("input_in_fp16 and input_in_bf16 are both set; set at most one")
        if scale is not None and not softmax_in_fp32:
            raise self._REFUSAL("scale is given, so softmax_in_fp32 must be set")
        if not isinstance(attn_mask_type, Enum):
            raise ValueError(f"attn_mask_type is {attn_mask_type!r}; it must be an AttnMaskType")
        self.input_in_fp16 = input_in_fp16
        self.input_in_bf16 = input_in_bf16
        self.input_in_float16 = input_in_fp16 or input_in_bf16
        self.attn_mask_type = attn_mask_type
        self.scaled_masked_softmax_fusion = scaled_masked_softmax_fusion
        self.mask_func = mask_func
        self.softmax_in_fp32 = softmax_in_fp32
        self.scale = scale

    def is_kernel_available(self, mask: Tensor | None, b: int, np: int, sq: int, sk: int) -> bool:
        """Whether (batch, heads, queries, keys) takes the fused route."""
        if not (self.scaled_masked_softmax_fusion and self.input_in_float16):
            return False
        causal = self._is_causal()
        if mask is None:
            return sq == sk or not causal
        if not 16 < sk <= self._MOST_FUSED_KEYS or sq % 4 or sk % 4 or b * np % 4:
            return False
        rows_in_a_block = 8 if sk <= 128 else 4
        return (b * np if causal else sq) % rows_in_a_block == 0

    def forward_fused_softmax(self, input: Tensor, mask: Tensor | None) -> Tensor:
        """The fused route, in one kernel. Causal attention ignores `mask`."""
        scale, dtype = 1.0 if self.scale is None else self.scale, self._fused_dtype(input)
        if self._is_causal():
            return _scaled.causal(input, scale, dtype)
        return _scaled.masked(input, mask, scale, dtype)

    def forward_torch_softmax(self, input: Tensor, mask: Tensor | None) -> Tensor:
        """The softmax of `mask_func(scale * input, mask)`."""
        return self._unfused(input, mask, None)

    def _fused_dtype(self, input: Tensor) -> torch.dtype | None:
        return None

    def _is_causal(self) -> bool:
        return self.attn_mask_type.name == "causal"  # by name, to accept the original's enum too

    def _fuses(self, input: Tensor, mask: Tensor | None) -> bool:
        if input.ndim != 4:
            raise ValueError(
                f"input has shape {tuple(input.shape)}; it must be (batch, heads, queries, keys)"
            )
        return self.is_kernel_available(mask, *input.shape)

    def _unfused(self, scores: Tensor, mask: Tensor | None, offset: Tensor | None) -> Tensor:
        dtype = None
        if self.input_in_float16 and self.softmax_in_fp32:
            scores, dtype = scores.float(), torch.float16 if self.input_in_fp16 else torch.bfloat16
        if self.scale is not None:
            scores = scores * self.scale
        if mask is not None:
            scores = self.mask_func(scores, mask)
        return softmax_with_offset(scores, offset, dtype)


def softmax_with_offset(
    scores: Tensor, offset: Tensor | float | None, dtype: torch.dtype | None = None
) -> Tensor:
    """`torch.softmax` with `exp(offset)` added to the denominator. `offset` may vary by head."""
    sink: Any = offset
    if isinstance(offset, Tensor):
        joint = torch.promote_types(scores.dtype, offset.dtype)
        sink = offset.to(scores.device, joint).reshape(1, -1, 1, 1)
        if dtype is None and joint != scores.dtype:
            dtype = joint
    return softlight.softmax(scores, sink=sink, dtype=dtype, empty="nan").contiguous()
