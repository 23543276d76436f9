"""The public calls on segments."""

import importlib
from types import EllipsisType
from typing import Any, Protocol, cast

from softlight._axes import dim_or_axis
from softlight._frontends.dispatch import front_ends
from softlight._frontends.patterns import Call, Segments
from softlight._tracing import is_traced
from softlight._types import Array

_MODULES = {
    "softlight._frontends.torch": "softlight._sparse.torch_segments",
    "softlight._frontends.jax": "softlight._sparse.jax_segments",
}


class _FrontEnd(Protocol):
    def forward(self, call: Call, segments: Segments, values: Any) -> Any: ...

    def backward(self, call: Call, segments: Segments, grad: Any, y: Any) -> Any: ...

    def prepare(self, segments: Segments) -> Segments: ...


class PreparedIndex:
    """A segment index with its entries grouped once, to give as `index=` in any number of calls.

    It keeps a copy of `index`, and serves values of that library on that device.
    """

    def __init__(self, index: Array, num_segments: int | None = None) -> None:
        self._segments = _front_ends[type(index)].prepare(Segments(None, index, num_segments))

    def __reduce__(self) -> tuple[Any, ...]:
        # The groups suit one kind of device, and the index may be loaded onto another.
        return PreparedIndex, (self._segments.ids, self._segments.number)


def segment_softmax(
    values: Array,
    *,
    offsets: Array | None = None,
    index: Array | PreparedIndex | None = None,
    num_segments: int | None = None,
    dim: int = 0,
    axis: int | EllipsisType = ...,
    log: bool = False,
    scale: float = 1.0,
) -> Array:
    """The softmax of `scale * values` within each segment along `dim`.

    Args:
        values: A PyTorch, NumPy, CuPy or JAX array. Its other axes, such as heads, stay apart.
        offsets: Segment s runs from `offsets[s]` to before `offsets[s + 1]`. They start at 0 and
            end at the size of `dim`. With them, `index` and `num_segments` are ignored.
        index: The segment of each entry, in any order; or a `PreparedIndex`.
        num_segments: Every value of `index` is below it. A GPU is faster if it is given.
        dim: The axis of the entries.
        axis: Another name for `dim`.
        log: Return the logarithms.
        scale: Any finite number.
    """
    call = Call(dim_or_axis(dim, axis, 0), log, scale)
    segments = _segments(offsets, index, num_segments)
    if is_traced(values, segments.offsets, segments.ids):
        from softlight._sparse import operators

        return operators.forward(call, segments, values)
    return _front_ends[type(values)].forward(call, segments, values)


def segment_softmax_backward(
    grad: Array,
    y: Array,
    *,
    offsets: Array | None = None,
    index: Array | PreparedIndex | None = None,
    num_segments: int | None = None,
    dim: int = 0,
    axis: int | EllipsisType = ...,
    log: bool = False,
    scale: float = 1.0,
) -> Array:
    """The gradient of `segment_softmax`, from its output `y` and its options."""
    call = Call(dim_or_axis(dim, axis, 0), log, scale)
    segments = _segments(offsets, index, num_segments)
    if is_traced(y, grad, segments.offsets, segments.ids):
        from softlight._sparse import operators

        return operators.backward(call, segments, grad, y)
    return _front_ends[type(y)].backward(call, segments, grad, y)


def _segments(offsets: Any, index: Any, num_segments: int | None) -> Segments:
    if offsets is not None:
        return Segments(offsets)
    if index is None:
        raise ValueError("got neither offsets nor index; give one of them")
    if not isinstance(index, PreparedIndex):
        return Segments(None, index, num_segments)
    prepared = index._segments
    if num_segments is not None and prepared.number not in (None, num_segments):
        raise ValueError(
            f"num_segments is {num_segments}; the index was prepared with {prepared.number}"
        )
    return prepared


class _FrontEnds(dict[type, _FrontEnd]):
    def __missing__(self, kind: type) -> _FrontEnd:
        dense: Any = front_ends[kind]
        if dense.__name__ in _MODULES:
            self[kind] = cast(_FrontEnd, importlib.import_module(_MODULES[dense.__name__]))
        else:
            from softlight._frontends import numpy as _numpy
            from softlight._sparse.array_segments import ArraySegments

            # NumPy's front end says what is wrong with any other kind of array.
            self[kind] = ArraySegments(getattr(dense, "library", _numpy.library))
        return self[kind]


_front_ends = _FrontEnds()
