"""Segment softmax in PyTorch's own operations, and the count of segments that a GPU likes."""

import math

import torch
from torch import Tensor

from softlight._frontends.call import Call
from softlight._frontends.torch.rules.rules import Rules
from softlight._frontends.torch.rules.scores import exact, real_of, run_numbers, times


class SegmentRules(Rules):
    def forward(self, call: Call) -> dict[str, Tensor]:
        segments, values = _Segments(call), call.arrays["values"]
        z = times(values.to(segments.real), call.option("scale"))
        top = segments.reduce(z.detach(), "amax")
        empty = top == -math.inf
        shifted = (z - top).masked_fill(empty, 0)
        if temperature := call.option("temperature"):
            shifted = shifted / exact(temperature, shifted)
        else:
            shifted = torch.where(shifted < 0, -math.inf, shifted.detach())
        logs = (shifted - segments.reduce(shifted.exp()).log()).masked_fill(empty, -math.inf)
        return {"y": logs if call.option("log") else logs.exp()}

    def backward(self, call: Call) -> dict[str, Tensor]:
        segments = _Segments(call)
        grad, y = (call.arrays[name].to(segments.real) for name in ("grad_y", "y"))
        if call.option("log"):
            empty = segments.reduce(y.detach(), "amax") == -math.inf
            dz = (grad - y.exp() * segments.reduce(grad)).masked_fill(empty, 0)
        else:
            dz = y * (grad - segments.reduce(grad * y))
        return {"grad_values": dz * segments.slope}

    def needs_host(self, call: Call) -> bool:
        index = call.arrays.get("index")
        known = "num_segments" in call.options or "groups" in call.arrays
        return index is not None and index.is_cuda and not known

    def on_host(self, call: Call) -> Call:
        index = call.arrays["index"]
        if index.ndim != 1 or len(index) == 0:
            return call
        with torch.cuda.device(index.device):
            index, count = counted(index, may_wait=not torch.cuda.is_current_stream_capturing())
        return call.with_arrays(index=index).with_options(num_segments=count)


def counted(index: Tensor, may_wait: bool) -> tuple[Tensor, int]:
    """With so few segments that a GPU takes its tables, whose bits do not depend on the names of
    the segments. So a captured call, which cannot wait for a count, agrees with an eager one.
    """
    if may_wait and (largest := int(index.max())) < 2 * len(index):
        return index, max(largest, 0) + 1
    return _first_places(index).masked_fill_(index < 0, -1), len(index)


def _first_places(index: Tensor) -> Tensor:
    """Names each segment by its first place in sorted order, so the entries bound the names."""
    return torch.searchsorted(index.sort().values, index.contiguous())


class _Segments:
    def __init__(self, call: Call) -> None:
        like, temperature, self._dim = call.source(), call.option("temperature"), call.option("dim")
        self.slope = call.option("scale") / temperature if temperature != 0 else 0.0
        self.real, count = real_of(call), like.shape[self._dim]
        # Each entry gets a name for its segment that is under `count`.
        if (offsets := call.arrays.get("offsets")) is not None:
            starts = offsets.new_zeros(count + 1).scatter(0, offsets.long(), 1)
            self._names = starts[:-1].long().cumsum(0) - 1
        else:
            ordered, order = call.arrays["index"].sort()
            self._names = torch.zeros_like(order).scatter(0, order, run_numbers(ordered, 0))

    def reduce(self, terms: Tensor, how: str = "sum") -> Tensor:
        """For each entry, the reduction of its segment."""
        last = terms.movedim(self._dim, -1)
        names = self._names.expand_as(last)
        if how == "sum":
            results = torch.zeros_like(last).scatter_add(-1, names, last)
        else:
            results = torch.full_like(last, -math.inf).scatter_reduce(-1, names, last, how)
        return results.gather(-1, names).movedim(-1, self._dim)
