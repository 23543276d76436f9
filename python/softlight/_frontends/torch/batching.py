"""Helps the operators' rules for vmap, which make one call with the batch as a new first axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from softlight._frontends.torch.scores import Scores


class Batch(NamedTuple):
    """Each method takes an argument, which may be None, and the axis that holds its batch, if any.

    The result always has the whole batch, so that each example gets a gradient of its own.
    """

    size: int
    # Of one example's x.
    rank: int

    def whole(self, tensor: Any, axis: int | None) -> Any:
        if tensor is None:
            return None
        return tensor.expand(self.size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)

    def broadcast(self, tensor: Any, axis: int | None) -> Any:
        if tensor is None:
            return None
        batched = self.whole(tensor, axis)
        return batched[(slice(None), *(None,) * (self.rank + 1 - batched.ndim))]

    def per_row(self, tensor: Any, axis: int | None) -> Any:
        batched = self.whole(tensor, axis)
        return self.broadcast(batched, 0) if tensor is not None and batched.ndim == 1 else batched

    def scores(self, scores: Scores, axes: Sequence[Any]) -> Scores:
        return scores._replace(
            bias=self.broadcast(scores.bias, axes[0]),
            second_bias=self.broadcast(scores.second_bias, axes[1]),
            row_temperature=self.per_row(scores.row_temperature, axes[2]),
            row_sink=self.per_row(scores.row_sink, axes[3]),
            mask=self.broadcast(scores.mask, axes[4]),
            lengths=self.per_row(scores.lengths, axes[5]),
        )


def one_by_one(op: Any, info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
    """The rule that makes a call for each example."""

    def example(value: Any, axis: Any, at: int) -> Any:
        if not isinstance(axis, int):
            return value
        # An empty batch still needs one call, for the shapes of its results.
        return value.select(axis, at) if info.batch_size else value.sum(axis, dtype=value.dtype)

    def stacked(results: Sequence[Tensor]) -> Tensor:
        return torch.stack(tuple(results))[: info.batch_size]

    calls = [
        op(*(example(value, axis, at) for value, axis in zip(arguments, axes, strict=True)))
        for at in range(max(info.batch_size, 1))
    ]
    if isinstance(calls[0], Tensor):
        return stacked(calls), 0
    return tuple(map(stacked, zip(*calls, strict=True))), (0,) * len(calls[0])
