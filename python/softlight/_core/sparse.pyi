import enum
from collections.abc import Callable
from typing import Any

from softlight._core import DType, Framework, Request
from softlight._frontends.patterns import Call, Entries

class Layout(enum.Enum):
    coo = 0
    csr = 1
    csc = 2
    segment_offsets = 3
    segment_ids = 4

def call_of(request: Request, /) -> tuple[int, bool, float, float]: ...
def check_saved(request: Request, y: Any, x: Any, /) -> None: ...
def forward(
    framework: Framework, call: Call, entries: Entries, values: Any, dtype: DType | None, /
) -> Any: ...
def backward(
    framework: Framework,
    call: Call,
    entries: Entries,
    saved: Any,
    from_x: bool,
    grad_entries: Entries | None,
    grad: Any,
    dtype: DType | None,
    /,
) -> Any: ...
def coalesce(
    framework: Framework, entries: Entries, values: Any, indices: Any, sums: Any, count: Any, /
) -> None: ...
def group(
    framework: Framework, entries: Entries, index: Any, dim: int, allocate: Callable[[int], Any], /
) -> Any: ...
def check_shapes(call: Call, segments: int | None, shapes: tuple[Any, ...], /) -> None: ...
def describe(call: Call, segments: int | None, backward: bool, /) -> dict[str, Any]: ...
