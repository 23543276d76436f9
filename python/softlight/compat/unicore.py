"""Uni-Core's `softmax_dropout`."""

from torch import Tensor

import softlight

__all__ = ["softmax_dropout"]


def softmax_dropout(
    input: Tensor,
    dropout_prob: float,
    is_training: bool = True,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    inplace: bool = True,
) -> Tensor:
    """`dropout(softmax(input + mask + bias))` along the last axis.

    `mask` and `bias` are both additive, and broadcast to `input`. `inplace` only permits writing
    over `input`, which is never done.
    """
    result: Tensor = softlight.softmax(
        input,
        bias=[term for term in (mask, bias) if term is not None] or None,
        dropout=dropout_prob if is_training else 0.0,
        dtype=input.dtype,  # under autocast too
    )
    return result
