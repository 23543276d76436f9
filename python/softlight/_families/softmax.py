"""The forward calls. They only gather arguments: the extension checks them and does the work."""

from types import EllipsisType
from typing import Any

from softlight._core import Operation
from softlight._routes import forward
from softlight._shortcut import with_shortcut
from softlight._types import Array, Dim, Empty, Seed, Window


@with_shortcut(Operation.softmax)
def softmax(
    x: Array,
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
        x: An array of PyTorch, JAX, CuPy or NumPy, with any strides; a sparse one; or a list.
        dim: The axis of a row, a tuple of axes, or None for all of them.
        axis: Another name for `dim`.
        scale: Any finite number.
        softcap: Makes `cap(s) = softcap * tanh(s / softcap)`.
        bias: An array of any float type that broadcasts to `x`, or a list of such arrays.
        temperature: A number or a per-row array. Above 0; or 0, which shares the weight among the
            maxima.
        sink: A number or a per-row array: one more score in the denominator, taken as it is.
        mask: A boolean array that broadcasts to `x`. True is included.
        lengths: Per-row integers. Positions from the length on are excluded.
        causal: With keys j on the last axis and queries i before it, include j <= i + diagonal.
        window: `(left, right)` includes -left <= j - i - diagonal <= right; w means `(w - 1, 0)`.
        diagonal: By default keys - queries, the bottom right corner; 0 is the top left.
        dropout: The chance that a result is set to 0. The others are divided by `1 - dropout`.
        seed: An integer, a `(seed, offset)` pair, an int64 array of those two, or a mask as
            `dropout_mask` gives it. For a tensor, the default comes from PyTorch's generator.
        dtype: The type of the result; by default that of `out`, or else of `x`. CUDA's
            autocast makes the default f32 for a 16-bit `x`, as it does for `torch.softmax`.
        out: Where to write. It may be `x` itself, but may overlap nothing else.
        accumulate: Add to `out` instead of overwriting it.
        empty: Whether a row that includes nothing, or only -inf, gives zeros or NaN.
        batch_invariant: Make a row's bits depend on that row's values alone.
        return_lse: Return `(result, lse)`, with each row's logsumexp from the same pass.
        return_undropped: Also return the result from before dropout, last, for `softmax_backward`.
    """
    score = scale, softcap, bias, temperature, sink, mask, lengths, causal, window, diagonal
    options = dim, axis, score, batch_invariant, accumulate, empty, dropout, seed, return_lse
    return forward("softmax", x, dtype, out, (*options, False, return_undropped))


@with_shortcut(Operation.softmin)
def softmin(
    x: Array,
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
    score = scale, softcap, bias, temperature, sink, mask, lengths, causal, window, diagonal
    options = dim, axis, score, batch_invariant, accumulate, empty, dropout, seed, return_lse
    return forward("softmin", x, dtype, out, (*options, False, return_undropped))


@with_shortcut(Operation.log_softmax)
def log_softmax(
    x: Array,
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
    """`z - logsumexp(z)`, with the options of `softmax` but for dropout and temperature 0."""
    score = scale, softcap, bias, temperature, sink, mask, lengths, causal, window, diagonal
    options = dim, axis, score, batch_invariant, accumulate, empty, 0.0, None, return_lse
    return forward("log_softmax", x, dtype, out, options)


@with_shortcut(Operation.logsumexp)
def logsumexp(
    x: Array,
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
) -> Array:
    """`log(sum(exp(z)))` along `dim`, with the scores `z` of `softmax`.

    `keepdim`, or `keepdims`, leaves the axes of `dim` in the result with size 1. The other options
    are those of `softmax`; `temperature` must be above 0.
    """
    score = scale, softcap, bias, temperature, sink, mask, lengths, causal, window, diagonal
    keep = keepdim or keepdims
    options = dim, axis, score, batch_invariant, False, "zero", 0.0, None, False, keep
    return forward("logsumexp", x, dtype, None, options)
