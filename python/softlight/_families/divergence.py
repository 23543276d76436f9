"""KL and Jensen-Shannon divergences between two sets of logits."""

from types import EllipsisType
from typing import Any, TypeAlias, TypeVar

from softlight._frontends.dispatch import declares
from softlight._frontends.projection import Projection
from softlight._types import A, Array, Like, Reduction

_Value = TypeVar("_Value")
# One for both sides, or (student, teacher).
_ForEach: TypeAlias = _Value | tuple[_Value, _Value] | list[_Value]


def kl_divergence(
    logits: Like[A] | Projection[A],
    target_logits: Array | Projection[Any],
    dim: int = -1,
    *,
    axis: int | EllipsisType = ...,
    reverse: bool = False,
    reduction: Reduction = "mean",
    row_mask: Array | None = None,
    scale: _ForEach[float] = 1.0,
    softcap: _ForEach[float | None] = None,
    bias: Array | list[Array] | None = None,
    temperature: float | Array = 1.0,
    mask: Array | None = None,
    lengths: Array | None = None,
    inplace_backward: bool = False,
) -> A:
    """KL(P, Q) of each row, where P is the softmax of `target_logits` and Q that of `logits`.

    The options from `scale` to `lengths` make scores of both arrays, as they do for `softmax`, and
    have no gradient. There is no factor of temperature squared. The result is never negative. It
    is f64 if either array is, and else f32. Autograd differentiates both arrays.

    Args:
        logits: The student's: a PyTorch, NumPy, CuPy or JAX array, a list, or a `Projection`.
        target_logits: The teacher's, of the same shape.
        dim: The axis of the classes.
        axis: Another name for `dim`.
        reverse: Give KL(Q, P).
        reduction: "mean", "sum" or "none". A mean is over the rows that count, or 0 if none does.
        row_mask: A boolean for each row; True counts. Any other row gives 0, and is not read.
        scale: One number, or (student, teacher).
        softcap: The same, where None means no cap.
        inplace_backward: Unsafe if something reads `logits` later without autograd's knowledge,
            as a checkpoint's closure does: it silently gets their gradient instead. The option
            lets PyTorch's backward pass write that gradient over `logits`.
    """
    rows = dim, axis, reduction, row_mask, bias, temperature, mask, lengths, inplace_backward
    others = *_pair("scale", scale), *_pair("softcap", softcap), *rows
    return _divergence(logits, target_logits, "kl", reverse, 0.5, *others)


def js_divergence(
    logits: Like[A] | Projection[A],
    target_logits: Array | Projection[Any],
    dim: int = -1,
    *,
    axis: int | EllipsisType = ...,
    beta: float = 0.5,
    reduction: Reduction = "mean",
    row_mask: Array | None = None,
    scale: _ForEach[float] = 1.0,
    softcap: _ForEach[float | None] = None,
    bias: Array | list[Array] | None = None,
    temperature: float | Array = 1.0,
    mask: Array | None = None,
    lengths: Array | None = None,
    inplace_backward: bool = False,
) -> A:
    """beta KL(P, M) + (1 - beta) KL(Q, M) of each row, with M = beta P + (1 - beta) Q.

    As in TRL and Liger, a `beta` of 0 means KL(P, Q) and one of 1 means KL(Q, P), so the value
    jumps there. All else is as for `kl_divergence`.
    """
    rows = dim, axis, reduction, row_mask, bias, temperature, mask, lengths, inplace_backward
    others = *_pair("scale", scale), *_pair("softcap", softcap), *rows
    return _divergence(logits, target_logits, "js", False, beta, *others)


def _pair(name: str, value: Any) -> tuple[Any, Any]:
    if not isinstance(value, (tuple, list)):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} has {len(value)} values; give one, or (student, teacher)")
    return value[0], value[1]


@declares("divergence")
def _divergence(
    logits: Any,
    target_logits: Any,
    operation: str = "kl",
    reverse: bool = False,
    beta: float = 0.5,
    scale: float = 1.0,
    target_scale: float = 1.0,
    softcap: float | None = None,
    target_softcap: float | None = None,
    dim: int = -1,
    axis: int | EllipsisType = ...,
    reduction: Reduction = "mean",
    row_mask: Any = None,
    bias: Any = None,
    temperature: Any = 1.0,
    mask: Any = None,
    lengths: Any = None,
    inplace_backward: bool = False,
) -> Any:
    """Either divergence, with its pairs taken apart."""
