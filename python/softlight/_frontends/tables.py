"""The families' tables (src/core/family.hpp), as plain constants that Dynamo can read."""

from typing import Any, NamedTuple

from softlight import _core


class Field(NamedTuple):
    """One array of a family. All but `keyword` are the names of C++ enumerators."""

    role: str
    holds: str
    extent: str
    gradient: str
    keyword: str  # the caller's name for it


class Family:
    def __init__(
        self,
        name: str,
        operator: str,
        arrays: dict[str, tuple[str, ...]],
        options: dict[str, tuple[str, Any]],
    ) -> None:
        self.name, self.operator = name, operator
        fields = {name: Field(*field) for name, field in arrays.items()}
        self.first = next(iter(fields))
        self.inputs = tuple(name for name, field in fields.items() if field.role == "input")
        # A gradient is shaped like its array, so the two share a field.
        self.arrays = fields | {gradient_of(name): field for name, field in fields.items()}
        self.kinds = {name: kind for name, (kind, _) in options.items()}
        self.defaults = {name: default for name, (_, default) in options.items()}


def gradient_of(name: str) -> str:
    return "grad_" + name


FAMILIES = {table[0]: Family(*table) for table in _core.tables()}
