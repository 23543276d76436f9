"""Decomposed programs give the eager calls' results, in PyTorch and in ONNX Runtime."""

import math
from pathlib import Path

import onnxruntime
import pytest
import torch
from torch.export import Dim
from torch.utils._python_dispatch import TorchDispatchMode

import softlight as sl
import softlight.nn
from effort import EFFORT, sampled, thorough
from mixed_calls import KINDS, Mix, mix
from softlight import decompositions

RELEASED = Path(__file__).resolve().parents[1] / "released" / "0.1.0"
TABLE = decompositions.table()


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(*inputs)


class Decomposing(TorchDispatchMode):
    """Runs the table on real tensors, which is a hundred times as quick as an export."""

    count = 0

    def __torch_dispatch__(self, op, _types, args=(), kwargs=None):
        if op.namespace != "softlight":
            return op(*args, **(kwargs or {}))
        self.count += 1
        with self:
            return TABLE[op](*args)


def decomposed(program):
    plain = program.run_decompositions(decompositions.table())
    assert "softlight" not in {getattr(node.target, "namespace", "") for node in plain.graph.nodes}
    return plain


def exported(function, *inputs, **options):
    return decomposed(torch.export.export(Model(function).eval(), (inputs,), **options))


def in_onnx_runtime(program):
    model = torch.onnx.export(program, verbose=False).model_proto
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def run(inputs):
        feed = {
            at.name: each.numpy() for at, each in zip(session.get_inputs(), inputs, strict=True)
        }
        return [torch.from_numpy(each) for each in session.run(None, feed)]

    return run


def assert_same(actual, expected, what=""):
    """The bounds allow for scores up to about 50, whose rounding shows in a logarithm."""
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype is torch.int64:  # the indices of a NaN row are any
            got = torch.where(expected[0].isnan(), wanted, got)
        bound = 1e-12 if wanted.dtype is torch.float64 else 1e-5
        bound = torch.finfo(wanted.dtype).eps if wanted.element_size() == 2 else bound
        torch.testing.assert_close(
            got, wanted, rtol=bound, atol=bound, equal_nan=True, msg=lambda text: f"{what}: {text}"
        )


def assert_decomposes(function, what=""):
    with Decomposing() as mode:
        actual = function()
    assert mode.count
    assert_same(actual, function(), what)


@pytest.mark.parametrize("name", KINDS)
def test_mixes_of_options(name):
    dtypes = torch.float32, torch.float32, torch.float64, torch.float16, torch.bfloat16
    for seed in range(40 * EFFORT):
        call = mix(name, seed, dtypes=dtypes)
        if "hidden" not in call.tensors:  # which only a tracer sees as an operator
            assert_decomposes(call, f"seed {seed}")


LOWEST = torch.finfo(torch.float32).min


@pytest.mark.parametrize(
    ("x", "options"),
    [
        ([[LOWEST] * 3, [3e38, 3e38, 0]], {"temperature": 0.01}),
        ([[LOWEST] * 3, [3e38, 3e38, 0]], {"scale": 8.0, "sink": 1.0}),
        ([[1.0, 1, -2]], {"temperature": 1e-50}),
        ([[1.0, 1, -2]], {"softcap": 1e50}),
        (3.0, {}),
        ([[], []], {"sink": 2.0}),
        ([[], []], {}),
    ],
)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_extreme_numbers_and_shapes(name, x, options):
    assert_decomposes(Mix(name, {"x": torch.tensor(x)}, {"return_lse": True, **options}))


def test_a_class_out_of_range_gives_nan_as_on_a_gpu():
    x, classes = torch.zeros(4, 2), torch.tensor([2, -1, -100, 1])
    with Decomposing():
        results = sl.cross_entropy(x, classes, reduction="none"), -sl.log_probs(x, classes)
    assert_same(results, [torch.tensor([math.nan, math.nan, 0, math.log(2)])] * 2)


@pytest.mark.parametrize("call", [sl.kl_divergence, sl.js_divergence])
def test_a_divergence_of_close_rows_keeps_its_digits(call):
    x = torch.randn(1000)
    y = x + 1e-4 * torch.randn(1000) + 10
    with Decomposing():
        close = call(x, y)
    assert abs(close / call(x.double(), y.double()) - 1) < 1e-3


def test_gradients_that_a_program_holds():
    x, sink, grad = torch.randn(3, 5), torch.randn(3), torch.randn(3, 5)
    leaves = x.requires_grad_(), sink.requires_grad_()

    def gradients():
        y = sl.softmax(x, sink=sink, causal=True) + sl.kl_divergence(x, grad)
        return torch.autograd.grad(y + sl.log_probs(x, None)[:, None], leaves, grad)

    assert_decomposes(gradients)


def assert_mixes_export(seeds, shapes=((3, 4, 6),)):
    """In one model. It is traced at the first of `shapes`, and is dynamic if there are more."""
    runs = [[mix(name, seed, shape) for name, seed in seeds] for shape in shapes]
    first = runs[0]

    def tensors(calls):
        return [each for call in calls for each in call.tensors.values()]

    def function(*inputs):
        left = iter(inputs)
        return [call({name: next(left) for name in call.tensors}) for call in first]

    axes = tuple(dict.fromkeys(range(each.ndim), Dim.AUTO) for each in tensors(first))
    program = exported(function, *tensors(first), dynamic_shapes=(axes,) if runs[1:] else None)
    run = in_onnx_runtime(program)
    for calls in runs:
        results = iter(run(tensors(calls)))
        for seed, call in zip(seeds, calls, strict=True):
            expected = call()
            assert_same([next(results) for _ in expected], expected, seed)


@thorough
def test_mixes_in_onnx_runtime():
    seeds = {"softmax": 1, "softmin": 6, "cross_entropy": 7, "js_divergence": 2, "topk_softmax": 0}
    assert_mixes_export(seeds.items())


@thorough
@pytest.mark.parametrize("name", KINDS)
def test_mixes_with_dynamic_shapes_in_onnx_runtime(name):
    assert_mixes_export([(name, seed) for seed in range(3 * EFFORT)], [(3, 4, 6), (5, 3, 9)])


def test_a_model_with_dynamic_shapes_in_onnx_runtime():
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            sink = torch.nn.Parameter(torch.randn(()))
            self.softmax = sl.nn.Softmax(causal=True, window=3, sink=sink, dropout=0.5)
            self.head = sl.nn.LinearCrossEntropyLoss(4, 7, bias=True, label_smoothing=0.1)

        def forward(self, q, k, lengths, target):
            weights = self.softmax(q @ k.mT, lengths=lengths, scale=k.shape[1] ** -0.5)
            return weights, self.head(weights @ k, target)

    def inputs(batch, queries, keys):
        lengths, target = torch.arange(batch)[:, None] * 2, torch.randint(7, (batch, queries))
        target[0, 0] = -100
        return torch.randn(batch, queries, 4), torch.randn(batch, keys, 4), lengths, target

    model, both = Network().eval(), {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    shapes = (both, both, {0: Dim.DYNAMIC}, both)
    run = in_onnx_runtime(exported(model, *inputs(3, 5, 6), dynamic_shapes=(shapes,)))
    for given in (inputs(6, 9, 8), inputs(2, 1, 2)):
        assert_same(run(given), [each.detach() for each in model(*given)])


def test_bf16_is_widened_before_any_arithmetic():
    """ONNX Runtime converts and moves bf16 on the CPU, but does not compute in it."""
    seen = set()

    class Watching(Decomposing):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if any(torch.is_tensor(each) and each.dtype is torch.bfloat16 for each in args):
                seen.add(op)
            return super().__torch_dispatch__(op, types, args, kwargs)

    for name in KINDS:
        for seed in range(10):
            call = mix(name, seed, dtypes=[torch.bfloat16])
            if "hidden" not in call.tensors:
                with Watching():
                    call()
    assert torch.ops.aten._to_copy.default in seen
    assert not [op for op in seen if {torch.Tag.pointwise, torch.Tag.reduction} & {*op.tags}]


@thorough
def test_a_bf16_model_in_onnx_runtime():
    def function(x, other, weight, target):
        x, other, weight = (each.bfloat16() for each in (x, other, weight))
        results = (
            sl.softmax(x, bias=other, causal=True, softcap=5.0, sink=weight[0]),
            sl.cross_entropy(x, target, dim=-1, weight=weight, label_smoothing=0.1),
            sl.kl_divergence(x, other),
            sl.truncated_softmax(x, top_p=0.8),
            sl.segment_softmax(x, index=target[0] % 2, num_segments=2, dim=1),
        )
        return [each.float() for each in results]  # NumPy has no bf16

    inputs = *torch.randn(2, 3, 4, 5), torch.rand(5), torch.randint(5, (3, 4))
    results = in_onnx_runtime(exported(function, *inputs))(inputs), function(*inputs)
    assert_same(*([each.bfloat16() for each in listed] for listed in results))


def test_results_have_the_operators_strides():
    x, mask = torch.randn(2, 3, 4), (torch.rand(4, 3, 2) < 0.8).permute(2, 1, 0)

    def function(x, mask):
        turned = sl.softmax(x.permute(2, 0, 1), 0, mask=mask.permute(2, 0, 1))
        return sl.softmax(x, mask=mask).view(-1), turned.permute(1, 2, 0).view(-1)

    assert_same(exported(function, x, mask, strict=True).module()((x, mask)), function(x, mask))


@thorough
def test_a_projection_that_dynamo_traced_and_pytorch_decomposed():
    def function(hidden, weight, teacher):
        return [sl.js_divergence(sl.Projection(hidden, weight), teacher[:, :-1])]

    inputs = torch.randn(2, 3, 4), torch.randn(5, 4), torch.randn(2, 4, 5)
    program = torch.export.export(Model(function), (inputs,), strict=True)
    for each in (program, program.run_decompositions()):
        assert_same(decomposed(each).module()(inputs), function(*inputs))


@pytest.mark.parametrize(
    "name", sampled(["dense", "losses", "loss_gradient", "segments"], "segments")
)
def test_released_programs(name):
    program = torch.export.load(RELEASED / f"{name}.pt2")
    inputs = program.example_inputs[0]
    if name == "dense":
        with pytest.raises(NotImplementedError, match=r"softmax has dropout=0\.25"):
            decomposed(program)
        whole = program.module()
        (output,) = whole.graph.find_nodes(op="output")
        kept = [each if at in (3, 4, 6) else None for at, each in enumerate(output.args[0])]
        output.args = (tuple(kept),)
        whole.graph.eliminate_dead_code()
        whole.recompile()
        program = torch.export.export(whole, inputs)
    results = decomposed(program).module()(*inputs), program.module()(*inputs)
    assert_same(*([each for each in listed if each is not None] for listed in results))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: sl.softmin(x, dropout=0.1), r"softmin has dropout=0\.1.*eval\(\)"),
        (lambda x: sl.softmax(x, dropout=0.1, seed=3), "softmax has dropout"),
        (lambda x: sl.dropout_mask(x, 0.1, 3), "dropout_mask draws"),
        (lambda x: sl.sample(x, seed=3), "sample draws"),
    ],
)
def test_what_draws_random_numbers_is_refused(function, words):
    with pytest.raises(NotImplementedError, match=words):
        exported(function, torch.randn(2, 3))


def test_the_table_has_every_operator_that_gives_a_result():
    schemas = [each for each in torch._C._jit_get_all_schemas() if each.name[:11] == "softlight::"]
    names = {(each.name, each.overload_name) for each in schemas if each.returns}
    assert names - {(op._schema.name, op._schema.overload_name) for op in TABLE} == {
        ("softlight::one_example", "")  # which only an eager backward pass calls
    }
