"""`axis`, which every call takes in place of `dim`. Dynamo can trace this."""

from typing import Any


def dim_or_axis(dim: Any, axis: Any, default: int | None) -> Any:
    """`axis` is Ellipsis when the caller did not give it, and `default` is that of `dim`."""
    if axis is ...:
        return dim
    if dim != default:
        raise TypeError("got both dim and axis; they mean the same, so give one")
    return axis
