"""PyG's softmax, eager and compiled, on the values and one index of a sparse tensor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from softlight._frontends.torch import private
from softlight.bench.arrays import Case
from softlight.bench.peers.pytorch import compile_anew
from softlight.bench.timing import Call


def _forward(case: Case) -> Callable[[torch.Tensor], torch.Tensor]:
    from torch_geometric.utils import softmax

    x, segment_axis = case.inputs[-1], 1 - case.workload.dim
    index, count = x.indices()[segment_axis].detach(), x.shape[segment_axis]
    return lambda values: softmax(values, index, num_nodes=count)


def _call(case: Case, forward: Callable[[torch.Tensor], Any]) -> Call:
    # torch.compile cannot trace a view of a sparse tensor.
    values = case.inputs[-1].values().detach()
    if not case.workload.backward:
        return partial(forward, values)
    # It has no backward call, so autograd goes over one graph again and again.
    leaf = values.requires_grad_()
    y, grad = forward(leaf), case.inputs[0].values()
    return partial(torch.autograd.grad, y, leaf, grad, retain_graph=True)


def eager(case: Case) -> Call:
    return _call(case, _forward(case))


def compiled(case: Case) -> Call:
    with private.without_donated_buffers():
        call = _call(case, compile_anew(_forward(case)))
        call()
    return call
