"""The losses in terms of log_softmax's formulas, for forward-mode and higher derivatives only."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from softlight._frontends.torch import formulas
from softlight._frontends.torch.scores import Scores
from softlight._loss.arguments import Arguments
from softlight._loss.kernels import along


def forward(call: Arguments) -> tuple[Any, Any, Any]:
    """(out, entropy, lse), with None for what the call lacks."""
    unpack: Any = forward_ad.unpack_dual
    if call.weight is not None and unpack(call.weight, level=0).tangent is not None:
        raise ValueError("weight has a tangent, but a loss has no derivative by it; detach it")
    terms, axis = call.terms, call.terms.dim
    logs, lse = formulas.forward(call.logits, _scores(call), call.dense("log_softmax"), None)
    finite = _finite(logs)
    out = None
    if terms.is_cross_entropy:
        shares = _shares(call, logs)
        # A score of -inf has a derivative, but gives its share none.
        expected = shares.detach() * logs + (shares - shares.detach()) * finite
        penalty = torch.where(_counted(call), terms.z_loss * _finite(lse).square(), 0)
        out = penalty.squeeze(axis) - expected.sum(axis)
    elif call.target is not None:
        picked = logs.gather(axis, _safe_classes(call))
        out = torch.where(_counted(call), picked, 0).reshape(call.target.shape)
    entropy = -(finite.exp() * finite).sum(axis) if terms.entropy else None
    return out, entropy, lse.squeeze(axis) if terms.return_lse else None


def backward(call: Arguments, grad: Any, grad_entropy: Any, grad_lse: Any) -> list[Tensor | None]:
    """dx, and the gradients of the four arrays of floats among the scores."""
    terms, axis = call.terms, call.terms.dim
    scores, settings = _scores(call), call.dense("log_softmax")
    logs, lse = formulas.forward(call.logits, scores, settings, None)
    by_logs = torch.zeros_like(logs)
    by_lse = torch.zeros_like(lse) if grad_lse is None else grad_lse.unsqueeze(axis)
    if grad is not None:
        grad = torch.where(_counted(call), _with_class_axis(call, grad), 0).to(logs.dtype)
        if terms.is_cross_entropy:
            by_logs = -grad * _shares(call, logs)
            by_lse = by_lse + 2 * terms.z_loss * grad * _finite(lse)
        else:
            by_logs = by_logs.scatter_add(axis, _safe_classes(call), grad)
    if grad_entropy is not None:
        slope = torch.where(logs == -math.inf, 0, _finite(logs).exp() * (_finite(logs) + 1))
        by_logs = by_logs - grad_entropy.unsqueeze(axis) * slope
    return formulas.backward(by_logs, call.logits, by_lse, scores, settings, False, None)


def _scores(call: Arguments) -> Scores:
    """A row that is not read may hold anything, so it is excluded."""
    if call.is_soft or call.terms.entropy or call.terms.return_lse:
        return call.scores
    read = _counted(call).any(call.terms.dim, keepdim=True)
    return call.scores._replace(mask=read if call.scores.mask is None else read & call.scores.mask)


def _shares(call: Arguments, logs: Tensor) -> Tensor:
    """The factor of each log-probability in its row's cross-entropy."""
    logits, axis, smoothing = call.logits, call.terms.dim, call.terms.label_smoothing
    included = formulas.inclusion(logits, [axis], call.scores).expand_as(logits)
    target = call.target
    if not call.is_soft:
        classes = along(torch.arange(logits.shape[axis], device=logits.device), axis, logits.ndim)
        target = _with_class_axis(call, target) == classes
    count = included.sum(axis, keepdim=True).clamp(min=1).to(logs.dtype)
    shares: Tensor = (1 - smoothing) * target.to(logs.dtype) + smoothing / count
    if call.weight is not None:
        shares = shares * along(call.weight, axis, logits.ndim)
    return torch.where(included & _counted(call), shares, 0)


def _counted(call: Arguments) -> Tensor:
    if call.is_soft:
        return call.logits.new_ones((), dtype=torch.bool)
    return _with_class_axis(call, call.target).long() != call.terms.ignore_index


def _safe_classes(call: Arguments) -> Tensor:
    last = call.logits.shape[call.terms.dim] - 1
    return _with_class_axis(call, call.target).long().clamp(0, last)


def _with_class_axis(call: Arguments, tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim == call.logits.ndim else tensor.unsqueeze(call.terms.dim)


def _finite(values: Tensor) -> Tensor:
    return torch.where(values == -math.inf, 0, values)
