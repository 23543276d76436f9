"""Segments of NumPy and CuPy arrays."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from softlight._core import sparse
from softlight._frontends.binding import Library
from softlight._frontends.patterns import Call, Entries, Segments


class ArraySegments:
    def __init__(self, library: Library) -> None:
        self._framework, self._operand = library.framework, library.operand

    def forward(self, call: Call, segments: Segments, values: Any) -> Any:
        return sparse.forward(self._framework, call, self._entries(segments, values), values, None)

    def backward(self, call: Call, segments: Segments, grad: Any, y: Any) -> Any:
        entries = self._entries(segments, y)
        return sparse.backward(self._framework, call, entries, y, False, entries, grad, None)

    def prepare(self, segments: Segments) -> Segments:
        given = self._operand(segments.ids, "index", segments.ids)
        with _device_of(given):
            own = segments._replace(ids=given.copy())
            groups = sparse.group(
                self._framework,
                own.entries(),
                own.ids,
                0,
                lambda size: np.empty_like(given, dtype=np.uint8, shape=(size,)),
            )
        return own._replace(groups=groups)

    def _entries(self, segments: Segments, like: Any) -> Entries:
        return segments.readable(self._operand, like).entries()


def _device_of(array: Any) -> AbstractContextManager[Any]:
    return nullcontext() if isinstance(array, np.ndarray) else array.device
