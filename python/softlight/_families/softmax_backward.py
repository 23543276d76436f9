"""The backward calls, for callers without autograd."""

from types import EllipsisType
from typing import Any

from softlight._core import Operation
from softlight._routes import backward
from softlight._shortcut import with_backward_shortcut
from softlight._types import Array, Dim, Empty, Seed, Window


@with_backward_shortcut(Operation.softmax)
def softmax_backward(
    grad: Array,
    y: Array | None = None,
    dim: Dim = -1,
    *,
    x: Array | None = None,
    undropped: Array | None = None,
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
) -> Array:
    """The gradient of `softmax` with respect to x.

    Give the forward call's output `y` or its input `x`, and its options. With `softcap` it must
    be `x`. With `dropout` it must be `x` or `undropped`, which `return_undropped` gives, and the
    forward call's `seed` is needed. `dtype` is the type of the result, and `out` may be `grad`
    itself. For `softmin`, negate `scale`.
    """
    score = scale, softcap, bias, temperature, sink, mask, lengths, causal, window, diagonal
    options = dim, axis, score, batch_invariant, accumulate, empty, dropout, seed
    if undropped is None:
        return backward("softmax", grad, y, x, dtype, out, options)
    if y is not None or x is not None:
        raise ValueError(f"got undropped and {'y' if x is None else 'x'}; give only one of them")
    return backward("softmax", grad, undropped, None, dtype, out, (*options, False, False, True))


@with_backward_shortcut(Operation.log_softmax)
def log_softmax_backward(
    grad: Array,
    y: Array | None = None,
    dim: Dim = -1,
    *,
    x: Array | None = None,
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
) -> Array:
    """The gradient of `log_softmax` with respect to x; see `softmax_backward`."""
    score = scale, softcap, bias, temperature, sink, mask, lengths, causal, window, diagonal
    options = dim, axis, score, batch_invariant, accumulate, empty, 0.0, None
    return backward("log_softmax", grad, y, x, dtype, out, options)
