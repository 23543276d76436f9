"""PyTorch, eager and compiled."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from softlight._frontends.torch import private
from softlight.bench.arrays import IGNORE_INDEX, Case
from softlight.bench.peers.library import Refused, torch_call
from softlight.bench.timing import Call
from softlight.bench.workloads import Attention, Loss


def _scores(
    case: Case, x: Tensor, biases: tuple[Tensor, ...], scratch: Tensor | None = None
) -> Tensor:
    options = case.workload.attention or Attention()
    scores, scale = x, options.scale
    if options.softcap:
        scores, scale = torch.tanh(x * (scale / options.softcap)), options.softcap
    for bias in biases:  # the first sum scales too, which saves a pass
        scores, scale = torch.add(bias, scores, alpha=scale, out=scratch), 1
    if scale != options.temperature:
        scores = scores * (scale / options.temperature)
    return _without_excluded(case, scores, -math.inf)


def _without_excluded(case: Case, array: Tensor, fill: float) -> Tensor:
    included = case.included()
    return array if included is None else torch.where(included, array, fill)


def _lse(case: Case, scores: Tensor) -> Tensor:
    lse, options = scores.logsumexp(case.workload.dims, keepdim=True), case.workload.attention
    if options is None or options.sink is None:
        return lse
    return torch.logaddexp(lse, torch.full_like(lse, options.sink))


def _normalised(case: Case, scores: Tensor, log: bool, out: Tensor | None = None) -> Tensor:
    workload = case.workload
    if workload.further_dims or (workload.attention and workload.attention.sink is not None):
        logarithms = scores.float() - _lse(case, scores.float())
        return (logarithms if log else logarithms.exp()).to(scores.dtype)
    return (torch.log_softmax if log else torch.softmax)(scores, workload.dim, out=out)


def _attention(
    case: Case, attention: Attention, scratch: Tensor | None = None, out: Tensor | None = None
) -> Callable[..., Tensor]:
    def forward(x: Tensor, *biases: Tensor) -> Tensor:
        y = _normalised(case, _scores(case, x, biases, scratch), case.workload.log, out)
        if case.workload.log and case.workload.train:  # no gradient comes through what is excluded
            y = _without_excluded(case, y, -math.inf)
        return functional.dropout(y, attention.dropout) if attention.dropout else y

    return forward


def _operation(case: Case) -> tuple[Callable[..., Tensor], tuple[object, ...]]:
    """The function, and its arguments after the arrays."""
    workload = case.workload
    if not workload.backward:
        return torch.log_softmax if workload.log else torch.softmax, (workload.dim,)
    backward = private.log_softmax_backward if workload.log else private.softmax_backward
    return backward, (workload.dim, case.out.dtype)


def eager(case: Case) -> Call:
    if attention := case.workload.attention:
        outputs = () if case.workload.train else (torch.empty_like(case.out), case.out)
        return torch_call(case, _attention(case, attention, *outputs))
    function, arguments = _operation(case)
    out = "grad_input" if case.workload.backward and not case.workload.log else "out"
    return partial(function, *case.inputs, *arguments, **{out: case.out})


def compiled(case: Case) -> Call:
    attention = case.workload.attention
    function, arguments = (_attention(case, attention), ()) if attention else _operation(case)
    return torch_call(case, compile_anew(lambda *arrays: function(*arrays, *arguments)))


def compile_anew(function: Callable[..., Any]) -> Callable[..., Any]:
    # After a few shapes, torch.compile stops compiling a function.
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False)


def _cross_entropy(
    case: Case, loss: Loss, logits: Tensor, target: Tensor, *biases: Tensor
) -> Tensor:
    workload, weight = case.workload, case.keywords.get("weight")
    scores, options = _scores(case, logits.float(), biases), workload.attention or Attention()
    if loss.z_loss or options.sink is not None or (loss.label_smoothing and workload.attention):
        return _spelled_out(case, loss, scores, target.unsqueeze(workload.dim))
    if workload.along_last_axis:
        scores, target = scores.flatten(0, -2), target.flatten()
    return functional.cross_entropy(scores, target, weight, label_smoothing=loss.label_smoothing)


def _spelled_out(case: Case, loss: Loss, scores: Tensor, target: Tensor) -> Tensor:
    """PyTorch's loss has no z-loss and no sink, and would smooth over excluded classes."""
    dim, counted, lse = case.workload.dim, target != IGNORE_INDEX, _lse(case, scores)
    target, shape = target * counted, [1] * scores.ndim
    shape[dim] = -1
    weight = case.keywords.get("weight", scores.new_ones(1)).view(shape).expand_as(scores)
    weights = weight.gather(dim, target)
    losses = (1 - loss.label_smoothing) * weights * (lse - scores.gather(dim, target))
    if loss.label_smoothing:
        terms = _without_excluded(case, weight * (lse - scores), 0).sum(dim, keepdim=True)
        classes = _without_excluded(case, torch.ones_like(scores), 0).sum(dim, keepdim=True)
        losses = losses + loss.label_smoothing * terms / classes
    return ((losses + loss.z_loss * lse.square()) * counted).sum() / (weights * counted).sum()


def _with_entropy(logits: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    logarithms = torch.log_softmax(logits, -1, dtype=torch.float32)
    return logarithms.gather(-1, target[:, None])[:, 0], -(logarithms.exp() * logarithms).sum(-1)


def _picks(logits: Tensor, index: Tensor) -> Tensor:
    return torch.log_softmax(logits, -1, dtype=torch.float32).gather(-1, index)


def loss(case: Case, wrap: Callable[[Any], Any] = lambda function: function) -> Call:
    """The loss in f32, as in training code: a 16-bit loss would keep three digits at most."""
    kind = case.workload.loss or Loss()
    if kind.entropy or kind.picks:
        return torch_call(case, wrap(_with_entropy if kind.entropy else _picks))
    return torch_call(case, wrap(lambda *arrays: _cross_entropy(case, kind, *arrays)))


def sparse(case: Case) -> Call:
    dim = case.workload.dim
    if not case.inputs[0].is_sparse:
        raise Refused("no segments")
    if not case.workload.backward:
        return partial(torch.sparse.softmax, *case.inputs, dim)
    grad, y, x = case.inputs
    return partial(private.sparse_softmax_backward, grad, y, dim, x)
