"""Cross-entropy and log-probabilities."""

from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from softlight._frontends.dispatch import declares
from softlight._frontends.projection import Projection
from softlight._types import (
    A,
    Array,
    CrossEntropy,
    Like,
    LinearCrossEntropy,
    LogProbs,
    No,
    Reduction,
    Window,
    Yes,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

Logits: TypeAlias = Like[A] | Projection[A]


# fmt: off
@overload
def cross_entropy(logits: Logits[A], target: Array, *, return_lse: No = False,
                  **options: "Unpack[CrossEntropy]") -> A: ...
@overload
def cross_entropy(logits: Logits[A], target: Array, *, return_lse: Yes,
                  **options: "Unpack[CrossEntropy]") -> tuple[A, A]: ...
@overload
def cross_entropy(logits: Logits[A], target: Array, *, return_lse: bool,
                  **options: "Unpack[CrossEntropy]") -> A | tuple[A, A]: ...
# fmt: on
@declares("loss", operation="cross_entropy")
def cross_entropy(
    logits: Logits[A],
    target: Array,
    *,
    dim: int | None = None,
    axis: int | EllipsisType | None = ...,
    weight: Array | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    bias: Array | list[Array] | None = None,
    temperature: float | Array = 1.0,
    sink: float | Array | None = None,
    mask: Array | None = None,
    lengths: Array | None = None,
    causal: bool = False,
    window: Window | None = None,
    diagonal: int | None = None,
    inplace_backward: bool = False,
    batch_invariant: bool = False,
    return_lse: bool = False,
    row_mask: Array | None = None,
) -> Any:
    """The loss of `torch.nn.functional.cross_entropy`, computed in one read of the logits.

    The options from `scale` to `diagonal` apply to the logits as in `softmax`. The result is f64
    for f64 logits, and f32 otherwise. Autograd differentiates `logits`, probabilities in
    `target`, `bias`, `temperature` and `sink`.

    Args:
        logits: A PyTorch, NumPy, CuPy or JAX array, or a list, with any strides; or a
            `Projection`.
        target: A class for each row, or probabilities shaped like `logits`.
        dim: The axis of the classes. Required if `logits` has more than two axes.
        axis: Another name for `dim`.
        weight: One factor for each class.
        ignore_index: A row with this target is not counted, and is read only for `return_lse`.
        reduction: "mean", "sum" or "none". A mean over no counted row is 0.
        label_smoothing: The share of the target that is spread over the included classes.
        z_loss: Adds this times `logsumexp ** 2` for each counted row.
        inplace_backward: Let PyTorch's backward pass write the gradient over `logits`. This is
            unsafe if code reads `logits` later without autograd's knowledge, as a checkpoint's
            closure does: that code silently reads the gradient instead.
        batch_invariant: Make a row's bits depend only on its values, not on the batch or strides.
        return_lse: Return `(loss, lse)`, with the logsumexp of every row, ignored or not.
        row_mask: A boolean for each row. A row marked False is not read or counted, and its loss
            and lse are 0.
    """


# fmt: off
@overload
def log_probs(logits: Logits[A], index: Array | None, *, entropy: No = False,
              **options: "Unpack[LogProbs]") -> A: ...
@overload
def log_probs(logits: Logits[A], index: Array, *, entropy: Yes,
              **options: "Unpack[LogProbs]") -> tuple[A, A]: ...
@overload
def log_probs(logits: Logits[A], index: None, *, entropy: bool,
              **options: "Unpack[LogProbs]") -> A: ...
@overload
def log_probs(logits: Logits[A], index: Array | None, *, entropy: bool,
              **options: "Unpack[LogProbs]") -> A | tuple[A, A]: ...
# fmt: on
@declares("loss", operation="log_probs")
def log_probs(
    logits: Logits[A],
    index: Array | None,
    *,
    dim: int = -1,
    axis: int | EllipsisType = ...,
    ignore_index: int = -100,
    entropy: bool = False,
    scale: float = 1.0,
    softcap: float | None = None,
    bias: Array | list[Array] | None = None,
    temperature: float | Array = 1.0,
    sink: float | Array | None = None,
    mask: Array | None = None,
    lengths: Array | None = None,
    causal: bool = False,
    window: Window | None = None,
    diagonal: int | None = None,
    inplace_backward: bool = False,
    batch_invariant: bool = False,
    row_mask: Array | None = None,
) -> Any:
    """`log_softmax(logits)` gathered at `index`, computed in one read of the logits.

    The result has the shape of `index`. It is f64 for f64 logits, and f32 otherwise. The options
    from `scale` to `diagonal` apply to the logits as in `softmax`. A `temperature` of 0 gives the
    logarithm of greedy softmax, with a gradient of 0.

    Args:
        logits: A PyTorch, NumPy, CuPy or JAX array, or a list, with any strides; or a
            `Projection`.
        index: The classes to gather. Its shape is that of `logits`, with the axis `dim` removed or
            of any size. With None, the call returns only the entropy.
        dim: The axis of the classes.
        axis: Another name for `dim`.
        ignore_index: Where `index` holds this, the result is 0.
        entropy: Return `(log_probs, entropy)`, with the entropy of every row, ignored or not.
        inplace_backward: Let PyTorch's backward pass write the gradient over `logits`. This is
            unsafe if code reads `logits` later without autograd's knowledge, as a checkpoint's
            closure does: that code silently reads the gradient instead.
        batch_invariant: Make a row's bits depend only on its values, not on the batch or strides.
        row_mask: A boolean for each row. A row marked False is not read, and its log-probabilities
            and entropy are 0.
    """


# fmt: off
@overload
def linear_cross_entropy(input: Like[A], linear_weight: Array, target: Array, *,
                         return_lse: No = False, **options: "Unpack[LinearCrossEntropy]") -> A: ...
@overload
def linear_cross_entropy(input: Like[A], linear_weight: Array, target: Array, *, return_lse: Yes,
                         **options: "Unpack[LinearCrossEntropy]") -> tuple[A, A]: ...
@overload
def linear_cross_entropy(input: Like[A], linear_weight: Array, target: Array, *, return_lse: bool,
                         **options: "Unpack[LinearCrossEntropy]") -> A | tuple[A, A]: ...
# fmt: on
def linear_cross_entropy(
    input: Like[A],
    linear_weight: Array,
    target: Array,
    *,
    linear_bias: Array | None = None,
    chunk_bytes: int | None = None,
    ignore_index: int | None = None,
    dim: int | None = None,
    axis: int | EllipsisType | None = ...,
    weight: Array | None = None,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    bias: Array | list[Array] | None = None,
    temperature: float | Array = 1.0,
    mask: Array | None = None,
    lengths: Array | None = None,
    inplace_backward: bool = False,
    batch_invariant: bool = False,
    return_lse: bool = False,
    row_mask: Array | None = None,
) -> Any:
    """`cross_entropy` of `Projection(input, linear_weight, linear_bias)`, under PyTorch's names.

    As in PyTorch, `ignore_index=None` means -100. `chunk_bytes` goes to `Projection`, and the other
    options go to `cross_entropy`.
    """
    return cross_entropy(
        Projection(input, linear_weight, linear_bias, chunk_bytes=chunk_bytes),
        target,
        ignore_index=-100 if ignore_index is None else ignore_index,
        dim=dim,
        axis=axis,
        weight=weight,
        reduction=reduction,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
        scale=scale,
        softcap=softcap,
        bias=bias,
        temperature=temperature,
        mask=mask,
        lengths=lengths,
        inplace_backward=inplace_backward,
        batch_invariant=batch_invariant,
        return_lse=return_lse,
        row_mask=row_mask,
    )
