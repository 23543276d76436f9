"""Rows that are sharded over processes, and the collectives that join them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist


def gather_over(groups: Sequence[Any], message: torch.Tensor) -> torch.Tensor:
    """The flat `message` of every rank as a row, in rank order; `groups` nest, outermost first."""
    size = message.numel()
    for group in reversed(groups):
        gathered = message.new_empty(dist.get_world_size(group) * message.numel())
        dist.all_gather_into_tensor(gathered, message, group)
        message = gathered
    return message.view(-1, size)


class Shard(NamedTuple):
    """This rank holds `size` positions, from `start` on, of rows whose length is `total`."""

    start: int
    total: int
    size: int
    groups: tuple[Any, ...]

    def gather(self, partial: torch.Tensor) -> torch.Tensor:
        """The partial results of all ranks.

        Each rank appends a checksum of its range. The checksums add up to a known value only if the
        shards tile the row, which no rank could tell alone.
        """
        own = self._mark(self.start + self.size) - self._mark(self.start)
        gathered = gather_over(self.groups, torch.constant_pad_nd(partial, (0, 1), own))
        tiled = gathered[:, -1].sum() == self._mark(self.total) - self._mark(0)
        if partial.is_cpu and not tiled:
            raise ValueError(
                f"this rank's shard has {self.size} of {self.total} positions, from {self.start}; "
                "the shards must cover the row exactly once, so uneven ones need start and total"
            )
        return torch.where(tiled, gathered[:, :-1], torch.nan).contiguous()

    def add_up(self, tensor: torch.Tensor) -> None:
        """Sums `tensor` over the ranks, in place."""
        for group in self.groups:
            dist.all_reduce(tensor, group=group)

    def largest_even_size(self) -> int:
        """The largest shard of an even split. Unlike `size`, it is the same on every rank."""
        return -(-self.total // math.prod(map(dist.get_world_size, self.groups)))

    def _mark(self, position: int) -> int:
        """A hash of 32 bits, so that sums of them are exact in f64."""
        return pow(7, position + 3 * self.total, 2**32 - 5)
