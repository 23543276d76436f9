"""The dense calls in PyTorch's own operations, for forward-mode and higher derivatives only.

What must have no effect is replaced before any arithmetic: a zero derivative times NaN is NaN.
`dims` are the axes of a row, as `row_axes` gives them.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from softlight._frontends.torch.scores import Scores, Settings, arithmetic_type, row_axes


class _Terms(NamedTuple):
    z: Tensor
    sink: Tensor | None
    # The derivatives of z by a bias, and of a capped score by x.
    coldness: Tensor
    slope: Any


def aligned(per_row: Tensor, rank: int, dims: Sequence[int]) -> Tensor:
    """A per-row array in the form that broadcasts to x."""
    if per_row.ndim not in (0, rank):
        for axis in dims:
            per_row = per_row.unsqueeze(axis)
    return per_row


def inclusion(x: Tensor, dims: Sequence[int], scores: Scores) -> Tensor:
    """True for the included elements. It broadcasts to x."""
    included = x.new_ones((), dtype=torch.bool) if scores.mask is None else scores.mask
    if scores.lengths is not None:
        positions = _positions(x, dims[0]) if dims else 0
        included = included & (aligned(scores.lengths, x.ndim, dims) > positions)
    if scores.causal or scores.window is not None:
        diagonal = x.shape[-1] - x.shape[-2] if scores.diagonal is None else scores.diagonal
        ahead = _positions(x, x.ndim - 1) - _positions(x, x.ndim - 2)
        if scores.causal:
            included = included & (ahead <= diagonal)
        if scores.window is not None:
            lower, upper = diagonal - scores.window[0], diagonal + scores.window[1]
            included = included & (ahead >= _in_int64(lower)) & (ahead <= _in_int64(upper))
    return included


def forward(
    x: Tensor, scores: Scores, settings: Settings, kept: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The result for each element, and the lse with the axes of a row kept."""
    dims = row_axes(settings.dim, x.ndim)
    included = inclusion(x, dims, scores)
    x = x.double() if settings.dtype is torch.float64 else x
    terms = _terms(x, dims, _signed(scores, settings), included)
    shift, total, empty = _normaliser(terms, dims, settings)
    if settings.operation == "log_softmax":
        y = torch.where(included & _has_weight(terms.z, dims), terms.z - shift - total.log(), 0)
    else:
        y = torch.where(included, (terms.z - shift).exp() / total, 0)
    return _dropped(y, kept, settings), torch.where(empty, -math.inf, shift + total.log())


def backward(
    grad: Tensor,
    saved: Tensor,
    grad_lse: Tensor | None,
    scores: Scores,
    settings: Settings,
    from_y: bool,
    kept: Tensor | None,
    sink_probability: Tensor | None = None,
) -> list[Tensor | None]:
    """dx, and the gradients of the four arrays of floats among the scores."""
    dims = row_axes(settings.dim, saved.ndim)
    included = inclusion(saved, dims, scores)
    log = settings.operation == "log_softmax"
    saved = saved.double() if torch.float64 in (grad.dtype, settings.dtype) else saved
    terms = _terms(saved, dims, _signed(scores, settings), included)
    if from_y:
        logarithms = torch.where(included, saved, -math.inf).to(terms.z.dtype)
        y = logarithms.exp() if log else torch.where(included, saved, 0).to(terms.z.dtype)
        live = _has_weight(logarithms, dims) if log else _row_sum(y != 0, dims) > 0
    else:
        shift, total, _ = _normaliser(terms, dims, settings)
        y, live = (terms.z - shift).exp() / total, _has_weight(terms.z, dims)
    included = included & live if settings.empty == "zero" else included

    # The gradient of a score is its own term, plus y times a weight that its row shares.
    if settings.operation == "logsumexp":
        own, weight = y.new_zeros(()), aligned(grad, saved.ndim, dims).to(y.dtype)
    else:
        own = _dropped(torch.where(included, grad, 0).to(y.dtype), kept, settings)
        own = own if log else own * y
        weight = -_row_sum(own, dims)
    if grad_lse is not None:
        weight = weight + aligned(grad_lse, saved.ndim, dims)
    dz = torch.where(included, own + y * weight, 0)
    by_bias = dz * terms.coldness
    biases = [_summed(by_bias, bias) for bias in (scores.bias, scores.second_bias)]

    temperature = sink = share = None
    if not from_y:
        by_temperature = -by_bias * torch.where(terms.z == -math.inf, 0, terms.z)
        temperature = _summed(_row_sum(by_temperature, dims), scores.row_temperature, dims)
        share = None if terms.sink is None else (terms.sink - shift).exp() / total
    elif sink_probability is not None:
        # It is 1 - sum(y), with more digits: the value is the saved one, and the derivative y's.
        mass = _row_sum(y, dims)
        share = aligned(sink_probability.detach(), saved.ndim, dims) - (mass - mass.detach())
    if share is not None:
        sink = _summed(torch.where(terms.coldness == 0, 0, weight * share), scores.row_sink, dims)
    return [by_bias * terms.slope, *biases, temperature, sink]


def _terms(x: Tensor, dims: Sequence[int], scores: Scores, included: Tensor) -> _Terms:
    real = arithmetic_type(x, *scores[:4])

    def per_row(array: Tensor | None, number: Any) -> Any:
        if array is not None:
            return aligned(array, x.ndim, dims).to(real)
        return None if number is None else x.new_full((), number, dtype=real)

    score = torch.where(included, x, 0).to(real) * scores.scale
    slope: Any = scores.scale
    if scores.softcap is not None:
        capped = torch.tanh(score / scores.softcap)
        score, slope = capped * scores.softcap, (1 - capped * capped) * scores.scale
    for bias in (scores.bias, scores.second_bias):
        if bias is not None:
            score = score + torch.where(included, bias, 0).to(real)

    # Every derivative of a greedy row is 0.
    temperature = per_row(scores.row_temperature, scores.temperature)
    greedy = temperature == 0
    coldness = torch.where(greedy, 0, 1 / torch.where(greedy, 1, temperature))
    sink = per_row(scores.row_sink, scores.sink)
    if sink is not None:
        sink = torch.where(greedy, sink.detach(), sink)
    lowest = score == -math.inf
    z = torch.where(
        lowest,
        score * torch.where(greedy, 1, coldness.detach()),
        torch.where(lowest, 0, score) * coldness,
    )
    return _Terms(torch.where(included, z, -math.inf), sink, coldness, slope)


def _normaliser(
    terms: _Terms, dims: Sequence[int], settings: Settings
) -> tuple[Tensor, Tensor, Tensor]:
    """A constant to take off the scores, the sum of their exponentials, and the empty rows."""
    shift = terms.z.detach().logsumexp(list(dims), keepdim=True) if dims else terms.z.detach()
    if terms.sink is not None:
        shift = torch.maximum(shift, terms.sink.detach())
    empty = shift == -math.inf
    shift = torch.where(empty, 0, shift)
    total = _row_sum((terms.z - shift).exp(), dims)
    if terms.sink is not None:
        total = total + (terms.sink - shift).exp()
    return shift, torch.where(empty, 1 if settings.empty == "zero" else math.nan, total), empty


def _signed(scores: Scores, settings: Settings) -> Scores:
    return scores._replace(scale=-scores.scale) if settings.operation == "softmin" else scores


def _dropped(values: Tensor, kept: Tensor | None, settings: Settings) -> Tensor:
    if kept is None:
        return values
    return torch.where(kept, values, 0) * (
        1 / (1 - settings.dropout) if settings.dropout < 1 else 0
    )


def _has_weight(z: Tensor, dims: Sequence[int]) -> Tensor:
    return _row_sum(z != -math.inf, dims) > 0


def _row_sum(values: Tensor, dims: Sequence[int]) -> Tensor:
    return values.sum(list(dims), keepdim=True) if dims else values  # PyTorch takes none for all


def _summed(terms: Tensor, like: Tensor | None, dims: Sequence[int] = ()) -> Tensor | None:
    if like is None:
        return None
    return terms.sum_to_size(aligned(like, terms.ndim, dims).shape).reshape(like.shape)


def _positions(x: Tensor, axis: int) -> Tensor:
    return torch.arange(x.shape[axis], device=x.device)[(..., *(None,) * (x.ndim - 1 - axis))]


def _in_int64(bound: int) -> int:
    return max(min(bound, 2**63 - 1), -(2**63)) if isinstance(bound, int) else bound
