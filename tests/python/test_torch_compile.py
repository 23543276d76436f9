"""torch.compile gives what eager calls do."""

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import softlight as sl
from effort import EFFORT, thorough
from fresh_process import run_script
from torch_cases import CASES, every_case, inputs, leaves, with_gradients, writing

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SHAPES = [(3, 4, 5), (4, 6, 9)]


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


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


def test_an_axis_that_changes_beside_arrays_whose_shapes_are_judged(device):
    def calls(x, dim):
        mask, temperature = x > -1, x.new_tensor(2.0)
        loss = sl.cross_entropy(x, x.sigmoid() * mask, dim=dim, mask=mask)
        return sl.softmax(x, dim, mask=mask), sl.logsumexp(x, (0, dim), sink=temperature), loss

    compiled = torch.compile(calls, fullgraph=True, dynamic=True, backend="aot_eager")
    x = torch.randn(SHAPES[0], device=device)
    for dim in (2, 1, -1):
        assert_close(compiled(x, dim), calls(x, dim))


def test_sizes_that_depend_on_data(device):
    def calls(x, chosen, target):
        rows, classes = x[chosen], target[chosen]
        y, lse = sl.softmax(rows.transpose(0, 2), bias=rows.transpose(0, 2), return_lse=True)
        reduced = lse.sum() + sl.logsumexp(rows.mT, keepdim=True).sum() + y.square().sum()
        return reduced + sl.cross_entropy(rows.mT, classes, dim=1)

    x = torch.randn(4, 3, 5, device=device, requires_grad=True)
    target = torch.randint(5, (4, 3), device=device)
    tensors = [(x, torch.arange(4, device=device) < count, target) for count in (3, 1)]
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_one_graph(calls, tensors, backend="aot_eager")


def test_each_call_has_its_own_limit_of_graphs():
    x = torch.randn(3, 5)
    with torch._dynamo.config.patch(recompile_limit=1):
        for call in (sl.softmax, sl.log_softmax):
            assert_close(torch.compile(call, backend="eager", fullgraph=True)(x), call(x))
        for call in (sl.softmax_backward, sl.log_softmax_backward):
            assert_close(torch.compile(call, backend="eager", fullgraph=True)(x, x), call(x, x))


def test_a_drawn_seed_is_new_each_time_and_shared_with_the_backward_pass(device):
    compiled = torch.compile(
        lambda x: sl.softmax(x, dropout=0.5), backend="aot_eager", fullgraph=True
    )
    x = torch.zeros(256, device=device, requires_grad=True)
    first, second = compiled(x), compiled(x)
    assert not torch.equal(first, second)
    (dx,) = torch.autograd.grad(first.sum(), x)
    assert torch.equal(dx > 0, first > 0)


def test_checkpointing_inference_and_a_graph_break(device):
    def model(x):
        y = checkpoint(lambda x: sl.softmax(x.sin(), dropout=0.5), x, use_reentrant=False)
        torch._dynamo.graph_break()
        return y, sl.softmax(x, scale=np.float32(2), temperature=np.float64(2))

    compiled = torch.compile(model, backend="aot_eager")
    x = torch.zeros(256, device=device, requires_grad=True)
    dropped, whole = compiled(x)
    assert torch.equal(torch.autograd.grad(dropped.sum(), x)[0] > 0, dropped > 0)
    with torch.inference_mode():
        assert_close(compiled(x.clone())[1], whole)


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
        pytest.param("torch, softlight as sl", marks=thorough),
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


def test_autocast_in_a_graph(device):
    def calls(x):
        with torch.autocast(device, torch.bfloat16):
            return sl.softmax(x), torch.softmax(x, -1)

    x = torch.randn(3, 8, device=device, dtype=torch.bfloat16)
    assert_close(*torch.compile(calls, backend="aot_eager", fullgraph=True)(x))


def test_inductor_among_its_own_kernels(device):
    if device == "cpu" and EFFORT < 2:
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


def test_a_compiled_function_that_runs_the_backward_pass():
    x = torch.randn(3, 4, requires_grad=True)
    torch.compile(lambda x: sl.softmax(x).square().sum().backward(), backend="eager")(x)
    torch.testing.assert_close(x.grad, torch.autograd.grad(x.softmax(-1).square().sum(), x)[0])
