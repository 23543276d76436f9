"""What `bounds` gives for rows, for the segments that an index names along the first axis."""

import torch
from torch import Tensor

from softlight.bench.bounds import Expected


def softmax(scores: Tensor, index: Tensor) -> Expected:
    gap = _gap(scores, index)
    weights = (-gap).exp()
    exact = weights / _over_segments(weights, index, "sum")
    return Expected(exact, exact * (_base(scores, index) + 2 * gap))


def gradient(grad: Tensor, y: Tensor, index: Tensor) -> Expected:
    own = grad * y
    terms = own.abs() + y * _over_segments(own.abs(), index, "sum")
    relative = _base(y, index) + 16 + 2 * _gap(y.log(), index)
    return Expected(own - y * _over_segments(own, index, "sum"), terms * relative)


def _base(values: Tensor, index: Tensor) -> Tensor:
    return 16 + 2 * _over_segments(torch.ones_like(values), index, "sum").log()


def _gap(scores: Tensor, index: Tensor) -> Tensor:
    return _over_segments(scores, index, "amax") - scores


def _over_segments(values: Tensor, index: Tensor, reduction: str) -> Tensor:
    """For each entry, the reduction of its segment."""
    results = values.new_zeros(int(index.max()) + 1, *values.shape[1:])
    places = index.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return results.scatter_reduce_(0, places, values, reduction, include_self=False)[index]
