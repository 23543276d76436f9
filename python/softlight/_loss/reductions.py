"""A mean or a sum in PyTorch's own operators, for callers that got a loss for each row."""

from typing import Any

import torch

from softlight._loss.terms import Terms


def numerator_and_denominator(
    terms: Terms, losses: torch.Tensor, target: torch.Tensor, weight: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """In f64, as the kernels form them."""
    total = losses.sum(dtype=torch.float64)
    if target.is_floating_point():
        return total, torch.full_like(total, losses.numel())
    classes = target.long()
    shares = classes != terms.ignore_index
    if weight is not None and weight.numel() != 0:
        # A class out of range has made its loss NaN.
        picked = weight.gather(0, classes.clamp(0, weight.numel() - 1).reshape(-1))
        shares = torch.where(shares.reshape(-1), picked, 0)
    return total, shares.sum(dtype=torch.float64)


def reduce_sums(terms: Terms, numerator: torch.Tensor, denominator: torch.Tensor) -> torch.Tensor:
    return numerator if terms.reduction == "sum" else over(numerator, denominator)


def over(numerator: torch.Tensor, denominator: torch.Tensor) -> torch.Tensor:
    """A mean over no counted row is 0, unless it holds a NaN."""
    return numerator * torch.where(denominator == 0, 0, denominator.detach().reciprocal())
