"""The losses' gradients in eager PyTorch."""

import itertools
import math

import pytest
import torch
from torch.nn import functional

import softlight as sl
from loss_reference import CASES, as_tuple, assert_all_close, expected, tensors


@pytest.mark.parametrize("shape", [(7,), (9, 7), (4, 7, 3, 2)])
@pytest.mark.parametrize("soft", [False, True])
def test_every_mix_agrees_with_pytorch(shape, soft, device):
    axis = min(1, len(shape) - 1)
    real = {"dtype": torch.float64, "device": device}
    mixes = itertools.product(
        [None, torch.rand(7, **real) + 0.1],
        [-100] if soft else [-100, 2],
        [0.0, 0.3, 1.0],
        ["mean", "sum", "none"],
    )
    for weight, ignored, smoothing, reduction in mixes:
        logits = (3 * torch.randn(shape, **real)).requires_grad_()
        if soft:
            target = torch.rand(shape, **real).requires_grad_()
        else:
            target = torch.randint(3, 7, logits.sum(axis).shape, device=device)
            target.view(-1)[1::3] = ignored
        options = {"weight": weight, "ignore_index": ignored, "reduction": reduction}
        ours = sl.cross_entropy(logits, target, dim=axis, label_smoothing=smoothing, **options)
        theirs = functional.cross_entropy(logits, target, label_smoothing=smoothing, **options)
        upstream, inputs = torch.randn_like(theirs), (logits, target)[: 1 + soft]
        assert_all_close(
            *((loss, *torch.autograd.grad(loss, inputs, upstream)) for loss in (ours, theirs))
        )


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("inplace", [False, True])
def test_gradients(case, inplace, device):
    name, arrays, options = CASES[case]
    _, upstream, gradients = expected(case)
    given = tensors(arrays, device)
    results = as_tuple(getattr(sl, name)(**given, **options, inplace_backward=inplace))
    assert given["logits"].tolist() == arrays["logits"].tolist()
    torch.autograd.backward(results, [each.to(device) for each in upstream])
    assert_all_close([given[key].grad for key in gradients], gradients.values())
    overwritten = given.pop("logits") if inplace else None
    assert not inplace or overwritten.grad.data_ptr() == overwritten.data_ptr()
    assert all(tensor.tolist() == arrays[key].tolist() for key, tensor in given.items())


def test_an_ignored_row_has_no_gradient(device):
    for filling in (0, math.nan):
        logits = torch.tensor([[filling] * 2, [0.0, 0.0]], device=device, requires_grad=True)
        losses = sl.cross_entropy(logits, torch.tensor([-100, 1], device=device), reduction="none")
        losses.backward(torch.tensor([0.0, 2.0], device=device))
        assert logits.grad.tolist() == [[0, 0], [1, -1]]


def test_a_gradient_through_the_second_result_alone(device):
    logits = torch.randn(2, 5, dtype=torch.float64, device=device, requires_grad=True)
    target, upstream = torch.tensor([-100, 1], device=device), torch.randn_like(logits[:, 0])
    logs = logits.log_softmax(-1)
    for ours, theirs in (
        (sl.cross_entropy(logits, target, return_lse=True)[1], logits.logsumexp(-1)),
        (sl.log_probs(logits, target, entropy=True)[1], -(logs.exp() * logs).sum(-1)),
    ):
        assert_all_close(*(torch.autograd.grad(each, logits, upstream) for each in (ours, theirs)))


def test_a_weight_that_wants_a_gradient_is_refused():
    with pytest.raises(ValueError, match="weight requires grad"):
        sl.cross_entropy(torch.ones(1, 2), [0], weight=torch.ones(2, requires_grad=True))


@pytest.mark.gpu
def test_a_cuda_graph_replays_both_passes():
    """Capture also fails on any wait for the GPU, by softlight or by PyTorch."""
    logits = torch.zeros(8, 3000, device="cuda", requires_grad=True)
    target, graph = torch.arange(8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = sl.cross_entropy(logits, target, label_smoothing=0.1)
        (gradient,) = torch.autograd.grad(loss, logits)
    logits.detach().normal_()
    target[3] = -100
    graph.replay()
    exact = logits.detach().double().requires_grad_()
    right = functional.cross_entropy(exact, target, label_smoothing=0.1)
    assert_all_close([loss, gradient], [right, *torch.autograd.grad(right, exact)])
