"""torch.compile, torch.export and the other tracers give what eager calls do."""

import io
import os

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import softlight as sl
from fresh_process import run_script
from torch_cases import CASES, every_case, inputs, leaves, with_gradients, writing

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SHAPES = [(3, 4, 5), (4, 6, 9)]


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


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


def assert_one_graph(function, calls, **options):
    compiled = torch.compile(function, fullgraph=True, **options)
    for tensors, stance in zip(calls, ("default", "fail_on_recompile"), strict=True):
        with torch.compiler.set_stance(stance):
            ours = with_gradients(compiled, tensors)
        assert_close(ours, with_gradients(function, tensors))


def test_one_graph_serves_every_option_and_shape(device):
    calls = [leaves(device, shape=shape) for shape in SHAPES]
    for tensor in calls[0]:
        torch._dynamo.mark_dynamic(tensor, list(range(tensor.ndim)))
    assert_one_graph(every_case, calls, backend="aot_eager")


def test_inductor_with_every_option_and_dynamic_shapes(device):
    """No input is used twice and nothing else is computed, which spares a C++ compiler's minute."""

    def calls(x, first, second, temperature, sink, image, mask, lengths, seed):
        y, lse = sl.softmax(
            x,
            scale=x.shape[-1] ** -0.5,
            softcap=2,
            bias=[first, second],
            temperature=temperature,
            sink=sink,
            mask=mask,
            lengths=lengths,
            causal=True,
            window=(x.shape[-1] // 2, 1),
            diagonal=x.shape[-1] - x.shape[-2],
            dropout=0.25,
            seed=seed,
            return_lse=True,
        )
        return y, lse, sl.logsumexp(sl.log_softmax(image, 1), 2, keepdim=True)

    def arguments(shape):
        (x, first, temperature), (_, second, sink) = (leaves(device, shape=shape) for _ in range(2))
        image = torch.randn(*shape, 2, device=device).contiguous(memory_format=torch.channels_last)
        options = first > -1, (temperature * 4).long(), torch.arange(2, device=device)
        return x, first, second, temperature, sink, image.requires_grad_(), *options

    assert_one_graph(calls, map(arguments, SHAPES), dynamic=True)


def test_out_in_a_graph(device):
    def calls(x, bias, rows, out):
        return *writing(x, bias, rows), sl.softmax(x, out=out)

    tensors = inputs(device)
    out, expected = torch.zeros(2, *tensors[0].shape, device=device).unbind()
    out = out.clone()
    results = torch.compile(calls, backend="aot_eager", fullgraph=True)(*tensors, out)
    assert_close((*results, out), (*calls(*tensors, expected), expected))
    assert out._version > 0


def test_numbers_that_change_and_options_that_are_no_tensors(device):
    def call(x, step):
        scale = 1 / np.sqrt(16)
        options = {"bias": [0.0, 1, 2, 3], "mask": [True, False, True, True], "lengths": 3}
        return sl.softmax(x, scale=scale, dropout=0.5, seed=(1, step), window=step, **options)

    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(call, backend=backend, fullgraph=True)
    x = torch.randn(8, 4, device=device)
    for step in range(2, 7):
        assert_close(compiled(x, step), call(x, step))
    assert backend.frame_count == 2


def test_a_drawn_seed_is_new_each_time_and_shared_with_the_backward_pass(device):
    compiled = torch.compile(
        lambda x: sl.softmax(x, dropout=0.5), backend="aot_eager", fullgraph=True
    )
    x = torch.zeros(256, device=device, requires_grad=True)
    first, second = compiled(x), compiled(x)
    assert not torch.equal(first, second)
    (dx,) = torch.autograd.grad(first.sum(), x)
    assert torch.equal(dx > 0, first > 0)


def test_transforms_inside_a_graph(device):
    def derivatives(x):
        def call(x):
            return sl.logsumexp(x * sl.softmax(x, scale=2))

        return torch.vmap(torch.func.grad(call))(x), torch.func.jvp(call, (x,), (x,))[1]

    x = torch.randn(3, 5, device=device)
    compiled = torch.compile(derivatives, backend="aot_eager", fullgraph=True)
    assert_close(compiled(x), derivatives(x))


def test_a_bad_call_in_a_compiled_function_raises_its_own_error(device):
    x = torch.randn(3, 5, device=device)
    with pytest.raises(TypeError, match="mask has dtype"):
        torch.compile(lambda x: sl.softmax(x, mask=x), backend="eager")(x)


@pytest.mark.parametrize(
    "imports",
    [
        "softlight as sl, sys; assert 'torch' not in sys.modules; import torch",
        "torch, softlight as sl",
    ],
)
def test_the_first_call_of_a_process_may_be_compiled(imports):
    run_script(f"""
        import {imports}
        graphs = []
        def backend(graph, _):
            graphs.append(graph)
            return graph
        compiled = torch.compile(sl.softmax, backend=backend, fullgraph=True)
        x = torch.randn(4, 8)
        for _ in range(2):
            torch.testing.assert_close(compiled(x), torch.softmax(x, -1))
            torch.testing.assert_close(sl.softmax(x), torch.softmax(x, -1))
            import wave  # a new module is no reason to compile again
        assert len(graphs) == 1 and "softlight.softmax" in graphs[0].code
        sl.torch.define_operators()
        assert torch.ops.softlight.loss and torch.ops.softlight.segment_softmax
        sl.torch.enable()  # and the process may end so
    """)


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
    tensors = leaves(device, shape=SHAPES[1])
    loaded = torch.export.load(saved).module()
    assert_close(with_gradients(loaded, tensors), with_gradients(Model(), tensors))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("tracer", ["real", "symbolic", "pre_dispatch", "jit"])
def test_tracers_keep_the_kernel(device, tracer):
    case = CASES["from y"]
    if tracer == "jit":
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
        fresh = [
            each.detach().requires_grad_(each.is_floating_point())
            if torch.is_tensor(each)
            else each
            for each in arguments
        ]
        torch.library.opcheck(op, fresh)


def test_autocast_in_a_graph(device):
    def calls(x):
        with torch.autocast(device, torch.bfloat16):
            return sl.softmax(x), torch.softmax(x, -1)

    x = torch.randn(3, 8, device=device, dtype=torch.bfloat16)
    assert_close(*torch.compile(calls, backend="aot_eager", fullgraph=True)(x))


def test_inductor_among_its_own_kernels(device):
    if device == "cpu" and int(os.environ.get("SOFTLIGHT_TEST_EFFORT", "1")) < 2:
        pytest.skip("needs SOFTLIGHT_TEST_EFFORT=2: it runs a C++ compiler")

    def step(x, out):
        sl.log_softmax(x.detach().mT * 2, out=out, accumulate=True)
        return sl.softmax(x * 0, dropout=0.5) + sl.softmax(x, dropout=0.5, seed=-1) * 0

    x, out = torch.randn(16, 32, device=device), torch.ones(32, 16, device=device)
    compiled = torch.compile(step, fullgraph=True)
    first, second = compiled(x, out), compiled(x, out)
    assert not torch.equal(first, second)
    assert set(first.unique().tolist()) == {0, 2 / 32}
    assert_close(out, 1 + 2 * torch.log_softmax(x.mT * 2, -1))


@pytest.mark.gpu
def test_inductors_cuda_graphs():
    def step(x, bias, rows):
        return *CASES["everything"](x, bias, rows), sl.softmax(x, dropout=0.5).detach() * x

    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True)
    drawn = []
    for _ in range(4):
        tensors = leaves("cuda", torch.float32, shape=(2, 8, 32))
        torch.compiler.cudagraph_mark_step_begin()
        y, lse, dropped = compiled(*tensors)
        drawn.append(dropped == 0)
        ours = with_gradients(lambda *_, results=(y, lse): results, tensors)
        assert_close(ours, with_gradients(CASES["everything"], tensors))
    assert not torch.equal(drawn[2], drawn[3])
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
