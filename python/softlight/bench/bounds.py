"""Exact results in f64 with softlight's error bounds around them, for rows along the last axis."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_SAMPLE_ELEMENTS = 1 << 20
_SAMPLE_ROWS = (4, 1024)
# Peers promise no bound. This one, relative to the largest result, shows that they did the job.
_PEER_TOLERANCE = 2.0**-5


class Expected(NamedTuple):
    exact: Tensor
    units: Tensor  # the error allowed before the result is rounded, in the arithmetic's eps

    def fault(self, actual: Tensor, dtype: torch.dtype, *, strict: bool) -> str | None:
        return excess(self.error(actual, dtype, strict=strict))

    def error(self, actual: Tensor, dtype: torch.dtype, *, strict: bool) -> float:
        """The worst, over its bound: if `strict`, softlight's for a result of type `dtype`."""
        if strict:
            bound = self._bound(dtype)
        else:
            bound = _PEER_TOLERANCE * self.exact.nan_to_num(neginf=0).abs().max()
        error = torch.where(actual == self.exact, 0, (actual - self.exact).abs() / bound)
        return float(error.max().nan_to_num(math.inf, math.inf))

    def first(self, count: int) -> "Expected":
        """Of each row."""
        return Expected(self.exact[..., :count], self.units[..., :count])

    def _bound(self, dtype: torch.dtype) -> Tensor:
        arithmetic = torch.finfo(torch.promote_types(dtype, torch.float32))
        bound = self.units * arithmetic.eps + arithmetic.tiny
        return bound + _half_ulp(self.exact.abs() + bound, dtype) if dtype.itemsize == 2 else bound


def excess(error: float) -> str | None:
    return None if error <= 1 else f"its error is {error:.3g} times the bound"


def plain_fault(result: Tensor, shape: Sequence[int]) -> str | None:
    """What shows without a reference, and so is checked on every row."""
    if result.shape != shape:
        return f"its shape is {tuple(result.shape)}, not {tuple(shape)}"
    return "an element is NaN or was never written" if result.max().isnan() else None


def sample_rows(batch: Sequence[int], elements: int, device: torch.device) -> tuple[Tensor, ...]:
    """Indices into `batch`, the first and last among them. Each stands for so many `elements`."""
    if not batch:
        return ()
    rows = math.prod(batch)
    count = int(np.clip(_SAMPLE_ELEMENTS // elements, *_SAMPLE_ROWS))
    drawn = np.random.default_rng(elements).choice(rows, min(count, rows), replace=False)
    indices = np.stack(np.unravel_index(np.union1d(drawn, [0, rows - 1]), batch))
    return torch.from_numpy(indices).to(device).unbind()


def softmax(scores: Tensor, score_units: Tensor | None = None) -> Expected:
    """`score_units` is the error allowed in working out each score."""
    gap = _gap(scores)
    weights = (-gap).exp()
    exact = weights / _total(weights)
    relative = _base(scores) + 2 * gap.nan_to_num(posinf=0)
    return Expected(exact, exact * (relative + _from_scores(exact, score_units)))


def log_softmax(scores: Tensor, score_units: Tensor | None = None) -> Expected:
    gap = _gap(scores)
    top = scores.argmax(-1, keepdim=True)
    others = gap.scatter(-1, top, math.inf)
    exact = -gap - _total((-others).exp()).log1p()
    lead = torch.zeros_like(scores).scatter(-1, top, others.amin(-1, keepdim=True))
    units = exact.nan_to_num(neginf=0).abs() * (_base(scores) + 2 * lead.nan_to_num(posinf=0))
    return Expected(exact, units + _from_scores(exact.exp(), score_units))


def entropy(scores: Tensor) -> Expected:
    probabilities, logarithms = softmax(scores), log_softmax(scores)
    terms = -probabilities.exact * logarithms.exact
    units = 16 * terms - probabilities.units * logarithms.exact
    return Expected(_total(terms), _total(units))


def gradient(
    grad: Tensor, y: Tensor, score_units: Tensor | None = None, *, log: bool = False
) -> Expected:
    if log:
        own, shared, weight = grad, grad, y.exp()
    else:
        own = shared = grad * y
        weight = y
    terms = own.abs() + weight * _total(shared.abs())
    # Each term is allowed the gap of its lowest score; an element's own gap is at most that.
    gap = _gap(y if log else y.clamp(min=torch.finfo(y.dtype).tiny).log())
    relative = _base(y) + 16 + 2 * gap.nan_to_num(posinf=0) + _from_scores(weight, score_units)
    return Expected(own - weight * _total(shared), terms * relative)


def _base(rows: Tensor) -> float:
    return 16 + 2 * math.log(rows.shape[-1])


def _from_scores(weights: Tensor, score_units: Tensor | None) -> Tensor | float:
    return 0.0 if score_units is None else score_units + _total(weights * score_units)


def _gap(scores: Tensor) -> Tensor:
    return scores.amax(-1, keepdim=True) - scores


def _total(terms: Tensor) -> Tensor:
    return terms.sum(-1, keepdim=True)


def _half_ulp(size: Tensor, dtype: torch.dtype) -> Tensor:
    limits = torch.finfo(dtype)
    return size.clamp(min=limits.tiny).log2().floor().exp2() * (limits.eps / 2)
