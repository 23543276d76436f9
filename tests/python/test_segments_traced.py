"""`segment_softmax` under torch.compile, export and the transforms."""

import contextlib
import math

import pytest
import torch
from torch._subclasses import FakeTensorMode

import softlight as sl
from softlight.compat import pyg
from sparse_reference import by_segment

INDEX, OFFSETS = [2, 0, 2, 2, 5], [0, 0, 3, 5]


@pytest.mark.parametrize("by", ["offsets", "index"])
def test_opcheck(device, by):
    values = torch.randn(3, 5, device=device).T.requires_grad_()
    offsets, index = (torch.tensor(each, device=device) for each in (OFFSETS, INDEX))
    segments = (offsets, None, None, None) if by == "offsets" else (None, index, 6, None)
    others = *segments, 0, by == "index", 0.5, 1.0, None
    sl.segment_softmax(values, index=index)  # the first call defines the operators
    torch.library.opcheck(torch.ops.softlight.segment_softmax.default, (values, *others))
    arrays = torch.randn(5, 3, device=device), -torch.rand(5, 3, device=device).requires_grad_()
    torch.library.opcheck(torch.ops.softlight.segment_softmax_backward.default, (*arrays, *others))


def test_one_graph_serves_graphs_of_any_size(device):
    def layer(values, index, offsets, prepared):
        first = pyg.softmax(values, index, num_nodes=values.shape[0] + 1)
        second = sl.segment_softmax(first * values, offsets=offsets, log=True, scale=2)
        return sl.segment_softmax(second, index=prepared)

    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend)
    for size, stance in ((7, "default"), (12, "fail_on_recompile")):
        values = torch.randn(size, 3, device=device, requires_grad=True)
        index, grad = torch.randint(4, (size,), device=device), torch.randn_like(values)
        offsets = torch.tensor([0, 2, size], device=device)
        arguments = values, index, offsets, sl.PreparedIndex(index)
        with torch.compiler.set_stance(stance):
            results = [function(*arguments) for function in (compiled, layer)]
        torch.testing.assert_close(*((y, torch.autograd.grad(y, values, grad)) for y in results))


def test_a_jagged_tensor_compiles_whole(device):
    values = torch.randn(5, 3, device=device, requires_grad=True)
    x = torch.nested.nested_tensor_from_jagged(values, torch.tensor(OFFSETS, device=device))
    y = torch.compile(lambda x: sl.softmin(x, 1), fullgraph=True, backend="aot_eager")(x)
    results = y.values().cpu(), by_segment(values, [1, 1, 1, 2, 2], scale=-1).float()
    grad = torch.randn(5, 3)
    torch.testing.assert_close(*((y, torch.autograd.grad(y, values, grad)) for y in results))


def test_export_keeps_the_operator():
    class Layer(torch.nn.Module):
        def forward(self, values, index):
            return sl.segment_softmax(values, index=index)

    arguments = torch.randn(5, dtype=torch.float64), torch.tensor(INDEX)
    program = torch.export.export(Layer(), arguments)
    assert "softlight.segment_softmax" in str(program.graph)
    torch.testing.assert_close(program.module()(*arguments), by_segment(*arguments))


@pytest.mark.parametrize("segments", [{"index": INDEX}, {"offsets": OFFSETS}], ids=["ids", "runs"])
@pytest.mark.parametrize("log", [False, True])
def test_derivatives_of_every_kind(device, segments, log):
    def call(values):
        return sl.segment_softmax(values, dim=-1, log=log, scale=0.7, **segments)

    values = torch.randn(2, 5, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(call, values, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(call, values, fast_mode=True)
    torch.testing.assert_close(torch.vmap(call)(values), call(values))
    torch.testing.assert_close(torch.func.jacfwd(call)(values), torch.func.jacrev(call)(values))


@pytest.mark.parametrize("log", [False, True])
def test_a_segment_of_nothing_but_minus_infinity_has_no_tangent(log):
    values = torch.tensor([-math.inf, 1, -math.inf, -math.inf, 2])
    _, tangent = torch.func.jvp(
        lambda values: sl.segment_softmax(values, index=INDEX, log=log), (values,), (torch.rand(5),)
    )
    assert tangent.tolist() == [0] * 5


def ids(*shape, dtype=torch.int64):
    return torch.zeros(shape, dtype=dtype)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    "arguments",
    [
        lambda: (torch.zeros(5), {"index": ids(3)}),
        lambda: (torch.zeros(5), {"index": ids(5), "dim": 7}),
        lambda: (torch.zeros(5), {"index": ids(5), "dim": 0.0}),
        lambda: (torch.zeros(5), {"index": ids(5, 1)}),
        lambda: (torch.zeros(5), {"index": ids(5, dtype=torch.float32)}),
        lambda: (torch.zeros(5), {"index": ids(5), "num_segments": -1}),
        lambda: (torch.zeros(5), {"index": ids(5), "num_segments": 1.5}),
        lambda: (torch.zeros(5), {"index": ids(5), "scale": math.inf}),
        lambda: (torch.zeros(5), {"index": ids(5), "log": "yes"}),
        lambda: (torch.zeros(5), {"index": "first"}),
        lambda: (torch.zeros(5), {"offsets": ids(0)}),
        lambda: (torch.zeros(5), {"offsets": ids(2, 2)}),
        lambda: (torch.zeros(()), {"index": ids(1)}),
        lambda: (torch.zeros([1] * 17), {"index": ids(1)}),
        lambda: (ids(5), {"index": ids(5)}),
    ],
)
def test_tensors_without_values_get_the_eager_calls_errors(arguments, backward):
    errors = []
    for context in (contextlib.nullcontext(), torch.device("meta"), FakeTensorMode()):
        with context:
            values, options = arguments()
            call = sl.segment_softmax_backward if backward else sl.segment_softmax
            with pytest.raises((TypeError, ValueError, IndexError)) as caught:
                call(*[values] * (1 + backward), **options)
        errors.append((caught.type, str(caught.value).replace("FakeTensor", "Tensor")))
    assert errors[0] == errors[1] == errors[2]


def test_a_meta_gradient_must_fit():
    y, index = torch.zeros(5, device="meta"), ids(5).to("meta")
    with pytest.raises(ValueError, match=r"grad has shape \(4,\)"):
        sl.segment_softmax_backward(y[:4], y, index=index)
    with pytest.raises(ValueError, match="index is on cpu"):
        sl.segment_softmax_backward(y, y, index=ids(5))
