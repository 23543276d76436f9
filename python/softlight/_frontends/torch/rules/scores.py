"""The softmax of a call's scores in PyTorch's own operations.

What must have no effect is replaced before any arithmetic: a zero derivative times NaN is NaN.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from softlight._frontends.call import Call

_TAKE_GREEDY_ROWS = ("softmax", "softmin", "log_probs")
_F32 = torch.finfo(torch.float32)


class Rows:
    """The rows of `source`, which is x or a saved y, under the score options of `call`."""

    def __init__(self, call: Call, source: Tensor) -> None:
        self._call, self._source = call, source
        self.dims = row_axes(call.option("dim"), source.ndim)
        self.real = real_of(call)
        self._included = self._inclusion()
        score, gain = self._scores()

        greedy = (temperature := self.per_row("temperature")) == 0
        temperature = torch.where(greedy, 1, temperature)
        score = self._only_included(score, -math.inf)
        if "row_temperature" in call.arrays:
            is_bad = self.has_bad_temperature()
            score = torch.where(self.included & is_bad, math.nan, score)
            temperature = torch.where(is_bad, 1, temperature)
        # The derivative of z by a bias. Every derivative of a greedy row is 0.
        self._coldness = torch.where(greedy, 0, 1 / temperature)

        # z is in two parts, `_depth + _offset`, so that a low temperature overflows nothing.
        top = self._largest(score.detach())
        finite_top = torch.where(top.isinf(), 0, top)
        depth = score - finite_top
        depth, offset = times(depth, gain), times(finite_top, gain)
        if "row_temperature" in call.arrays:
            # The z of -inf has no derivative by the temperature, so its depth undoes the offset's.
            lowest, drift = depth == -math.inf, self._coldness - self._coldness.detach()
            sunk = depth / temperature.detach() - times(drift, gain) * finite_top
            depth = torch.where(lowest, sunk, torch.where(lowest, 0, depth) / temperature)
            offset = offset / temperature
        elif not _is(call.option("temperature"), 1):
            depth, offset = depth / temperature, offset / temperature
        if "row_temperature" in call.arrays or call.option("temperature") == 0:
            limit = torch.where(depth < 0, -math.inf, depth.detach())
            depth = torch.where(greedy, limit, depth)
            limit = torch.where(finite_top == 0, 0, finite_top * math.inf)
            offset = torch.where(greedy, limit, offset)
        self._depth, self._offset = depth, torch.where(top == -math.inf, top, offset)
        sink = self.per_row("sink")
        self._sink = None if sink is None else torch.where(greedy, sink.detach(), sink)

    @property
    def included(self) -> Tensor:
        """True for the included elements. It broadcasts to the source."""
        everything = self._included is None
        return self._source.new_ones((), dtype=torch.bool) if everything else self._included

    def normalised(self, log: bool) -> tuple[Tensor, Tensor]:
        """The result for each element, and the lse with the axes of a row kept."""
        depth, total, lse, _ = self._normaliser
        absent: Any = -math.inf if log else 0
        if self._call.option("empty") == "nan":
            absent = torch.where(total.isnan() & (lse == -math.inf), total.detach(), absent)
        if log:
            counts = self.included & (self._has_weight(self._depth) | total.isnan())
            return torch.where(counts, depth - total.log(), absent), lse
        return self._only_included(depth.exp() / total, absent), lse

    def gives_nan(self) -> Tensor:
        """For each row."""
        return self._normaliser[1].isnan()

    def sink_probability(self) -> Tensor:
        _, total, lse, sink = self._normaliser
        return torch.where(lse == -math.inf, 0, sink.exp() / total)

    def has_bad_temperature(self) -> Tensor:
        """The rows whose temperature would be refused as a number. Their scores are NaN."""
        temperature: Tensor = self.per_row("temperature")
        takes_zero = self._call.option("operation") in _TAKE_GREEDY_ROWS
        return ~((temperature >= 0 if takes_zero else temperature > 0) & (temperature < math.inf))

    def ranked_scores(self) -> Tensor:
        """Numbers in the order of z, with no rounding that the kernels lack."""
        x = self._source.to(self.real)
        sign = times(x.new_ones(()), self._call.option("scale")).sign()
        score = x * sign if self._is_bare else self._scores()[0]
        return self._only_included(score.detach(), -math.inf)

    def per_row(self, name: str, call: Call | None = None) -> Any:
        """An option that is a number or a per-row array, of this call or another on its rows."""
        call = self._call if call is None else call
        array, number = call.arrays.get("row_" + name), call.option(name)
        if array is not None:
            return self._aligned(array).to(self.real)
        return None if number is None else times(self._source.new_ones((), dtype=self.real), number)

    def gradients(self, grad: Any, grad_lse: Any, log: bool) -> dict[str, Tensor]:
        """Those of the source and the arrays of floats. Either upstream gradient may be None."""
        depth, total, _, sink = self._normaliser
        y, share = depth.exp() / total, None if sink is None else sink.exp() / total
        live = self._has_weight(self._depth)
        found, by_bias = self._gradients(y, live, share, grad, grad_lse, log)
        z = self._depth + self._offset
        by_temperature = self._sum(-by_bias * torch.where(z.isinf(), 0, z))
        return found | self._summed("row_temperature", by_temperature, self.dims)

    def gradients_from_y(self, grad: Any, grad_lse: Any, log: bool) -> dict[str, Tensor]:
        y = torch.where(self.included, self._source, -math.inf if log else 0).to(self.real)
        live = self._has_weight(y) if log else self._sum(y != 0) > 0
        y, share = y.exp() if log else y, self._call.arrays.get("sink_probability")
        if share is not None:
            # The sink's share is 1 - sum(y). Its saved value is more exact; y gives only its slope.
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

    def _inclusion(self) -> Any:
        """None if no option excludes anything."""
        call, x = self._call, self._source
        terms = [call.arrays["mask"]] if "mask" in call.arrays else []
        if "lengths" in call.arrays:
            positions = self._positions(self.dims[0]) if self.dims else 0
            terms.append(self._aligned(call.arrays["lengths"]) > positions)
        window, diagonal = call.option("window"), call.option("diagonal")
        if call.option("causal") or window is not None:
            diagonal = x.shape[-1] - x.shape[-2] if diagonal is None else diagonal
            ahead = self._positions(x.ndim - 1) - self._positions(x.ndim - 2)
            if call.option("causal"):
                terms.append(ahead <= diagonal)
            if window is not None:
                lower, upper = _in_int64(diagonal - window[0]), _in_int64(diagonal + window[1])
                terms += [ahead >= lower, ahead <= upper]
        return functools.reduce(torch.logical_and, terms) if terms else None

    def _only_included(self, values: Tensor, otherwise: Any) -> Tensor:
        return values if self._included is None else torch.where(self._included, values, otherwise)

    def _scores(self) -> tuple[Tensor, Any]:
        """The scores before the temperature, and a factor to apply once the maximum is off."""
        call, softcap = self._call, self._call.option("softcap")
        scale = call.option("scale") * (-1 if call.option("operation") == "softmin" else 1)
        biases = [call.arrays[name] for name in ("bias", "second_bias") if name in call.arrays]
        self._is_bare = softcap is None and not biases
        gain = max(abs(scale), 1) if self._is_bare and isinstance(scale, float) else 1
        x = self._source.to(self.real)
        score = times(x if softcap is None else self._only_included(x, 0), scale / gain)
        # The derivative of a capped score by x.
        self._slope: Any = scale
        if softcap is not None:
            softcap = exact(softcap, score)
            capped = torch.tanh(score / softcap)
            score, self._slope = capped * softcap, (1 - capped * capped) * scale
        for bias in biases:
            score = score + bias.to(self.real)
        return score, gain

    @functools.cached_property
    def _normaliser(self) -> tuple[Tensor, Tensor, Tensor, Any]:
        """The scores less the largest, the sum of their exponentials, the lse, and the sink less
        the largest. The sum is NaN in a row that gives NaN, and else at least 1.
        """
        depth, peak, sink = self._depth, self._offset, self._sink
        if sink is None:
            total = self._sum(depth.exp())
        else:
            leads, is_infinite = sink > peak, sink == math.inf
            # A NaN or a +inf among the scores must outlast a peak of -inf.
            depth = torch.where(
                depth == math.inf, depth, depth + torch.where(leads, peak - sink, 0)
            )
            below = torch.where(sink == -math.inf, -math.inf, sink - peak)
            peak, sink = torch.where(leads, sink, peak), torch.where(leads, 0, below)
            sink = torch.where(is_infinite, math.inf, sink)
            total = self._sum(depth.exp()) + sink.exp()
        empty, infinite = total == 0, total == math.inf
        lse = peak + torch.where(empty, 1, total).log()
        total = torch.where(empty, 1 if self._call.option("empty") == "zero" else math.nan, total)
        return depth, total * torch.where(infinite, math.nan, 1), lse, sink

    def _aligned(self, per_row: Tensor, dims: Sequence[int] | None = None) -> Tensor:
        """A per-row array in the form that broadcasts to the source."""
        if per_row.ndim not in (0, self._source.ndim):
            for axis in self.dims if dims is None else dims:
                per_row = per_row.unsqueeze(axis)
        return per_row

    def _has_weight(self, z: Tensor) -> Tensor:
        return self._sum((z != -math.inf).int()) > 0

    def _largest(self, values: Tensor) -> Tensor:
        if any(_is(values.shape[axis], 0) for axis in self.dims):  # which `amax` refuses
            return self._sum(values) - math.inf
        return values.amax(self.dims, keepdim=True) if self.dims else values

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


def real_of(call: Call) -> torch.dtype:
    """The type of the arithmetic: f64 if any array is, or if a number does not fit in f32."""
    names = ("scale", "softcap", "temperature", "sink")
    numbers = [each for name in names if isinstance(each := call.options.get(name), float)]
    extreme = any(0 < abs(each) < _F32.tiny or _F32.max < abs(each) < math.inf for each in numbers)
    wide = any(array.dtype is torch.float64 for array in call.arrays.values())
    return torch.float64 if wide or extreme or call.options.get("dtype") == "f64" else torch.float32


def exact(number: Any, like: Tensor) -> Any:
    """For arithmetic with `like`. The ONNX exporter rounds a float to f32, even beside f64, so this
    makes it of an integer and powers of two.
    """
    if like.dtype is not torch.float64 or not isinstance(number, float):
        return number
    if not math.isfinite(number) or number == 0:
        return number
    fraction, exponent = math.frexp(number)
    result = like.new_full((), int(fraction * 2**53), dtype=torch.int64).double() / 2.0**53
    while exponent:
        step = max(-100, min(exponent, 100))
        result, exponent = result * 2.0**step, exponent - step
    return result


def times(values: Tensor, number: Any) -> Tensor:
    return values if _is(number, 1) else values * exact(number, values)


def row_axes(dim: int | Sequence[int] | None, rank: int) -> list[int]:
    """Counted from the front, in order. A 0-d array has none."""
    if dim is None or rank == 0:
        return list(range(rank))
    return sorted(axis % rank for axis in (dim if isinstance(dim, Sequence) else [dim]))


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """One value for each position along `axis`, in the form that broadcasts to the whole."""
    return values[(..., *(None,) * (rank - 1 - axis))]


def has_bit(words: Tensor, places: Tensor) -> Tensor:
    """`>>` has no form in ONNX."""
    return torch.bitwise_right_shift(words.long(), places) & 1 == 1


def run_numbers(ordered: Tensor, axis: int) -> Tensor:
    """Along `axis`, how often the value has changed up to each position."""
    positions = torch.arange(ordered.shape[axis], device=ordered.device)
    return (ordered != ordered.index_select(axis, (positions - 1).clamp(min=0))).long().cumsum(axis)


def _is(number: Any, value: int) -> bool:
    """False for a symbol, which a comparison would tie the graph to."""
    return isinstance(number, (int, float)) and number == value


def _in_int64(bound: int) -> int:
    return max(min(bound, 2**63 - 1), -(2**63)) if isinstance(bound, int) else bound
