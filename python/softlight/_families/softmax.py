"""Softmax, softmin, log-softmax and logsumexp."""

from types import EllipsisType
from typing import TYPE_CHECKING, Any, overload

from softlight._frontends.dispatch import declares
from softlight._types import A, Array, Dim, Empty, Like, LogSoftmax, No, Seed, Softmax, Window, Yes

if TYPE_CHECKING:
    from typing_extensions import Unpack


# fmt: off
@overload
def softmax(x: Like[A], dim: Dim = -1, *, return_lse: No = False, return_undropped: No = False,
            **options: "Unpack[Softmax]") -> A: ...
@overload
def softmax(x: Like[A], dim: Dim = -1, *, return_lse: Yes, return_undropped: No = False,
            **options: "Unpack[Softmax]") -> tuple[A, A]: ...
@overload
def softmax(x: Like[A], dim: Dim = -1, *, return_lse: No = False, return_undropped: Yes,
            **options: "Unpack[Softmax]") -> tuple[A, A]: ...
@overload
def softmax(x: Like[A], dim: Dim = -1, *, return_lse: Yes, return_undropped: Yes,
            **options: "Unpack[Softmax]") -> tuple[A, A, A]: ...
@overload
def softmax(x: Like[A], dim: Dim = -1, *, return_lse: bool = ..., return_undropped: bool = ...,
            **options: "Unpack[Softmax]") -> A | tuple[A, A] | tuple[A, A, A]: ...
# fmt: on
@declares("dense", operation="softmax")
def softmax(
    x: Like[A],
    dim: Dim = -1,
    *,
    axis: Dim | EllipsisType = ...,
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
    dropout: float = 0.0,
    seed: Seed | None = None,
    dtype: Any = None,
    out: Array | None = None,
    accumulate: bool = False,
    empty: Empty = "zero",
    batch_invariant: bool = False,
    return_lse: bool = False,
    return_undropped: bool = False,
) -> Any:
    """`exp(z) / sum(exp(z))` along `dim`, where `z = (cap(scale * x) + bias) / temperature`.

    A per-row array is 0-d, or has the shape of `x` with the axes of `dim` removed or of size 1; its
    axes of size 1 broadcast. Autograd differentiates `x`, `bias`, `temperature` and `sink`.

    Args:
        x: A PyTorch, JAX, CuPy or NumPy array with any strides, a sparse array, or a list.
        dim: The axis of a row, a tuple of axes, or None for all of them.
        axis: Another name for `dim`.
        scale: Any finite number.
        softcap: Makes `cap(s) = softcap * tanh(s / softcap)`.
        bias: An array of any float type that broadcasts to `x`, or a list of such arrays.
        temperature: A number or a per-row array, not negative. At 0, a row's maxima share all the
            weight equally.
        sink: A number or a per-row array that adds `exp(sink)` to the denominator. It is not
            scaled, capped or divided by the temperature.
        mask: A boolean array that broadcasts to `x`. True is included.
        lengths: Per-row integers. Positions from the length on are excluded.
        causal: With keys j on the last axis and queries i before it, include j <= i + diagonal.
        window: `(left, right)` includes -left <= j - i - diagonal <= right; w means `(w - 1, 0)`.
        diagonal: Aligns `causal` and `window`. The default, keys - queries, aligns them to the
            bottom right corner, and 0 to the top left.
        dropout: The chance that a result is set to 0. The others are divided by `1 - dropout`.
        seed: An integer, a `(seed, offset)` pair, an int64 array of those two, or a mask as
            `dropout_mask` gives it. For a tensor, the default comes from PyTorch's generator.
        dtype: The type of the result; by default that of `out`, or else of `x`. CUDA's
            autocast makes the default f32 for a 16-bit `x`, as it does for `torch.softmax`.
        out: The array to write the result to. It may be `x` itself, but may overlap nothing else.
        accumulate: Add to `out` instead of overwriting it.
        empty: What a row gives if it includes nothing, or only -inf: "zero" or "nan".
        batch_invariant: Make a row's bits depend only on its values, not on the batch or strides.
        return_lse: Return `(result, lse)`, with each row's logsumexp from the same pass.
        return_undropped: Append the result from before dropout, which `softmax_backward` can use.
    """


# fmt: off
@overload
def softmin(x: Like[A], dim: Dim = -1, *, return_lse: No = False, return_undropped: No = False,
            **options: "Unpack[Softmax]") -> A: ...
@overload
def softmin(x: Like[A], dim: Dim = -1, *, return_lse: Yes, return_undropped: No = False,
            **options: "Unpack[Softmax]") -> tuple[A, A]: ...
@overload
def softmin(x: Like[A], dim: Dim = -1, *, return_lse: No = False, return_undropped: Yes,
            **options: "Unpack[Softmax]") -> tuple[A, A]: ...
@overload
def softmin(x: Like[A], dim: Dim = -1, *, return_lse: Yes, return_undropped: Yes,
            **options: "Unpack[Softmax]") -> tuple[A, A, A]: ...
@overload
def softmin(x: Like[A], dim: Dim = -1, *, return_lse: bool = ..., return_undropped: bool = ...,
            **options: "Unpack[Softmax]") -> A | tuple[A, A] | tuple[A, A, A]: ...
# fmt: on
@declares("dense", operation="softmin")
def softmin(
    x: Like[A],
    dim: Dim = -1,
    *,
    axis: Dim | EllipsisType = ...,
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
    dropout: float = 0.0,
    seed: Seed | None = None,
    dtype: Any = None,
    out: Array | None = None,
    accumulate: bool = False,
    empty: Empty = "zero",
    batch_invariant: bool = False,
    return_lse: bool = False,
    return_undropped: bool = False,
) -> Any:
    """`softmax` of `-x`, with the same options. `bias` and `sink` are not negated."""


# fmt: off
@overload
def log_softmax(x: Like[A], dim: Dim = -1, *, return_lse: No = False,
                **options: "Unpack[LogSoftmax]") -> A: ...
@overload
def log_softmax(x: Like[A], dim: Dim = -1, *, return_lse: Yes,
                **options: "Unpack[LogSoftmax]") -> tuple[A, A]: ...
@overload
def log_softmax(x: Like[A], dim: Dim = -1, *, return_lse: bool,
                **options: "Unpack[LogSoftmax]") -> A | tuple[A, A]: ...
# fmt: on
@declares("dense", operation="log_softmax")
def log_softmax(
    x: Like[A],
    dim: Dim = -1,
    *,
    axis: Dim | EllipsisType = ...,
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
    dtype: Any = None,
    out: Array | None = None,
    accumulate: bool = False,
    empty: Empty = "zero",
    batch_invariant: bool = False,
    return_lse: bool = False,
) -> Any:
    """`z - logsumexp(z)` along `dim`, with the scores `z` of `softmax`.

    The options are those of `softmax`, but there is no dropout and `temperature` must be above 0.
    """


@declares("dense", operation="logsumexp")
def logsumexp(
    x: Like[A],
    dim: Dim = -1,
    *,
    axis: Dim | EllipsisType = ...,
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
    keepdim: bool = False,
    keepdims: bool = False,
    dtype: Any = None,
    batch_invariant: bool = False,
) -> A:
    """`log(sum(exp(z)))` along `dim`, with the scores `z` of `softmax`.

    `keepdim`, or `keepdims`, leaves the axes of `dim` in the result with size 1. The other options
    are those of `softmax`; `temperature` must be above 0.
    """
