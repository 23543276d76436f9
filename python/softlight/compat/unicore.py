"""Uni-Core's `softmax_dropout`."""

import torch
from torch import Tensor

import softlight
from softlight.compat._scaled import number

__all__ = ["softmax_dropout"]


def softmax_dropout(
    input: Tensor,
    dropout_prob: float | Tensor,
    is_training: bool = True,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    inplace: bool = True,
) -> Tensor:
    """`dropout(softmax(input + mask + bias))` along the last axis.

    `mask` and `bias` are both additive, and broadcast to `input`. `inplace` is accepted and
    ignored: `input` is never overwritten.
    """
    result = softlight.softmax(
        input,
        bias=[_addable(term) for term in (mask, bias) if term is not None] or None,
        dropout=number(dropout_prob) if is_training else 0.0,
        dtype=input.dtype,  # under autocast too
    )
    return result.contiguous()


def _addable(term: Tensor) -> Tensor:
    """Converts integers to floats. Booleans are left for softlight to refuse: True would add 1."""
    if not isinstance(term, Tensor) or term.is_floating_point() or term.dtype is torch.bool:
        return term
    return term * 1.0
