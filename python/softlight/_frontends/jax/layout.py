"""A call without its values, and how each axis of its arrays follows the rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from softlight._frontends.call import Call
from softlight._frontends.tables import Family


class Operand(NamedTuple):
    """An input or an output."""

    name: str
    shape: tuple[int, ...]
    dtype: Any
    # For each of its axes, the axis of the layout that it runs along, if any.
    axes: tuple[int | None, ...]

    def batched(self, size: int, is_mapped: bool) -> "Operand":
        axes = (None if axis is None else axis + 1 for axis in self.axes)
        shape = (size if is_mapped else 1, *self.shape)
        return self._replace(shape=shape, axes=(0 if is_mapped else None, *axes))


@dataclass(frozen=True, repr=False)
class Layout:
    family: Family
    options: tuple[tuple[str, Any], ...]
    backward: bool
    wanted: tuple[str, ...]
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    # The types of the arrays that the call does not read, by name.
    stand_ins: tuple[tuple[str, Any], ...]
    # The size of each enclosing vmap, and then the shape of the call's source.
    shape: tuple[int, ...]
    # The axes of `shape` that a device must have whole.
    whole: frozenset[int]
    # Under a vmap, the layout of one example.
    example: "Layout | None" = None

    @property
    def depth(self) -> int:
        """The number of enclosing vmaps. Each has put an axis in front of every operand."""
        return 0 if self.example is None else self.example.depth + 1

    def __repr__(self) -> str:
        direction = "backward" if self.backward else "forward"
        names = [each.name for each in self.inputs]
        return f"{self.family.name} {direction} {names} {dict(self.options)} {self.wanted}"

    def call(self, arrays: Sequence[Any]) -> Call:
        named = {each.name: array for each, array in zip(self.inputs, arrays, strict=True)}
        return Call(self.family, dict(self.options), named, self.backward, self.wanted)

    def batched(self, size: int, mapped: Sequence[bool]) -> "Layout":
        pairs = zip(self.inputs, mapped, strict=True)
        return replace(
            self,
            inputs=tuple(each.batched(size, is_mapped) for each, is_mapped in pairs),
            outputs=tuple(each.batched(size, True) for each in self.outputs),
            shape=(size, *self.shape),
            whole=frozenset(axis + 1 for axis in self.whole),
            example=self,
        )


class Rows(NamedTuple):
    """The rows of a call's source."""

    family: Family
    shape: tuple[int, ...]
    row_axes: tuple[int, ...]

    def others(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.row_axes]

    def records(self, size: int) -> tuple[int, ...]:
        """The shape in which flat records of that size can be sharded as the rows are."""
        rows = [self.shape[axis] for axis in self.others()]
        return (*rows, size // max(math.prod(rows), 1))

    def operand(self, name: str, shape: tuple[int, ...], dtype: Any) -> Operand:
        pairs = zip(self._candidates(name, len(shape), dtype), shape, strict=True)
        axes = (axis if axis is not None and self.shape[axis] == n else None for axis, n in pairs)
        return Operand(name, shape, dtype, tuple(axes))

    def _candidates(self, name: str, rank: int, dtype: Any) -> Sequence[int | None]:
        field, everyone, others = self.family.arrays[name], range(len(self.shape)), self.others()
        nothing = [None] * rank
        if field.extent == "shared" or (field.holds == "seed" and dtype != np.bool_):
            return nothing
        if field.extent == "records" or field.holds == "seeds":
            return [*others, None] if rank == len(others) + 1 else nothing
        if field.extent == "broadcast" and rank <= len(everyone):
            return everyone[len(everyone) - rank :]
        if rank == len(everyone):
            return everyone
        return others if rank == len(others) else nothing
