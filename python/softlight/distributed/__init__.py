"""Softmax and losses for rows that are sharded over the ranks of `torch.distributed`.

Each call takes a DTensor, or this rank's shard as a plain tensor with these options:

    group: The ranks that share the rows; by default all.
    start, total: The shard's first position along `dim`, and the length of the whole row. Without
        them, the shards must have one size and lie in rank order.

With a plain shard, `bias`, `mask` and target probabilities are sharded in the same way, while
class indices, `weight`, `lengths`, `causal` and `window` refer to the whole row. A per-row result
has the same bits on every rank, and its upstream gradient must be the same on every rank too.

The losses also take a `Projection` whose weight and bias are this rank's classes, or DTensors. The
gradient of its `hidden` is summed over the ranks that share the rows.
"""

from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import torch
from torch import Tensor

from softlight._families import loss as losses
from softlight._families import softmax as dense
from softlight._frontends.projection import Projection
from softlight._types import Array, CrossEntropy, Empty, LogProbs, No, Reduction, Scores, Yes
from softlight.distributed._calls import sharded

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["cross_entropy", "log_probs", "log_softmax", "logsumexp", "softmax"]


_Logits: TypeAlias = Tensor | Projection[Tensor]


class Options(Scores, total=False):
    """The options of every call: the shard's position, and the score options of `softmax`."""

    group: Any
    start: int | None
    total: int | None


class _Softmax(Options, total=False):
    axis: int | EllipsisType
    dtype: torch.dtype | None
    empty: Empty
    batch_invariant: bool


class _CrossEntropy(Options, CrossEntropy): ...


class _LogProbs(Options, LogProbs): ...


# fmt: off
@overload
def softmax(x: Tensor, dim: int = -1, *, return_lse: No = False,
            **options: "Unpack[_Softmax]") -> Tensor: ...
@overload
def softmax(x: Tensor, dim: int = -1, *, return_lse: Yes,
            **options: "Unpack[_Softmax]") -> tuple[Tensor, Tensor]: ...
@overload
def softmax(x: Tensor, dim: int = -1, *, return_lse: bool,
            **options: "Unpack[_Softmax]") -> Tensor | tuple[Tensor, Tensor]: ...
# fmt: on
@sharded(dense.softmax, Options)
def softmax(
    x: Tensor,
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


# fmt: off
@overload
def log_softmax(x: Tensor, dim: int = -1, *, return_lse: No = False,
                **options: "Unpack[_Softmax]") -> Tensor: ...
@overload
def log_softmax(x: Tensor, dim: int = -1, *, return_lse: Yes,
                **options: "Unpack[_Softmax]") -> tuple[Tensor, Tensor]: ...
@overload
def log_softmax(x: Tensor, dim: int = -1, *, return_lse: bool,
                **options: "Unpack[_Softmax]") -> Tensor | tuple[Tensor, Tensor]: ...
# fmt: on
@sharded(dense.log_softmax, Options)
def log_softmax(
    x: Tensor,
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


@sharded(dense.logsumexp, Options)
def logsumexp(
    x: Tensor,
    dim: int = -1,
    *,
    axis: int | EllipsisType = ...,
    keepdim: bool = False,
    keepdims: bool = False,
    dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
    **options: "Unpack[Options]",
) -> Tensor:
    """`softlight.logsumexp` of the whole rows, on every rank."""


# fmt: off
@overload
def cross_entropy(logits: _Logits, target: Array, *, return_lse: No = False,
                  **options: "Unpack[_CrossEntropy]") -> Tensor: ...
@overload
def cross_entropy(logits: _Logits, target: Array, *, return_lse: Yes,
                  **options: "Unpack[_CrossEntropy]") -> tuple[Tensor, Tensor]: ...
@overload
def cross_entropy(logits: _Logits, target: Array, *, return_lse: bool,
                  **options: "Unpack[_CrossEntropy]") -> Tensor | tuple[Tensor, Tensor]: ...
# fmt: on
@sharded(losses.cross_entropy, Options)
def cross_entropy(
    logits: _Logits,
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
    row_mask: Array | None = None,
    **options: "Unpack[Options]",
) -> Any:
    """`softlight.cross_entropy` of the whole rows, on every rank.

    Classes are numbered over the whole row. Label smoothing follows PyTorch, not Megatron.
    See `softlight.cross_entropy` for when `inplace_backward` is unsafe.
    """


# fmt: off
@overload
def log_probs(logits: _Logits, index: Array | None, *, entropy: No = False,
              **options: "Unpack[_LogProbs]") -> Tensor: ...
@overload
def log_probs(logits: _Logits, index: Array, *, entropy: Yes,
              **options: "Unpack[_LogProbs]") -> tuple[Tensor, Tensor]: ...
@overload
def log_probs(logits: _Logits, index: None, *, entropy: bool,
              **options: "Unpack[_LogProbs]") -> Tensor: ...
@overload
def log_probs(logits: _Logits, index: Array | None, *, entropy: bool,
              **options: "Unpack[_LogProbs]") -> Tensor | tuple[Tensor, Tensor]: ...
# fmt: on
@sharded(losses.log_probs, Options)
def log_probs(
    logits: _Logits,
    index: Array | None,
    *,
    dim: int = -1,
    axis: int | EllipsisType = ...,
    ignore_index: int = -100,
    entropy: bool = False,
    inplace_backward: bool = False,
    batch_invariant: bool = False,
    row_mask: Array | None = None,
    **options: "Unpack[Options]",
) -> Any:
    """`softlight.log_probs` of the whole rows, on every rank. `index` counts over the whole row."""
