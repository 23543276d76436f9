"""PyTorch, eager and compiled."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from softlight._frontends.torch import private
from softlight.bench.arrays import Case
from softlight.bench.peers.library import loss_call, torch_call
from softlight.bench.timing import Call
from softlight.bench.workloads import Attention


def _attention(
    attention: Attention, scratch: torch.Tensor | None = None, out: torch.Tensor | None = None
) -> Callable[..., torch.Tensor]:
    def forward(x: torch.Tensor, *biases: torch.Tensor) -> torch.Tensor:
        scores, scale = x, attention.scale
        for bias in biases:  # the first sum scales too, which saves a pass
            scores, scale = torch.add(bias, scores, alpha=scale, out=scratch), 1
        if scale != 1:
            scores = scores * scale
        if attention.causal:
            positions = torch.arange(x.shape[-1], device=x.device)
            scores = torch.where(positions <= positions[:, None], scores, -math.inf)
        y = torch.softmax(scores, -1, out=out)
        return torch.nn.functional.dropout(y, attention.dropout) if attention.dropout else y

    return forward


def _operation(case: Case) -> tuple[Callable[..., torch.Tensor], tuple[object, ...]]:
    """The function, and its arguments after the arrays."""
    workload = case.workload
    if not workload.backward:
        return torch.log_softmax if workload.log else torch.softmax, (workload.dim,)
    backward = private.log_softmax_backward if workload.log else private.softmax_backward
    return backward, (workload.dim, case.out.dtype)


def eager(case: Case) -> Call:
    if attention := case.workload.attention:
        outputs = () if case.workload.train else (torch.empty_like(case.out), case.out)
        return torch_call(case, _attention(attention, *outputs))
    function, arguments = _operation(case)
    out = "grad_input" if case.workload.backward and not case.workload.log else "out"
    return partial(function, *case.inputs, *arguments, **{out: case.out})


def compiled(case: Case) -> Call:
    attention = case.workload.attention
    function, arguments = (_attention(attention), ()) if attention else _operation(case)
    return torch_call(case, compile_anew(lambda *arrays: function(*arrays, *arguments)))


def compile_anew(function: Callable[..., Any]) -> Callable[..., Any]:
    # After a few shapes, torch.compile stops compiling a function.
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False)


def _cross_entropy(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits.float(), target)


def _with_entropy(logits: torch.Tensor, target: torch.Tensor) -> tuple[torch.Tensor, ...]:
    logarithms = torch.log_softmax(logits, -1, dtype=torch.float32)
    return logarithms.gather(-1, target[:, None])[:, 0], -(logarithms.exp() * logarithms).sum(-1)


def loss(case: Case, wrap: Callable[[Any], Any] = lambda function: function) -> Call:
    """In f32, as training code has it: a 16-bit loss would keep three digits at most."""
    if case.workload.loss and case.workload.loss.entropy:
        return partial(wrap(_with_entropy), *case.inputs)
    return loss_call(wrap(_cross_entropy), *case.inputs)


def sparse(case: Case) -> Call:
    dim = case.workload.dim
    if not case.workload.backward:
        return partial(torch.sparse.softmax, *case.inputs, dim)
    grad, y, x = case.inputs
    return partial(private.sparse_softmax_backward, grad, y, dim, x)
