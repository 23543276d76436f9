"""A program's dispatch modes and tensor subclasses see the operators that softlight 0.1 had."""

import functools

import pytest
import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import softlight as sl

ops = torch.ops.softlight
CLASSES = torch.tensor([0, 4, -100, 2])

# The operator of each, and a call on x of shape (4, 5) and v of shape (5,).
CALLS = {
    "plain": ("softmax", lambda x, v: sl.softmax(x + v, 0)),
    "scores": ("softmax", lambda x, v: sl.softmin(x, scale=2, bias=[v, x], window=2, softcap=3)),
    "lse": ("softmax", lambda x, v: sl.log_softmax(x, bias=v, return_lse=True)[1]),
    "logsumexp": ("softmax", lambda x, v: sl.logsumexp(x, None, bias=v, dtype=torch.float64)),
    "sink": ("softmax", lambda x, v: sl.softmax(x, sink=v[:4], empty="nan")),
    "temperature": ("softmax", lambda x, v: sl.softmax(x, temperature=v[:4].exp(), sink=0.5)),
    "dropout": ("softmax", lambda x, v: sl.softmax(x, bias=v, dropout=0.5, seed=(1, 2))),
    "mean": ("loss", lambda x, v: sl.cross_entropy(x, CLASSES, bias=v, label_smoothing=0.1)),
    "soft": ("loss", lambda x, v: sl.cross_entropy(x + v, x.sigmoid(), reduction="sum")),
    "picks": ("loss", lambda x, v: sum(sl.log_probs(x, CLASSES.abs() % 5, bias=v, entropy=True))),
    "segments": ("segment_softmax", lambda x, v: sl.segment_softmax(x + v, index=CLASSES % 2)),
}


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, _types, arguments=(), options=None):
        self.seen += [function] if function.namespace == "softlight" else []
        return function(*arguments, **(options or {}))


@pytest.fixture
def inputs():
    sl.torch.define_operators()
    return torch.randn(4, 5, requires_grad=True), torch.randn(5, requires_grad=True)


def step(call, inputs):
    result = call(*inputs)
    return result, *torch.autograd.grad(result.square().sum(), inputs)


@pytest.mark.parametrize(("name", "call"), CALLS.values(), ids=CALLS)
def test_a_mode_sees_both_passes(name, call, inputs):
    with Watch() as watch:
        results = step(call, inputs)
    assert_close(results, step(call, inputs))
    assert watch.seen[0] is getattr(ops, name).default
    assert watch.seen[1] is getattr(ops, f"{name}_backward").default


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(("name", "call"), CALLS.values(), ids=CALLS)
def test_a_mode_sees_them_without_autograd(name, call, mode, inputs):
    with mode(), Watch() as watch:
        result = call(*inputs)
    assert_close(result, call(*inputs))
    assert watch.seen == [getattr(ops, name).default]


def test_a_mode_sees_the_other_calls(inputs):
    x = inputs[0].detach()
    with Watch() as watch:
        results = sl.dropout_mask(x, 0.5, 7), sl.softmax_backward(x, x=x), sl.softmax(x, out=x + 1)
    assert_close(results, (sl.dropout_mask(x, 0.5, 7), sl.softmax_backward(x, x=x), sl.softmax(x)))
    assert watch.seen == [
        ops.dropout_mask.default,
        ops.softmax_backward.default,
        ops.softmax.default,
    ]


def test_the_gradient_of_a_soft_target_follows_that_of_the_logits(inputs):
    with Watch() as watch:
        step(CALLS["soft"][1], inputs)
    assert watch.seen == [ops.loss.default, ops.loss_backward.default, ops.softmax.default]


def test_an_option_that_came_later_stays_packed(inputs):
    def call(x, v):
        return sum(sl.softmax(x, bias=v, dropout=0.5, seed=1, return_undropped=True))

    with Watch() as watch:
        results = step(call, inputs)
    assert_close(results, step(call, inputs))
    assert {*watch.seen} == {ops.softmax.packed, ops.softmax_backward.packed}


@pytest.mark.parametrize(("name", "call"), CALLS.values(), ids=CALLS)
def test_a_subclass_sees_them(name, call, inputs):
    seen = set()

    class Wrapper(torch.Tensor):
        def __new__(cls, inner):
            outer = cls._make_wrapper_subclass(cls, inner.shape, inner.stride(), dtype=inner.dtype)
            outer.inner = inner
            return outer

        @classmethod
        def __torch_dispatch__(cls, function, _types, arguments=(), options=None):
            seen.add(function)
            arguments, options = tree_map_only(cls, lambda x: x.inner, (arguments, options or {}))
            return tree_map_only(torch.Tensor, cls, function(*arguments, **options))

    results = step(call, [Wrapper(each.detach()).requires_grad_() for each in inputs])
    assert_close([each.inner for each in results], step(call, inputs))
    assert {getattr(ops, name).default, getattr(ops, f"{name}_backward").default} <= seen


def selective(call, kept):
    contexts = functools.partial(create_selective_checkpoint_contexts, kept)
    return lambda *inputs: checkpoint(
        lambda *given: call(*given).sin(), *inputs, use_reentrant=False, context_fn=contexts
    )


@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize(("name", "call"), CALLS.values(), ids=CALLS)
def test_a_selective_checkpoint_keeps_what_its_policy_names(name, call, keeps, inputs):
    op = getattr(ops, name).default
    with Watch() as watch:
        result = selective(call, [op] if keeps else [])(*inputs)
        result.sum().backward(inputs=inputs[:1])
    assert watch.seen.count(op) == 2 - keeps
    assert_close(inputs[0].grad, torch.autograd.grad(call(*inputs).sin().sum(), inputs[0])[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize("case", ["plain", "mean"])
def test_a_compiled_checkpoint_does_too(case, keeps, inputs):
    (name, call), graphs = CALLS[case], []

    def compiler(module, _inputs):
        graphs.append([node.target for node in module.graph.nodes])
        return make_boxed_func(module)

    backend = aot_autograd(fw_compiler=compiler, partition_fn=min_cut_rematerialization_partition)
    torch.compiler.reset()
    function = selective(call, [getattr(ops, name).default] if keeps else [])
    compiled = torch.compile(function, backend=backend, fullgraph=True)
    assert_close(step(compiled, inputs), step(function, inputs))
    assert [graph.count(getattr(ops, name).packed_kernel) for graph in graphs] == [1, 1 - keeps]


def released_loss(x, target, is_cross_entropy):
    options = 1.0, None, 1.0, None, False, None, None, is_cross_entropy, -1, -100, 0.0, 0.0
    return torch.ops.softlight.loss.default(x, target, *[None] * 7, *options, False, False, False)


def test_the_loss_exports_for_any_number_of_classes():
    class Model(torch.nn.Module):
        def forward(self, x, target):
            return released_loss(x, target, True)[0]

    sl.torch.define_operators()
    target, classes = torch.tensor([0, 1, 2, 1]), torch.export.Dim("classes", min=3, max=5000)
    shapes = {1: classes}, None
    program = torch.export.export(Model(), (torch.randn(4, 10), target), dynamic_shapes=shapes)
    for width in (7, 400):
        x = torch.randn(4, width)
        expected = torch.nn.functional.cross_entropy(x, target, reduction="none")
        torch.testing.assert_close(program.module()(x, target), expected)


def test_the_state_of_one_pick_from_few_classes_is_written(device):
    sl.torch.define_operators()
    x, index = torch.randn(4, 10, device=device), torch.tensor([[0], [3], [9], [3]], device=device)
    state = released_loss(x, index, False)[3].view(torch.float64).view(4, -1)
    assert torch.equal(state[:, 0], x.amax(1).double())
    assert torch.equal(state[:, -1:], x.gather(1, index).double())


@pytest.mark.parametrize("width", [3, 255, 256])
def test_the_state_is_the_same_under_a_tracer_of_any_width(width, device):
    sl.torch.define_operators()
    x, target = torch.randn(4, width, device=device), torch.tensor([0, 1, 2, 1], device=device)
    torch.compiler.reset()
    traced = torch.compile(released_loss, backend="aot_eager", dynamic=True, fullgraph=True)
    state = released_loss(x, target, True)[3]
    assert state.numel() > 0
    assert state.any() == (width >= 256)
    assert torch.equal(traced(x, target, True)[3], state)


@pytest.mark.parametrize("width", [5, 300])
def test_a_checkpoint_saves_the_same_state_with_a_mode_around_one_pass(width):
    x, target = torch.randn(4, width, requires_grad=True), torch.tensor([0, 1, 2, 1])
    losses = functools.partial(sl.cross_entropy, target=target, reduction="none")
    with FlopCounterMode(display=False):
        loss = checkpoint(losses, x, use_reentrant=False).sum()
    expected = torch.nn.functional.cross_entropy(x, target, reduction="sum")
    torch.testing.assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(expected, x))
