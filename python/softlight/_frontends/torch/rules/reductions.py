"""A loss's mean or sum in PyTorch's own operations. Dynamo can trace this."""

import math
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
    logits: Tensor = call.arrays["logits"]
    target: Tensor = call.arrays.get("target", logits)
    if target.is_floating_point():
        rows = [
            1 if axis == call.option("dim") % logits.ndim else size
            for axis, size in enumerate(logits.shape)
        ]
        if "row_mask" in call.arrays:
            return kept_rows(call).expand(rows).sum(dtype=torch.float64)
        return logits.new_full((), math.prod(rows), dtype=torch.float64).detach()
    classes, weight = target.long(), call.arrays.get("weight")
    shares = classes != call.option("ignore_index")
    if "row_mask" in call.arrays:
        shares = with_class_axis(call, shares) & kept_rows(call)
    if weight is not None and weight.numel() != 0:
        # A class out of range has made its loss NaN. ONNX Runtime has no `where` in bf16.
        picked = weight.double().gather(0, classes.clamp(0, weight.numel() - 1).reshape(-1))
        shares = torch.where(shares.reshape(-1), picked, 0)
    total: Tensor = shares.sum(dtype=torch.float64)
    return total


def over(numerator: Tensor, denominator: Tensor) -> Tensor:
    """A mean over no counted row is 0, unless it holds a NaN."""
    return numerator * torch.where(denominator == 0, 0, denominator.detach().reciprocal())


def kept_rows(call: Call) -> Tensor:
    """`row_mask`, in a form that broadcasts to the logits."""
    kept: Tensor | None = call.arrays.get("row_mask")
    if kept is None:
        return torch.ones((), dtype=torch.bool, device=call.arrays["logits"].device)
    return with_class_axis(call, kept) if kept.ndim else kept


def only_rows(call: Call, rows: Tensor) -> Call:
    """The call with all of every other row excluded."""
    return call.with_arrays(mask=rows & call.arrays["mask"] if "mask" in call.arrays else rows)


def upstream_of_rows(call: Call) -> Tensor:
    """The gradient of each row's loss, or of each pick, in a form that broadcasts to the logits."""
    grad: Tensor = call.arrays["grad_loss"]
    if not call.reduces():
        return with_class_axis(call, grad)
    is_mean = call.option("reduction") == "mean"
    return over(grad, denominator_of(call)).to(grad.dtype) if is_mean else grad


def with_class_axis(call: Call, tensor: Tensor) -> Tensor:
    rank = call.arrays["logits"].ndim
    return tensor if tensor.ndim == rank else tensor.unsqueeze(call.option("dim") % rank)
