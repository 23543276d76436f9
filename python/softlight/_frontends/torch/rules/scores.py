"""The softmax of a call's scores in PyTorch's own operations, for its derivatives only.

What must have no effect is replaced before any arithmetic: a zero derivative times NaN is NaN.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from softlight._frontends.call import Call

_FLOATS = ("bias", "second_bias", "row_temperature", "row_sink")


class Rows:
    """The rows of `source`, which is x or a saved y, under the score options of `call`."""

    def __init__(self, call: Call, source: Tensor) -> None:
        self._call, self._source = call, source
        self.dims = row_axes(call.option("dim"), source.ndim)
        arrays = [source, *(call.arrays[name] for name in _FLOATS if name in call.arrays)]
        wide = any(array.dtype is torch.float64 for array in arrays)
        self.real = torch.float64 if wide else torch.float32
        # True for the included elements. It broadcasts to the source.
        self.included = self._inclusion()

        scale = call.option("scale") * (-1 if call.option("operation") == "softmin" else 1)
        score = torch.where(self.included, source, 0).to(self.real) * scale
        # The derivative of a capped score by x.
        self._slope: Any = scale
        if (softcap := call.option("softcap")) is not None:
            capped = torch.tanh(score / softcap)
            score, self._slope = capped * softcap, (1 - capped * capped) * scale
        for name in ("bias", "second_bias"):
            if name in call.arrays:
                score = score + torch.where(self.included, call.arrays[name], 0).to(self.real)

        # Every derivative of a greedy row is 0.
        temperature = self._per_row("temperature")
        greedy = temperature == 0
        # The derivative of z by a bias.
        self._coldness = torch.where(greedy, 0, 1 / torch.where(greedy, 1, temperature))
        sink = self._per_row("sink")
        self._sink = None if sink is None else torch.where(greedy, sink.detach(), sink)
        lowest = score == -math.inf
        z = torch.where(
            lowest,
            score * torch.where(greedy, 1, self._coldness.detach()),
            torch.where(lowest, 0, score) * self._coldness,
        )
        self._z = torch.where(self.included, z, -math.inf)

    def normalised(self, log: bool) -> tuple[Tensor, Tensor]:
        """The result for each element, and the lse with the axes of a row kept."""
        shift, total, empty = self._normaliser()
        if log:
            counts = self.included & self._has_weight(self._z)
            y = torch.where(counts, self._z - shift - total.log(), 0)
        else:
            y = torch.where(self.included, (self._z - shift).exp() / total, 0)
        return y, torch.where(empty, -math.inf, shift + total.log())

    def gradients(self, grad: Any, grad_lse: Any, log: bool) -> dict[str, Tensor]:
        """Those of the source and the arrays of floats. Either upstream gradient may be None."""
        shift, total, _ = self._normaliser()
        y = (self._z - shift).exp() / total
        share = None if self._sink is None else (self._sink - shift).exp() / total
        found, by_bias = self._gradients(y, self._has_weight(self._z), share, grad, grad_lse, log)
        by_temperature = self._sum(-by_bias * torch.where(self._z == -math.inf, 0, self._z))
        return found | self._summed("row_temperature", by_temperature, self.dims)

    def gradients_from_y(self, grad: Any, grad_lse: Any, log: bool) -> dict[str, Tensor]:
        y = torch.where(self.included, self._source, -math.inf if log else 0).to(self.real)
        live = self._has_weight(y) if log else self._sum(y != 0) > 0
        y, share = y.exp() if log else y, self._call.arrays.get("sink_probability")
        if share is not None:
            # It is 1 - sum(y) with more digits: the value is the saved one, the derivative y's.
            mass = self._sum(y)
            share = self._aligned(share.detach()) - (mass - mass.detach())
        return self._gradients(y, live, share, grad, grad_lse, log)[0]

    def _gradients(
        self, y: Tensor, live: Tensor, sink_share: Any, grad: Any, grad_lse: Any, log: bool
    ) -> tuple[dict[str, Tensor], Tensor]:
        included = self.included & live if self._call.option("empty") == "zero" else self.included
        # The gradient of a score is its own term, plus y times a weight that its row shares.
        own = weight = y.new_zeros(())
        if grad is not None:
            own = torch.where(included, grad, 0).to(y.dtype)
            own = own if log else own * y
            weight = -self._sum(own)
        if grad_lse is not None:
            weight = weight + self._aligned(grad_lse)
        by_bias = torch.where(included, own + y * weight, 0) * self._coldness
        found = {"grad_" + self._call.family.first: by_bias * self._slope}
        found |= self._summed("bias", by_bias) | self._summed("second_bias", by_bias)
        if sink_share is not None:
            by_sink = torch.where(self._coldness == 0, 0, weight * sink_share)
            found |= self._summed("row_sink", by_sink, self.dims)
        return found, by_bias

    def _inclusion(self) -> Tensor:
        call, x = self._call, self._source
        included: Tensor = call.arrays.get("mask", x.new_ones((), dtype=torch.bool))
        if "lengths" in call.arrays:
            positions = self._positions(self.dims[0]) if self.dims else 0
            included = included & (self._aligned(call.arrays["lengths"]) > positions)
        window, diagonal = call.option("window"), call.option("diagonal")
        if call.option("causal") or window is not None:
            diagonal = x.shape[-1] - x.shape[-2] if diagonal is None else diagonal
            ahead = self._positions(x.ndim - 1) - self._positions(x.ndim - 2)
            if call.option("causal"):
                included = included & (ahead <= diagonal)
            if window is not None:
                lower, upper = _in_int64(diagonal - window[0]), _in_int64(diagonal + window[1])
                included = included & (ahead >= lower) & (ahead <= upper)
        return included

    def _normaliser(self) -> tuple[Tensor, Tensor, Tensor]:
        """A constant to take off the scores, the sum of their exponentials, and the empty rows."""
        z, sink = self._z, self._sink
        shift = z.detach().logsumexp(self.dims, keepdim=True) if self.dims else z.detach()
        if sink is not None:
            shift = torch.maximum(shift, sink.detach())
        empty = shift == -math.inf
        shift = torch.where(empty, 0, shift)
        total = self._sum((z - shift).exp())
        if sink is not None:
            total = total + (sink - shift).exp()
        fill = 1 if self._call.option("empty") == "zero" else math.nan
        return shift, torch.where(empty, fill, total), empty

    def _per_row(self, name: str) -> Any:
        array, number = self._call.arrays.get("row_" + name), self._call.option(name)
        if array is not None:
            return self._aligned(array).to(self.real)
        return None if number is None else self._source.new_full((), number, dtype=self.real)

    def _aligned(self, per_row: Tensor, dims: Sequence[int] | None = None) -> Tensor:
        """A per-row array in the form that broadcasts to the source."""
        if per_row.ndim not in (0, self._source.ndim):
            for axis in self.dims if dims is None else dims:
                per_row = per_row.unsqueeze(axis)
        return per_row

    def _has_weight(self, z: Tensor) -> Tensor:
        return self._sum(z != -math.inf) > 0

    def _sum(self, values: Tensor) -> Tensor:
        return values.sum(self.dims, keepdim=True) if self.dims else values  # none would mean all

    def _summed(self, name: str, terms: Tensor, dims: Sequence[int] = ()) -> dict[str, Tensor]:
        like = self._call.arrays.get(name)
        if like is None:
            return {}
        return {
            "grad_" + name: terms.sum_to_size(self._aligned(like, dims).shape).reshape(like.shape)
        }

    def _positions(self, axis: int) -> Tensor:
        x = self._source
        return along(torch.arange(x.shape[axis], device=x.device), axis, x.ndim)


def row_axes(dim: int | Sequence[int] | None, rank: int) -> list[int]:
    """Counted from the front, in order. A 0-d array has none."""
    if dim is None or rank == 0:
        return list(range(rank))
    return sorted(axis % rank for axis in (dim if isinstance(dim, Sequence) else [dim]))


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """One value for each position along `axis`, in the form that broadcasts to the whole."""
    return values[(..., *(None,) * (rank - 1 - axis))]


def _in_int64(bound: int) -> int:
    return max(min(bound, 2**63 - 1), -(2**63)) if isinstance(bound, int) else bound
