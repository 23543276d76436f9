"""A mean or a sum in PyTorch's own operators, for callers that got a loss for each row."""

from typing import Any

import torch

from softlight._loss.terms import Terms

_SHRINKAGE = 2.0**-64


def numerator_and_denominator(
    terms: Terms, losses: torch.Tensor, target: torch.Tensor, weight: Any
) -> tuple[torch.Tensor, ...]:
    """In f64, as the kernels form them. A numerator that may overflow also comes shrunk."""
    total = losses.sum(dtype=torch.float64)
    may_overflow = terms.reduction == "mean" and losses.dtype is torch.float64
    shrunk = [(losses * _SHRINKAGE).sum()] if may_overflow else []
    if target.is_floating_point():
        return total, torch.full_like(total, losses.numel()), *shrunk
    classes = target.long()
    shares = classes != terms.ignore_index
    if weight is not None and weight.numel() != 0:
        # A class out of range has made its loss NaN.
        picked = weight.gather(0, classes.clamp(0, weight.numel() - 1).reshape(-1))
        shares = torch.where(shares.reshape(-1), picked, 0)
    return total, shares.sum(dtype=torch.float64), *shrunk


def reduce_sums(
    terms: Terms, numerator: torch.Tensor, denominator: torch.Tensor, *shrunk: torch.Tensor
) -> torch.Tensor:
    if terms.reduction == "sum":
        return numerator
    mean = over(numerator, denominator)
    if not shrunk:
        return mean
    return torch.where(numerator.isinf(), over(shrunk[0], denominator) / _SHRINKAGE, mean)


def over(numerator: torch.Tensor, denominator: torch.Tensor) -> torch.Tensor:
    """A mean over no counted row is 0, unless it holds a NaN."""
    return numerator * torch.where(denominator == 0, 0, denominator.detach().reciprocal())
