"""softlight itself."""

from functools import partial

import torch

import softlight as sl
from softlight.bench.arrays import Case
from softlight.bench.peers.library import Library, by_kind, loss_call, torch_call
from softlight.bench.results import SOFTLIGHT
from softlight.bench.timing import Call
from softlight.bench.workloads import Attention


def _attention(case: Case, attention: Attention) -> Call:
    out = None if case.workload.train else case.out

    def forward(x: torch.Tensor, *biases: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = sl.softmax(
            x,
            scale=attention.scale,
            bias=list(biases) or None,
            causal=attention.causal,
            dropout=attention.dropout,
            out=out,
        )
        return y

    return torch_call(case, forward)


def _dense(case: Case) -> Call:
    workload = case.workload
    if workload.attention:
        return _attention(case, workload.attention)
    name = f"{'log_' if workload.log else ''}softmax{'_backward' if workload.backward else ''}"
    return partial(
        getattr(sl, name),
        *case.inputs,
        workload.dim,
        out=case.out,
        batch_invariant=workload.batch_invariant,
    )


def _loss(case: Case) -> Call:
    loss, (logits, target) = case.workload.loss, case.inputs
    if loss and loss.entropy:
        return partial(sl.log_probs, logits, target, entropy=True)
    if loss and loss.in_place:
        own_copy = logits.detach().clone().requires_grad_()
        return loss_call(partial(sl.cross_entropy, inplace_backward=True), own_copy, target)
    return loss_call(sl.cross_entropy, logits, target)


def _sparse(case: Case) -> Call:
    workload, x = case.workload, case.inputs[-1]
    if workload.backward:
        return partial(sl.softmax_backward, case.inputs[0], case.inputs[1], workload.dim)
    if workload.sparsity and workload.sparsity.prepared:
        return partial(sl.PreparedPattern(x, workload.dim).softmax, x)
    return partial(sl.softmax, x, workload.dim)


OWN = Library(SOFTLIGHT, by_kind(_dense, _loss, _sparse))
