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

    The options from `scale` to `lengths` apply to both arrays as in `softmax`, and get no gradient.
    The result is not multiplied by the temperature squared, and is never negative. It is f64 if
    either array is, and f32 otherwise. Autograd differentiates both arrays.

    Args:
        logits: The student's logits: a PyTorch, NumPy, CuPy or JAX array, a list, or a
            `Projection`.
        target_logits: The teacher's logits, of the same shape.
        dim: The axis of the classes.
        axis: Another name for `dim`.
        reverse: Return KL(Q, P) instead.
        reduction: "mean", "sum" or "none". A mean is over the rows that count, or 0 if none does.
        row_mask: A boolean for each row. A row marked False gives 0 and is not read or counted.
        scale: One number, or (student, teacher).
        softcap: One number, or (student, teacher). None means no cap.
        inplace_backward: Let PyTorch's backward pass write the gradient over `logits`. This is
            unsafe if code reads `logits` later without autograd's knowledge, as a checkpoint's
            closure does: that code silently reads the gradient instead.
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
    """The Jensen-Shannon divergence of each row, beta KL(P, M) + (1 - beta) KL(Q, M).

    P is the softmax of `target_logits`, Q that of `logits`, and M = beta P + (1 - beta) Q. As in
    TRL and Liger, `beta=0` means KL(P, Q) and `beta=1` means KL(Q, P), so the value jumps at both
    ends. The other arguments are those of `kl_divergence`.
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
    """The call behind both divergences, with each (student, teacher) pair as two options."""
