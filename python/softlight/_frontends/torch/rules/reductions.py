"""A loss's mean or sum in PyTorch's own operations. Dynamo can trace this."""

from collections.abc import Callable

import torch
from torch import Tensor

from softlight._frontends.call import Call

_SHRINKAGE = 2.0**-64


def reduced(
    call: Call, losses: Tensor, combine: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """In f64, as the kernels do it. `combine` adds up the sums of other processes too."""
    is_mean = call.option("reduction") == "mean"
    sums = [losses.sum(dtype=torch.float64), denominator_of(call)]
    if is_mean and losses.dtype is torch.float64:  # the sum may overflow, and the mean not
        sums.append((losses * _SHRINKAGE).sum())
    total, denominator, *shrunk = sums if combine is None else combine(torch.stack(sums))
    result = over(total, denominator) if is_mean else total
    if shrunk:
        # A tensor, since vmap over an empty batch fails on a 0-d tensor over a number.
        restored = over(shrunk[0], denominator) / torch.full_like(total, _SHRINKAGE)
        result = torch.where(total.isinf(), restored, result)
    return result.to(losses.dtype)


def denominator_of(call: Call) -> Tensor:
    target: Tensor = call.arrays["target"]
    if target.is_floating_point():
        rows = 1
        for axis, size in enumerate(target.shape):
            rows = rows if axis == call.option("dim") % target.ndim else rows * size
        return target.new_full((), rows, dtype=torch.float64).detach()
    classes, weight = target.long(), call.arrays.get("weight")
    shares = classes != call.option("ignore_index")
    if weight is not None and weight.numel() != 0:
        # A class out of range has made its loss NaN.
        picked = weight.gather(0, classes.clamp(0, weight.numel() - 1).reshape(-1))
        shares = torch.where(shares.reshape(-1), picked, 0)
    total: Tensor = shares.sum(dtype=torch.float64)
    return total


def over(numerator: Tensor, denominator: Tensor) -> Tensor:
    """A mean over no counted row is 0, unless it holds a NaN."""
    return numerator * torch.where(denominator == 0, 0, denominator.detach().reciprocal())
