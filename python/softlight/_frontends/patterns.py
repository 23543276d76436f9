"""What the extension needs of a call besides its values. It reads these tuples by position."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from softlight._core import Request, sparse
from softlight._core.sparse import Layout

_BY_OFFSETS, _BY_IDS = Layout.segment_offsets, Layout.segment_ids


class Call(NamedTuple):
    dim: int
    log: bool
    scale: float = 1.0
    temperature: float = 1.0
    empty_is_nan: bool = False


class Entries(NamedTuple):
    """Where a call's values lie, as `Pattern` in C++."""

    layout: Layout
    shape: Sequence[int]
    offsets: Any
    indices: tuple[Any, ...]
    coalesced: bool = True
    segments: int | None = None
    groups: Any = None  # the bytes of a prepared pattern
    grouped_dim: int = 0

    @property
    def arrays(self) -> tuple[Any, ...]:
        return self.indices if self.offsets is None else (self.offsets, *self.indices)


class Segments(NamedTuple):
    """Either `offsets`, or `index` and what else is known of it."""

    offsets: Any
    ids: Any = None
    number: int | None = None
    groups: Any = None

    def readable(self, operand: Callable[[Any, str, Any], Any], like: Any) -> "Segments":
        if self.offsets is not None:
            return Segments(operand(self.offsets, "offsets", like))
        return Segments(None, operand(self.ids, "index", like), self.number, self.groups)

    def entries(self) -> Entries:
        if self.offsets is not None:
            return Entries(_BY_OFFSETS, (), self.offsets, ())
        return Entries(_BY_IDS, (), None, (self.ids,), True, self.number, self.groups)


def call_of(request: Request, out: Any) -> Call:
    """Refuses the options that only dense arrays take."""
    if out is not None:
        raise ValueError("out was given with a sparse or nested array; leave it out")
    return Call(*sparse.call_of(request))


def with_groups(
    entries: Entries, prepared: Entries | None, equal: Callable[[Any, Any], bool]
) -> Entries:
    """`entries` with the groups of `prepared`, which must be the same pattern."""
    if prepared is None:
        return entries
    if entries[:2] != prepared[:2] or len(entries.arrays) != len(prepared.arrays):
        given, wanted = (f"{each.layout.name} {tuple(each.shape)}" for each in (entries, prepared))
        raise ValueError(f"x is {given}; it must have the prepared pattern, {wanted}")
    if not all(map(equal, entries.arrays, prepared.arrays)):
        raise ValueError("x stores other positions than the prepared pattern; they must agree")
    return entries._replace(groups=prepared.groups, grouped_dim=prepared.grouped_dim)
