"""Softmax and losses for rows that are sharded over the ranks of `torch.distributed`.

Each call takes a DTensor, or this rank's shard as a plain tensor with these options:

    group: The ranks that share the rows; by default all.
    start, total: Along `dim`, the shard holds the positions from `start` on, of `total`. Without
        them, the shards must have one size and lie in rank order.

Beside a plain shard, `bias`, `mask` and probabilities are cut as it is, while classes, `weight`,
`lengths`, `causal` and `window` speak of the whole row. A result for the whole row has the same
bits on every rank, and its upstream gradient must be the same on every rank too.
"""

from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypedDict

import torch

from softlight._core import Operation
from softlight._loss.terms import Reduction, Terms, class_axis, one_axis, returned
from softlight._types import Array, Empty, Window
from softlight.distributed import _calls
from softlight.distributed._places import Place

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["cross_entropy", "log_probs", "log_softmax", "logsumexp", "softmax"]


class Options(TypedDict, total=False):
    """What every call takes: the shard's place, and the options of `softlight.softmax`'s scores."""

    group: Any
    start: int | None
    total: int | None
    scale: float
    softcap: float | None
    bias: Array | list[Array] | None
    temperature: float | Array
    sink: float | Array | None
    mask: Array | None
    lengths: Array | None
    causal: bool
    window: Window | None
    diagonal: int | None


_DEFAULTS = dict.fromkeys(Options.__annotations__) | {
    "scale": 1.0,
    "temperature": 1.0,
    "causal": False,
}


@_calls.eager
def softmax(
    x: torch.Tensor,
    dim: int = -1,
    *,
    axis: int | EllipsisType = ...,
    dtype: torch.dtype | None = None,
    empty: Empty = "zero",
    batch_invariant: bool = False,
    return_lse: bool = False,
    **options: "Unpack[Options]",
) -> Any:
    """This rank's part of `softlight.softmax` of the whole rows, and their lse if asked."""
    rest = {"empty": empty, "batch_invariant": batch_invariant, "return_lse": return_lse}
    return _elementwise(Operation.softmax, x, one_axis(dim, axis, -1), dtype, rest, options)


@_calls.eager
def log_softmax(
    x: torch.Tensor,
    dim: int = -1,
    *,
    axis: int | EllipsisType = ...,
    dtype: torch.dtype | None = None,
    empty: Empty = "zero",
    batch_invariant: bool = False,
    return_lse: bool = False,
    **options: "Unpack[Options]",
) -> Any:
    """This rank's part of `softlight.log_softmax` of the whole rows, and their lse if asked."""
    rest = {"empty": empty, "batch_invariant": batch_invariant, "return_lse": return_lse}
    return _elementwise(Operation.log_softmax, x, one_axis(dim, axis, -1), dtype, rest, options)


@_calls.eager
def logsumexp(
    x: torch.Tensor,
    dim: int = -1,
    *,
    axis: int | EllipsisType = ...,
    keepdim: bool = False,
    keepdims: bool = False,
    dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
    **options: "Unpack[Options]",
) -> Any:
    """`softlight.logsumexp` of the whole rows, on every rank."""
    place, score = _locate(x, "x", one_axis(dim, axis, -1), options)
    _, lse = _calls.dense(Operation.logsumexp, place, score, dtype, batch_invariant=batch_invariant)
    return place.per_row(lse.unsqueeze(place.axis) if keepdim or keepdims else lse)


@_calls.eager
def cross_entropy(
    logits: torch.Tensor,
    target: Array,
    *,
    dim: int | None = None,
    axis: int | EllipsisType | None = ...,
    weight: Array | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    inplace_backward: bool = False,
    batch_invariant: bool = False,
    return_lse: bool = False,
    **options: "Unpack[Options]",
) -> Any:
    """`softlight.cross_entropy` of the whole rows, on every rank.

    Classes are numbered over the whole row. Smoothing is PyTorch's, which differs from Megatron's.
    Mind what `softlight.cross_entropy` says of `inplace_backward`.
    """
    place, score = _locate(logits, "logits", class_axis(logits, dim, axis), options)
    numbers = place.axis, ignore_index, label_smoothing, z_loss
    terms = Terms(True, *numbers, False, return_lse, batch_invariant, reduction, inplace_backward)
    return returned(_calls.loss(terms, place, target, weight, score))


@_calls.eager
def log_probs(
    logits: torch.Tensor,
    index: Array | None,
    *,
    dim: int = -1,
    axis: int | EllipsisType = ...,
    ignore_index: int = -100,
    entropy: bool = False,
    inplace_backward: bool = False,
    batch_invariant: bool = False,
    **options: "Unpack[Options]",
) -> Any:
    """`softlight.log_probs` of the whole rows, on every rank. `index` counts over the whole row."""
    place, score = _locate(logits, "logits", one_axis(dim, axis, -1), options)
    terms = Terms(
        False,
        place.axis,
        ignore_index,
        entropy=index is None or entropy,
        batch_invariant=batch_invariant,
        inplace_backward=inplace_backward,
    )
    return returned(_calls.loss(terms, place, index, None, score))


def _elementwise(
    operation: Operation, x: Any, dim: int, dtype: Any, rest: dict[str, Any], options: Options
) -> Any:
    place, score = _locate(x, "x", dim, options)
    y, lse = _calls.dense(operation, place, score, dtype, **rest)
    return place.elements(y) if lse is None else (place.elements(y), place.per_row(lse))


def _locate(x: Any, name: str, dim: int, options: Options) -> tuple[Place, tuple[Any, ...]]:
    if unknown := options.keys() - _DEFAULTS.keys():
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    group, start, total, *score = {**_DEFAULTS, **options}.values()
    return _calls.locate(x, name, dim, group, start, total), tuple(score)
