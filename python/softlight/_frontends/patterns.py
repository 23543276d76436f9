"""What the extension needs of a sparse array besides its values, for any library."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from softlight._core import Framework, sparse
from softlight._core.sparse import Layout
from softlight._frontends.signature import Signature

_TAKEN = ("dim", "scale", "temperature", "dtype")


class SparseOptions(NamedTuple):
    dim: int
    log: bool
    scale: float = 1.0
    temperature: float = 1.0
    empty_is_nan: bool = False


class Entries(NamedTuple):
    """Where a call's values lie, as `Pattern` in C++. Pickles hold these fields in this order."""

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


def sparse_options(
    signature: Signature, given: dict[str, Any], options: dict[str, Any]
) -> SparseOptions:
    """Extracts the options that a sparse call takes, and refuses others. Dynamo can trace this."""
    defaults, operation = signature.family.defaults, options["operation"]
    if operation == "logsumexp":
        raise TypeError("x has a sparse or nested layout; logsumexp needs a dense array")
    for keyword, value in given.items():
        if keyword in ("grad", "y", "x", "dim") or value is None:
            continue
        if keyword == "out":
            raise ValueError("out was given with a sparse or nested array; leave it out")
        if keyword == "temperature" and hasattr(value, "__len__"):
            _refuse("a temperature array")
        option = signature.options.get(keyword, "")
        if option not in _TAKEN and (
            keyword in signature.arrays
            or (option in options and options[option] != defaults[option])
        ):
            _refuse(keyword)
    dim = options.get("dim", (-1,))
    if dim is None or len(dim) != 1:
        raise ValueError(f"dim is {dim}; for a sparse or nested array it must be one axis")
    scale = options.get("scale", 1.0) * (-1 if operation == "softmin" else 1)
    return SparseOptions(dim[0], operation == "log_softmax", scale, options.get("temperature", 1.0))


def _refuse(name: str) -> None:
    raise ValueError(
        f"{name} was given with a sparse or nested array, which takes only scale, a scalar "
        "temperature and dtype"
    )


def saved_name(given: dict[str, Any]) -> str:
    """The name of the array that a backward call was given: "y" or "x"."""
    has_y, has_x = given.get("y") is not None, given.get("x") is not None
    if has_y == has_x:
        which = "y and x" if has_y else "neither y nor x"
        raise ValueError(f"got {which}; give either the forward call's output or its input")
    return "y" if has_y else "x"


def group_index(framework: Framework, index: Any, num_segments: Any) -> Any:
    """The groups of a prepared index, or None if it needs none."""
    entries = Entries(Layout.segment_ids, (), None, (index,), True, num_segments)
    return sparse.group(framework, entries, 0)


def grouped(framework: Framework, entries: Entries, dim: int) -> Entries:
    return entries._replace(groups=sparse.group(framework, entries, dim), grouped_dim=dim)


def with_groups(
    entries: Entries, prepared: Entries | None, equal: Callable[[Any, Any], bool]
) -> Entries:
    """`entries` with the groups of `prepared`, which must be the same pattern."""
    if prepared is None:
        return entries
    given, wanted = ((each.layout, tuple(each.shape)) for each in (entries, prepared))
    if given != wanted or len(entries.arrays) != len(prepared.arrays):
        raise ValueError(
            f"x is {given[0].name} {given[1]}; "
            f"it must have the prepared pattern, {wanted[0].name} {wanted[1]}"
        )
    if not all(map(equal, entries.arrays, prepared.arrays)):
        raise ValueError("x stores other positions than the prepared pattern; they must agree")
    return entries._replace(groups=prepared.groups, grouped_dim=prepared.grouped_dim)
