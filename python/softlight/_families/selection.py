"""Sampling, truncated softmax and top-k softmax.

Elements are ranked by falling score, and equal scores by rising index.
"""

from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, overload

from softlight._frontends.dispatch import declares
from softlight._types import A, Array, Like, No, Seed, Yes

if TYPE_CHECKING:
    from typing_extensions import Unpack

_LogProb: TypeAlias = Literal["raw", "processed"]


class _Scores(TypedDict, total=False):
    axis: int | EllipsisType
    scale: float
    softcap: float | None
    bias: Array | list[Array] | None
    temperature: float | Array
    mask: Array | None
    lengths: Array | None


class _Sample(_Scores, total=False):
    top_k: int | Array | None
    top_p: float | Array | None
    min_p: float | Array | None
    seed: Seed | None


class _Topk(_Scores, total=False):
    renormalize: bool
    log: bool
    dtype: Any


# fmt: off
@overload
def sample(logits: Like[A], dim: int = -1, *, return_log_prob: None = None,
           **options: "Unpack[_Sample]") -> A: ...
@overload
def sample(logits: Like[A], dim: int = -1, *, return_log_prob: _LogProb,
           **options: "Unpack[_Sample]") -> tuple[A, A]: ...
# fmt: on
@declares("sample")
def sample(
    logits: Like[A],
    dim: int = -1,
    *,
    axis: int | EllipsisType = ...,
    top_k: int | Array | None = None,
    top_p: float | Array | None = None,
    min_p: float | Array | None = None,
    seed: Seed | None = None,
    scale: float = 1.0,
    softcap: float | None = None,
    bias: Array | list[Array] | None = None,
    temperature: float | Array = 1.0,
    mask: Array | None = None,
    lengths: Array | None = None,
    return_log_prob: _LogProb | None = None,
) -> Any:
    """Draws one class for each row from `truncated_softmax`, whose filters and scores it shares.

    A row gives -1 if it is empty or holds NaN or +inf, if one of its per-row options is NaN, or if
    its temperature is negative.

    Args:
        seed: An integer, a `(seed, offset)` pair, or an int64 array of shape (2,). An int64 array
            of shape (rows..., 2) seeds each row separately, so a row draws the same class in any
            batch. JAX also takes a key, or a key for each row. For a tensor, the default comes from
            PyTorch's generator.
        return_log_prob: Also return the class's log-probability: "raw" under the softmax of the
            bare logits, "processed" under `truncated_softmax`. It has no gradient.
    """


@declares("truncated")
def truncated_softmax(
    logits: Like[A],
    dim: int = -1,
    *,
    axis: int | EllipsisType = ...,
    top_k: int | Array | None = None,
    top_p: float | Array | None = None,
    min_p: float | Array | None = None,
    log: bool = False,
    scale: float = 1.0,
    softcap: float | None = None,
    bias: Array | list[Array] | None = None,
    temperature: float | Array = 1.0,
    mask: Array | None = None,
    lengths: Array | None = None,
    dtype: Any = None,
) -> A:
    """The softmax over the elements that `top_k`, `top_p` and `min_p` keep, and 0 elsewhere.

    The options from `scale` to `lengths` apply first, as in `softmax`. Then each row is ranked by
    falling score, ties by rising index, and cut by the three filters. Each filter is a number or a
    per-row array. Autograd differentiates only `logits`, with the kept set held fixed.

    Args:
        logits: A PyTorch, NumPy, CuPy or JAX array, or a list.
        dim: The axis of the classes.
        axis: Another name for `dim`.
        top_k: Keep exactly the k highest-ranked elements. 0 or less turns this filter off.
        top_p: Keep an element if the mass before it is under this share of what `top_k` kept.
        min_p: Keep an element if its probability is at least this times the largest.
        log: Give logarithms, and -inf for what is cut.
        temperature: As in `softmax`, but 0 keeps only the highest-ranked element.
        mask: Booleans, or int32 words with class j in bit j % 32 of word j // 32. True includes.
        dtype: The type of the result; by default that of `logits`.
    """


# fmt: off
@overload
def topk_softmax(x: Like[A], k: int, dim: int = -1, *, return_lse: No = False,
                 **options: "Unpack[_Topk]") -> tuple[A, A]: ...
@overload
def topk_softmax(x: Like[A], k: int, dim: int = -1, *, return_lse: Yes,
                 **options: "Unpack[_Topk]") -> tuple[A, A, A]: ...
@overload
def topk_softmax(x: Like[A], k: int, dim: int = -1, *, return_lse: bool = ...,
                 **options: "Unpack[_Topk]") -> tuple[A, A] | tuple[A, A, A]: ...
# fmt: on
@declares("topk")
def topk_softmax(
    x: Like[A],
    k: int,
    dim: int = -1,
    *,
    axis: int | EllipsisType = ...,
    renormalize: bool = False,
    log: bool = False,
    scale: float = 1.0,
    softcap: float | None = None,
    bias: Array | list[Array] | None = None,
    temperature: float | Array = 1.0,
    mask: Array | None = None,
    lengths: Array | None = None,
    dtype: Any = None,
    return_lse: bool = False,
) -> Any:
    """The softmax values and the indices of each row's k highest scores, highest first.

    Returns `(values, indices)`. The options from `scale` to `lengths` are as in
    `truncated_softmax`, but the temperature must be above 0. If a row includes fewer than k
    elements, excluded positions fill the rest, with the value 0. Autograd differentiates the values
    and the lse with respect to `x` only.

    Args:
        k: From 1 to 1024, and at most the number of classes.
        renormalize: Take the softmax over the k elements instead of the whole row.
        log: Give logarithms.
        dtype: The type of the values; by default f32, or f64 for an f64 `x`.
        return_lse: Also return the logsumexp of each whole row.
    """
