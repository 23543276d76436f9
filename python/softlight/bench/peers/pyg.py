"""PyG's softmax, eager and compiled, on the values and one index of a sparse tensor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from softlight._frontends.torch import private
from softlight.bench.arrays import Case
from softlight.bench.peers.pytorch import compile_anew
from softlight.bench.timing import Call


def call(case: Case, wrap: Callable[[Any], Any] = lambda function: function) -> Call:
    from torch_geometric.utils import softmax

    index, count = case.segment_ids.detach(), case.workload.shape[0]
    forward = wrap(lambda values: softmax(values, index, num_nodes=count))
    x = case.inputs[-1]
    # torch.compile cannot trace a view of a sparse tensor.
    values = x.values().detach() if x.is_sparse else x
    if not case.workload.backward:
        return partial(forward, values)
    # PyG has no backward call, so time repeated backward passes over one graph.
    leaf = values.requires_grad_()
    y, grad = forward(leaf), case.inputs[0].values()
    return partial(torch.autograd.grad, y, leaf, grad, retain_graph=True)


def compiled(case: Case) -> Call:
    with private.without_donated_buffers():
        made = call(case, compile_anew)
        made()
    return made
