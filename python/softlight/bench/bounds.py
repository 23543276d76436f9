"""Exact results in f64 with softlight's error bounds around them.

Rows lie along the last axis. Given an `index`, they are its segments along the first axis instead.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_Index = Tensor | None
# Peers promise no error bound. This one, relative to the largest result, only catches wrong
# answers.
_PEER_TOLERANCE = 2.0**-5


class Expected(NamedTuple):
    exact: Tensor
    units: Tensor  # the error allowed before the result is rounded, in the arithmetic's eps

    def error(self, actual: Tensor, dtype: torch.dtype, *, strict: bool) -> float:
        """The worst error divided by its bound: softlight's if `strict`, and otherwise a peer's."""
        if strict:
            bound = self._bound(dtype)
        else:
            bound = _PEER_TOLERANCE * self.exact.nan_to_num(neginf=0).abs().max()
        error = torch.where(actual == self.exact, 0, (actual - self.exact).abs() / bound)
        return float(error.max().nan_to_num(math.inf, math.inf))

    def first(self, count: int) -> "Expected":
        """The first `count` elements of each row."""
        return Expected(self.exact[..., :count], self.units[..., :count])

    def _bound(self, dtype: torch.dtype) -> Tensor:
        arithmetic = torch.finfo(torch.promote_types(dtype, torch.float32))
        bound = self.units * arithmetic.eps + arithmetic.tiny
        return bound + _half_ulp(self.exact.abs() + bound, dtype) if dtype.itemsize == 2 else bound


def softmax(scores: Tensor, score_units: Tensor | None = None, index: _Index = None) -> Expected:
    """`score_units` is the error allowed in working out each score."""
    gap = _gap(scores, index)
    weights = (-gap).exp()
    exact = weights / _total(weights, index)
    relative = _base(scores, index) + 2 * gap.nan_to_num(posinf=0)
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
    grad: Tensor,
    y: Tensor,
    score_units: Tensor | None = None,
    *,
    log: bool = False,
    index: _Index = None,
) -> Expected:
    if log:
        own, shared, weight = grad, grad, y.exp()
    else:
        own = shared = grad * y
        weight = y
    terms = own.abs() + weight * _total(shared.abs(), index)
    # Each term is allowed the gap of its lowest score; an element's own gap is at most that.
    gap = _gap(y if log else y.clamp(min=torch.finfo(y.dtype).tiny).log(), index)
    relative = _base(y, index) + 16 + 2 * gap.nan_to_num(posinf=0)
    return Expected(
        own - weight * _total(shared, index), terms * (relative + _from_scores(weight, score_units))
    )


def _base(rows: Tensor, index: _Index = None) -> Tensor | float:
    if index is None:
        return 16 + 2 * math.log(rows.shape[-1])
    return 16 + 2 * _total(torch.ones_like(rows), index).log()


def _from_scores(weights: Tensor, score_units: Tensor | None) -> Tensor | float:
    return 0.0 if score_units is None else score_units + _total(weights * score_units)


def _gap(scores: Tensor, index: _Index = None) -> Tensor:
    return _total(scores, index, "amax") - scores


def _total(terms: Tensor, index: _Index = None, reduction: str = "sum") -> Tensor:
    """The sum or maximum of each term's row, in a shape that broadcasts to the terms."""
    if index is None:
        return (terms.sum if reduction == "sum" else terms.amax)(-1, keepdim=True)
    results = terms.new_zeros(int(index.max()) + 1, *terms.shape[1:])
    places = index.view(-1, *[1] * (terms.ndim - 1)).expand_as(terms)
    return results.scatter_reduce_(0, places, terms, reduction, include_self=False)[index]


def _half_ulp(size: Tensor, dtype: torch.dtype) -> Tensor:
    limits = torch.finfo(dtype)
    return size.clamp(min=limits.tiny).log2().floor().exp2() * (limits.eps / 2)
