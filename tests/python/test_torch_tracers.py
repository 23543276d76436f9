"""torch.export, the other tracers and tensors without values agree with eager calls."""

import io

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import softlight as sl
from torch_cases import CASES, every_case, inputs, leaves, with_gradients, writing

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Calls(TorchDispatchMode):
    """Collects the calls of softlight's operators."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, _types, arguments=(), options=None):
        if op.namespace == "softlight":
            self.seen.append((op, arguments))
        return op(*arguments, **(options or {}))


def layouts(tensors):
    return [(each.shape, each.dtype, torch.empty_like(each).stride()) for each in tensors]


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dynamic_shapes(device, strict):
    class Model(torch.nn.Module):
        def forward(self, x, bias, rows):
            return *CASES["everything"](x, bias, rows), *CASES["plain"](x, bias, rows)

    tensors = inputs(device)
    free = [[torch.export.Dim.DYNAMIC] * tensor.ndim for tensor in tensors]
    program = torch.export.export(Model(), tensors, dynamic_shapes=free, strict=strict)
    saved = io.BytesIO()
    torch.export.save(program.run_decompositions(), saved)
    tensors = leaves(device, shape=(4, 6, 9))
    loaded = torch.export.load(saved).module()
    assert_close(with_gradients(loaded, tensors), with_gradients(Model(), tensors))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("tracer", ["real", "symbolic", "pre_dispatch", "jit"])
def test_tracers_keep_the_kernel(device, tracer):
    case = CASES["from y"]
    if tracer == "jit":
        if not hasattr(torch.jit, "trace"):
            pytest.skip("this PyTorch has no torch.jit.trace")
        traced = torch.jit.trace(case, inputs(device))
    else:
        options = {"pre_dispatch": True} if tracer == "pre_dispatch" else {"tracing_mode": tracer}
        traced = make_fx(case, **options)(*inputs(device))
    tensors = inputs(device)
    assert_close(traced(*tensors), case(*tensors))


@pytest.mark.parametrize("kind", ["meta", "fake"])
def test_tensors_without_values_get_the_layouts_and_errors_of_real_ones(device, kind):
    def calls(*tensors):
        return *with_gradients(every_case, tensors), *writing(*map(torch.detach, tensors))

    real = leaves(device, torch.bfloat16)
    hollow = FakeTensorMode().from_tensor if kind == "fake" else lambda each: each.to("meta")
    x, bias, rows = tensors = [hollow(tensor) for tensor in real]
    expected = layouts(calls(*real))
    with getattr(x, "fake_mode", torch.enable_grad()):
        assert layouts(calls(*tensors)) == expected
        for error, message, options in [
            (IndexError, "dim", {"dim": 3}),
            (ValueError, "bias has shape", {"bias": rows}),
            (ValueError, "temperature", {"temperature": -1}),
            (TypeError, "sink has type str", {"sink": "1"}),
            (TypeError, "lengths has dtype", {"lengths": rows}),
            (ValueError, "out has shape", {"out": bias}),
        ]:
            with pytest.raises(error, match=message):
                sl.softmax(x, **options)


def test_opcheck(device):
    x, bias, rows = inputs(device, shape=(2, 3, 4))
    image = torch.randn(2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last)
    with Calls() as calls:
        with_gradients(CASES["everything"], [each.requires_grad_() for each in (x, bias, rows)])
        assert sl.logsumexp(image, 2, keepdim=True).stride(1) == 1
        sl.dropout_mask(x, 0.5, 1, packed=True)
    assert len(calls.seen) == 4
    for op, arguments in calls.seen:
        fresh = torch.utils._pytree.tree_map_only(
            torch.Tensor,
            lambda each: each.detach().requires_grad_(each.is_floating_point()),
            arguments,
        )
        torch.library.opcheck(op, fresh)
