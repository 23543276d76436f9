"""The selections under torch.compile, torch.export and CUDA graphs."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only

import selection_reference as reference
import softlight as sl
from selection_reference import CASES, X, bits, expected, results, with_gradient
from test_losses_transforms import Recorder
from test_selection import DIFFERENTIABLE, assert_same, tensors


class Model(torch.nn.Module):
    def __init__(self, case):
        super().__init__()
        self.case = case

    def forward(self, x, arrays):
        return results(sl, self.case, x, arrays)


@pytest.mark.parametrize("how", ["compile", "export"])
@pytest.mark.parametrize("case", CASES)
def test_a_graph_has_every_option(case, how, device):
    x, arrays = tensors(case, device)
    if how == "compile":
        torch.compiler.reset()
        model = torch.compile(Model(case), fullgraph=True, dynamic=True, backend="aot_eager")
    else:
        model = torch.export.export(Model(case), (x, arrays)).module()
    assert_same(with_gradient(model(x, arrays), x), expected(case))


def step(module, x, mask, seeds, top_k, seed):
    return (
        module.sample(x, top_k=top_k, top_p=0.9, mask=mask, seed=seeds),
        module.sample(x, seed=seed),
        module.truncated_softmax(x, top_k=top_k, mask=mask),
        *module.topk_softmax(x, 40, return_lse=True, mask=mask),
    )


def test_one_graph_serves_all_sizes_cuts_and_seeds(device):
    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows, width, top_k, seed in ((3, 130, 7, 11), (6, 301, 50, 12)):
            x = torch.randn(rows, width, requires_grad=True)
            arrays = x, torch.tensor(bits(np.arange(width) % 3 > 0)), torch.randint(99, (rows, 2))
            found = compiled(sl, *(each.to(device) for each in arrays), top_k, seed)
            right = step(reference, *arrays, top_k, seed)
            assert_same(with_gradient(found, x), with_gradient(right, x))


@pytest.mark.parametrize("case", [case for case in CASES if "arrays" in case])
def test_opcheck(case, device):
    x, arrays = tensors(case, device)
    with Recorder() as recorder:
        with_gradient(results(sl, case, x, arrays), x)
    name = CASES[case][0]
    names = [name, f"{name}_backward"][: 1 + (case in DIFFERENTIABLE)]
    assert [operator._opname for operator, _ in recorder.calls] == names
    for at, (operator, arguments) in enumerate(recorder.calls):
        given = tree_map_only(torch.Tensor, torch.detach, arguments) if at else arguments
        torch.library.opcheck(operator, tuple(given))


def test_a_graph_follows_k_and_the_axis():
    torch.compiler.reset()
    compiled = torch.compile(
        lambda *given: sl.topk_softmax(*given), fullgraph=True, backend="eager"
    )
    x = torch.tensor(X[0])
    for k, dim in ((2, 1), (3, 0), (40, -1)):
        assert_same(compiled(x, k, dim), sl.topk_softmax(x, k, dim))


@pytest.mark.gpu
@pytest.mark.parametrize("case", [case for case in CASES if "arrays" in case])
def test_a_cuda_graph_reads_options_and_seeds_at_each_replay(case):
    (x, arrays), graph = tensors(case, "cuda"), torch.cuda.CUDAGraph()
    neutral = {name: torch.zeros_like(each) for name, each in arrays.items()}
    results(sl, case, x.detach(), neutral)
    with torch.cuda.graph(graph):
        found = results(sl, case, x.detach(), neutral)
    graph.replay()
    for name, each in neutral.items():
        each.copy_(arrays[name])
    graph.replay()
    assert_same(found, expected(case)[: len(found)])


@pytest.mark.gpu
def test_with_no_seed_each_replay_draws_anew():
    x, graph = torch.zeros(8, 50257, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        classes = sl.sample(x)

    def replayed():
        graph.replay()
        return classes.tolist()

    torch.manual_seed(1)
    first, second = replayed(), replayed()
    torch.manual_seed(1)
    assert first == replayed() != second
