"""Softmax within segments, which are given by offsets or by an index."""

import functools
import inspect
from types import EllipsisType
from typing import Any

from softlight._frontends.dispatch import declares, dispatch, front_end_of
from softlight._types import A, Array, Like


class PreparedIndex:
    """A segment index whose entries are grouped once. Pass it as `index=` to any number of calls.

    It keeps a copy of `index`. The values must be of the same library and on the same device.
    """

    def __init__(self, index: Array, num_segments: int | None = None) -> None:
        self._index, self._groups = front_end_of(type(index)).prepare_index(index, num_segments)
        self._count = num_segments

    def __reduce__(self) -> tuple[Any, ...]:
        # The groups suit one kind of device, and the index may be loaded onto another.
        return PreparedIndex, (self._index, self._count)


def segment_softmax(
    values: Like[A],
    *,
    offsets: Array | None = None,
    index: Array | PreparedIndex | None = None,
    num_segments: int | None = None,
    dim: int = 0,
    axis: int | EllipsisType = ...,
    log: bool = False,
    scale: float = 1.0,
) -> A:
    """The softmax of `scale * values` within each segment along `dim`.

    Args:
        values: A PyTorch, NumPy, CuPy or JAX array. Other axes, such as heads, are independent.
        offsets: Segment s runs from `offsets[s]` to before `offsets[s + 1]`. They start at 0 and
            end at the size of `dim`. With them, `index` and `num_segments` are ignored.
        index: The segment of each entry, in any order; or a `PreparedIndex`.
        num_segments: A bound above every value of `index`. Giving it makes a GPU call faster.
        dim: The axis of the entries.
        axis: Another name for `dim`.
        log: Return the logarithms.
        scale: Any finite number.
    """
    options = {"dim": dim, "axis": axis, "log": log, "scale": scale}
    return _call(_forward, [values], options | _segments(offsets, index, num_segments))


def segment_softmax_backward(
    grad: Array,
    y: Like[A],
    *,
    offsets: Array | None = None,
    index: Array | PreparedIndex | None = None,
    num_segments: int | None = None,
    dim: int = 0,
    axis: int | EllipsisType = ...,
    log: bool = False,
    scale: float = 1.0,
) -> A:
    """The gradient of `segment_softmax`, given its output `y` and the same options."""
    options = {"dim": dim, "axis": axis, "log": log, "scale": scale}
    return _call(_backward, [grad, y], options | _segments(offsets, index, num_segments))


def _segments(offsets: Any, index: Any, num_segments: int | None) -> dict[str, Any]:
    if offsets is not None:
        return {"offsets": offsets}
    if not isinstance(index, PreparedIndex):
        return {"index": index, "num_segments": num_segments}
    if num_segments is not None and index._count not in (None, num_segments):
        raise ValueError(
            f"num_segments is {num_segments}; the index was prepared with {index._count}"
        )
    return {"index": index._index, "num_segments": index._count, "groups": index._groups}


def _call(function: Any, arrays: list[Any], keywords: dict[str, Any]) -> Any:
    if "offsets" in keywords or "groups" in keywords or keywords["num_segments"] is not None:
        return function(*arrays, **keywords)
    # Bypass the extension's shortcut, so that the front end can count the segments.
    signature = function.signature
    return dispatch(signature, dict(zip(signature.positional, arrays, strict=True), **keywords))


def _declared(public: Any, **how: Any) -> Any:
    """Declares the call behind `public`, with one more parameter: a prepared index's `groups`."""
    own = inspect.signature(public)
    groups = inspect.Parameter("groups", inspect.Parameter.KEYWORD_ONLY, default=None)
    like: Any = functools.wraps(public)(lambda *_arrays, **_options: None)
    like.__signature__ = own.replace(parameters=[*own.parameters.values(), groups])
    return declares("segments", **how)(like)


_forward = _declared(segment_softmax)
_backward = _declared(segment_softmax_backward, backward=True, lead=1)
