"""Segment softmax in PyTorch's own operations, and the count of segments that a GPU likes."""

import math

import torch
from torch import Tensor

from softlight._frontends.call import Call
from softlight._frontends.torch.rules.rules import Rules


class SegmentRules(Rules):
    def forward(self, call: Call) -> dict[str, Tensor]:
        segments, values = _Segments(call), call.arrays["values"]
        z = torch.zeros_like(values)
        if segments.slope != 0:
            z = values.to(segments.real) * segments.slope
        top = segments.reduce(z.detach(), "amax")
        empty = top == -math.inf
        shifted = (z - top).masked_fill(empty, 0)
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
        wide = like.dtype is torch.float64 or call.option("dtype") == "f64"
        self.real = torch.float64 if wide else torch.float32
        if (offsets := call.arrays.get("offsets")) is not None:
            places = torch.arange(like.shape[self._dim], device=like.device)
            self._names = offsets[torch.searchsorted(offsets, places, right=True) - 1].long()
        else:
            self._names = _first_places(call.arrays["index"])

    def reduce(self, terms: Tensor, how: str = "sum") -> Tensor:
        """For each entry, the reduction of its segment."""
        last = terms.movedim(self._dim, -1)
        names = self._names.expand_as(last)
        results = torch.zeros_like(last)
        if how == "sum":
            results = results.scatter_add(-1, names, last)
        else:
            results = results.scatter_reduce(-1, names, last, how, include_self=False)
        return results.gather(-1, names).movedim(-1, self._dim)
