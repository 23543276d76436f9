"""The backward calls, for callers without autograd."""

from types import EllipsisType
from typing import Any

from softlight._frontends.dispatch import declares
from softlight._types import A, Array, Dim, Empty, Like, Seed, Window


@declares("dense", backward=True, operation="softmax")
def softmax_backward(
    grad: Array,
    y: Like[A] | None = None,
    dim: Dim = -1,
    *,
    x: Like[A] | None = None,
    undropped: Like[A] | None = None,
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
) -> A:
    """The gradient of `softmax` with respect to `x`, given the gradient `grad` of its output.

    Pass the forward call's options, and either its output `y` or its input `x`. With `softcap`,
    pass `x`. With `dropout`, pass the forward call's `seed`, and either `x` or `undropped` (see
    `return_undropped`). `dtype` is the type of the result, and `out` may be `grad` itself. For the
    gradient of `softmin`, negate `scale`.
    """


@declares("dense", backward=True, operation="log_softmax")
def log_softmax_backward(
    grad: Array,
    y: Like[A] | None = None,
    dim: Dim = -1,
    *,
    x: Like[A] | None = None,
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
) -> A:
    """The gradient of `log_softmax` with respect to x; see `softmax_backward`."""
