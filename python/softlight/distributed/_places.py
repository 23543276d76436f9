"""Where a call's rows lie, for a caller that holds one shard of them as a plain tensor."""

from typing import Any

import torch
import torch.distributed as dist

from softlight.distributed._shards import Shard


class Place:
    """Turns a call's arguments into this rank's, and its results into the caller's.

    For a plain tensor nothing changes. `_dtensor.OnMesh` overrides the methods for a DTensor.
    """

    # The groups over which the rows themselves, and not their elements, are spread.
    row_groups: tuple[Any, ...] = ()

    def __init__(self, x: torch.Tensor, axis: int, shard: Shard) -> None:
        self.x, self.axis, self.shard = x, axis, shard

    def local(self, given: dict[str, Any]) -> dict[str, Any]:
        """This rank's part of a call's arguments other than `x`."""
        return given

    def announce_overwrite(self) -> None:
        """Called if the backward pass will write over `x`."""

    def elements(self, local: torch.Tensor) -> Any:
        """A result shaped like `x`."""
        return local

    def per_row(self, local: torch.Tensor) -> Any:
        """A result with the class axis removed, or of another size."""
        return local

    def everywhere(self, local: torch.Tensor) -> Any:
        """A result that is the same on all ranks."""
        return local


def own_shard(size: int, group: Any, start: Any, total: Any) -> Shard:
    rank = dist.get_rank(group)
    if rank < 0:
        raise ValueError("group does not include this process; only its members may call")
    if start is None and total is None:
        return Shard(rank * size, dist.get_world_size(group) * size, size, (group,))
    for name, value in (("start", start), ("total", total)):
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise TypeError(
                f"{name} is {value!r}; give two integers as start and total, or neither"
            )
    return Shard(int(start), int(total), size, (group,))
