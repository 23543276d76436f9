"""Calls on a Projection in PyTorch, against the same calls on stored logits."""

import contextlib
import functools
import gc
import math

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import softlight as sl
from effort import sampled
from projection_cases import case
from softlight._frontends.torch import chunks

pytestmark = pytest.mark.filterwarnings("ignore:mask has shape")
assert_same = functools.partial(torch.testing.assert_close, rtol=1e-12, atol=1e-12)


def check(own, device="cpu", wrap=lambda call: call):
    tensors = own.tensors(device)
    found = own.differentiated(wrap(own.call)(tensors), tensors)
    assert_same([each.cpu() for each in found], own.expected())


def head(rows=12, features=4, classes=13, dtype=torch.float64, device="cpu"):
    """([hidden, weight, bias], target)."""
    shapes = (rows, features), (classes, features), (classes,)
    parts = [torch.randn(shape, device=device).to(dtype).requires_grad_() for shape in shapes]
    return parts, torch.randint(classes, (rows,), device=device)


def with_gradients(loss, inputs, **options):
    return [loss, *torch.autograd.grad(loss.sum(), inputs, **options)]


def stored(parts, target, **options):
    loss = functional.cross_entropy(functional.linear(*parts), target, **options)
    return with_gradients(loss, parts)


def assert_near(found, right, dtype):
    """For 16-bit logits, whose own rounding leaves this much of each array's norm."""
    for own, exact in zip(found, right, strict=True):
        assert (own.double() - exact).norm() <= 2 * torch.finfo(dtype).eps * exact.norm()


def exactly(parts, dtype):
    return [each.detach().to(dtype).double().requires_grad_() for each in parts]


@pytest.mark.parametrize("seed", range(400))
def test_seeded_calls(seed):
    check(case(seed))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(8))
def test_seeded_calls_on_a_gpu(seed):
    check(case(seed, rows=(2, 5)), "cuda")


@pytest.fixture
def padded(monkeypatch):
    """Has the CPU pad the classes, as a GPU does."""
    plan = chunks.plan
    monkeypatch.setattr(chunks, "plan", lambda *given: (plan(*given)[0], 16))


@pytest.mark.usefixtures("padded")
@pytest.mark.parametrize("seed", range(40))
def test_padded_classes(seed):
    check(case(seed))


@pytest.mark.usefixtures("padded")
@pytest.mark.parametrize("chunk_bytes", [None, 1])
def test_padding_takes_no_nan_from_an_ignored_row(chunk_bytes):
    (hidden, weight, _), target = head()
    hidden.detach()[3], target[3] = math.nan, -100
    loss = sl.linear_cross_entropy(hidden, weight.detach(), target, chunk_bytes=chunk_bytes)
    right = sl.cross_entropy(hidden @ weight.T, target)
    assert_same(with_gradients(loss, hidden), with_gradients(right, hidden))


def weights_gradient(hidden, classes, upstream, **options):
    weight = hidden.new_zeros(classes, 1).requires_grad_()
    target = hidden.new_zeros(len(hidden), dtype=torch.int64)
    loss = sl.linear_cross_entropy(hidden, weight, target, **options)
    return torch.autograd.grad(loss, weight, loss.new_tensor(upstream))[0][:, 0]


def test_an_f16_gradient_is_scaled_before_it_is_rounded(device):
    hidden = torch.ones(8192, 1, dtype=torch.float16, device=device)
    assert weights_gradient(hidden, 8192, 1024)[1:].unique().tolist() == [0.125]


def test_chunks_are_summed_in_f32(device):
    hidden = torch.ones(1024, 1, dtype=torch.bfloat16, device=device)
    assert weights_gradient(hidden, 2, 1, reduction="sum", chunk_bytes=1).tolist() == [-512, 512]


@pytest.mark.parametrize("chunk_bytes", [None, 1])
def test_each_row_has_its_own_upstream_gradient(chunk_bytes, device):
    hidden = torch.tensor([[1.0], [2.0]], device=device)
    found = weights_gradient(hidden, 2, [0, 1], reduction="none", chunk_bytes=chunk_bytes)
    assert found.tolist() == pytest.approx([-1, 1], abs=1e-6)


def test_scale_acts_on_the_logits(device):
    hidden, weight = torch.tensor([[16.0]], device=device), torch.eye(2, 1, device=device)
    loss = sl.linear_cross_entropy(hidden, weight, [1], scale=1 / 16)
    assert loss.item() == pytest.approx(1.313262, abs=1e-6)


@pytest.mark.parametrize(
    ("student", "teacher", "beta", "value"),
    [
        ([20, 0], [0, 20], 0.5, 0.693147),
        ([0, 0], np.log([0.9, 0.1]), 0, 0.368064),
        ([0, 0], np.log([0.9, 0.1]), 1, 0.510826),
        ([0, 0], np.log([0.9, 0.1]), 0.9, 0.043074),
        ([0, 1, -math.inf], [1, 0, -math.inf], 0, 0.462117),
        ([0, 1, -math.inf], [1, 0, -math.inf], 0.5, 0.110944),
    ],
)
def test_known_divergences(student, teacher, beta, value):
    biases = [torch.tensor(each).float().requires_grad_() for each in (student, teacher)]
    zeros = torch.zeros(2, 1), torch.zeros(len(student), 1)
    sides = [sl.Projection(*zeros, bias, chunk_bytes=1) for bias in biases]
    found = with_gradients(sl.js_divergence(*sides, beta=beta), biases)
    assert found[0].item() == pytest.approx(value, abs=1e-6)
    torch.testing.assert_close(found, with_gradients(sl.js_divergence(*biases, beta=beta), biases))


class Products(TorchDispatchMode):
    """Counts the multiplications of the matrix products."""

    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op._opname in ("mm", "addmm"):
            self.count += args[-2].numel() * args[-1].shape[1]
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("options", "frozen", "count"),
    [
        ({}, (), 3),
        ({}, (0,), 2),
        ({}, (1,), 2),
        ({}, (0, 1), 1),
        ({"reduction": "none"}, (), 4),
        ({"reduction": "none"}, (1,), 3),
        ({"return_lse": True}, (), 4),
        ({"reduction": "none", "chunk_bytes": None}, (), 3),
    ],
)
def test_the_number_of_products(options, frozen, count):
    parts, target = head()
    hidden, weight, bias = (each.requires_grad_(at not in frozen) for at, each in enumerate(parts))
    options = {"linear_bias": bias, "chunk_bytes": 500} | options
    with Products() as products:
        results = sl.linear_cross_entropy(hidden, weight, target, **options)
        sum(each.sum() for each in (results if type(results) is tuple else [results])).backward()
    assert products.count == count * 12 * 4 * 13


def test_a_frozen_teacher_takes_one_product_and_so_does_evaluation():
    parts, target = head()
    student = sl.Projection(*parts, chunk_bytes=500)
    with Products() as products:
        sl.kl_divergence(student, sl.Projection(*(each.detach() for each in parts))).backward()
    with Products() as evaluation, torch.no_grad():
        sl.cross_entropy(student, target)
    assert (products.count, evaluation.count) == (4 * 12 * 4 * 13, 12 * 4 * 13)


@pytest.mark.parametrize("chunk_bytes", [None, 500])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_retained_graph_gives_the_same_again(reduction, chunk_bytes, device):
    parts, target = head(device=device)
    logits = sl.Projection(*parts, chunk_bytes=chunk_bytes)
    loss = sl.cross_entropy(logits, target, reduction=reduction)
    passes = [with_gradients(loss, parts, retain_graph=keeps) for keeps in (True, True, False)]
    assert_same(passes, [stored(parts, target, reduction=reduction)] * 3)
    with pytest.raises(RuntimeError, match="a second time"):
        loss.sum().backward()


@pytest.mark.parametrize("hooks", [contextlib.nullcontext, torch.autograd.graph.save_on_cpu])
def test_a_weight_that_changes_before_the_backward_pass_is_noticed(hooks):
    parts, target = head()
    with hooks():
        loss = sl.cross_entropy(sl.Projection(*parts, chunk_bytes=500), target)
    parts[1].detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("chunk_bytes", [None, 40_000])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_16_bits_with_a_grad_scaler(autocast, dtype, chunk_bytes, device):
    parts, target = head(64, 8, 1001, torch.float32 if autocast else dtype, device)
    parts[1].detach().mul_(0.25)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**12)
    with torch.autocast(device, dtype, enabled=autocast):
        loss = sl.cross_entropy(sl.Projection(*parts, chunk_bytes=chunk_bytes), target)
    scaler.scale(loss).backward()
    found = [loss, *(each.grad.double() / 2**12 for each in parts)]
    assert loss.dtype is torch.float32
    assert_near(found, stored(exactly(parts, dtype), target), dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_gradient_scale_does_not_overflow_f16(dtype):
    hidden = torch.zeros(2, 1, dtype=dtype, requires_grad=True)
    weight = torch.tensor([[1024.0], [-1024.0]], dtype=dtype)
    with torch.autocast("cpu", torch.float16):
        sl.linear_cross_entropy(hidden, weight, [0, 0], chunk_bytes=1).backward()
    assert hidden.grad.tolist() == [[-512], [-512]]


@pytest.mark.parametrize(
    ("options", "factor"),
    [
        ({"scale": 1024.0}, 1024),
        ({"temperature": 2.0**-10}, 1024),
        ({"temperature": torch.tensor(2.0**-10)}, 1024),
        ({"weight": torch.full((2,), 1024.0)}, 1024),
        ({"scale": 2.0**-40}, 2.0**-40),
    ],
)
def test_the_gradient_scale_follows_the_options(options, factor):
    hidden = torch.ones(2, 1, dtype=torch.float16)
    found = weights_gradient(hidden, 2, 1 / factor, reduction="sum", chunk_bytes=1, **options)
    assert found.tolist() == [-1, 1]


@pytest.mark.parametrize("reverse", [False, True])
def test_a_large_log_ratio_does_not_overflow_f16(reverse):
    hidden = torch.zeros(2, 2, dtype=torch.float16, requires_grad=True)
    sides = sl.Projection(hidden, torch.eye(2).half(), chunk_bytes=1), torch.tensor([[0, -1e4]] * 2)
    sl.kl_divergence(*(sides if reverse else sides[::-1]), reverse=reverse).backward()
    assert hidden.grad.tolist() == [[-1250, 1250]] * 2


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("chunk_bytes", [None, 500])
def test_checkpoints(chunk_bytes, reentrant, device):
    def loss_of(hidden, *others):
        return sl.cross_entropy(sl.Projection(hidden * 1, *others, chunk_bytes=chunk_bytes), target)

    parts, target = head(device=device)
    loss = checkpoint(loss_of, *parts, use_reentrant=reentrant)
    loss.backward()
    assert_same([loss, *(each.grad for each in parts)], stored(parts, target))


def peak_memory(function, device):
    if device == "cuda":
        function()  # cuBLAS makes its workspace
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        function()
    events = [each for each in profiler.profiler.kineto_results.events() if each.nbytes()]
    return np.cumsum([each.nbytes() for each in sorted(events, key=lambda e: e.start_ns())]).max()


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_more_rows_take_no_more_memory_than_their_gradient(reduction, device):
    def peak(rows):
        parts, target = head(rows, 64, 4096, torch.float32, device)
        logits = sl.Projection(*parts, chunk_bytes=64 * 4096 * 4)
        return peak_memory(
            lambda: with_gradients(sl.cross_entropy(logits, target, reduction=reduction), parts),
            device,
        )

    few, many = peak(128), peak(1280)
    assert few >= 2 * 64 * 4096 * 4  # a chunk, and the weight's gradient
    # Each row also has its loss and a few numbers of state.
    assert many - few <= (1280 - 128) * (64 * 4 + 128)


@pytest.mark.skipif(not hasattr(functional, "linear_cross_entropy"), reason="PyTorch is too old")
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("rich", [False, True])
def test_pytorchs_linear_cross_entropy(rich, reduction, device):
    (hidden, weight, bias), target = head(device=device)
    options, inputs = {"reduction": reduction, "ignore_index": None}, [hidden, weight]
    target[0] = 2 if rich else -100
    if rich:
        options |= {"weight": bias.detach().exp(), "label_smoothing": 0.1, "ignore_index": 2}
        options, inputs = options | {"linear_bias": bias}, [*inputs, bias]
    ours = sl.linear_cross_entropy(hidden, weight, target, chunk_bytes=500, **options)
    theirs = functional.linear_cross_entropy(hidden, weight, target, **options)
    assert_same(with_gradients(ours, inputs), with_gradients(theirs, inputs))


# Dynamo wraps what an operator raises while it traces.
REFUSED = ValueError, torch._dynamo.exc.TorchRuntimeError
HIDDEN, WEIGHT, TARGET = torch.ones(2, 3, 4), torch.ones(5, 4), torch.zeros(2, 3, dtype=torch.int64)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"linear_weight": torch.ones(20)}, ValueError, r"linear_weight has shape \(20,\).*FSDP"),
        ({"linear_weight": WEIGHT.T}, ValueError, "its last axis must have size 5"),
        ({"linear_weight": WEIGHT.tolist()}, TypeError, "linear_weight has type list"),
        ({"linear_weight": WEIGHT.numpy()}, TypeError, "linear_weight has type ndarray"),
        ({"linear_weight": WEIGHT.half()}, TypeError, "give them one type"),
        ({"linear_weight": WEIGHT.char()}, TypeError, "linear_weight has dtype torch.int8"),
        ({"linear_weight": WEIGHT.to("meta")}, ValueError, "linear_weight is on meta"),
        ({"hidden": HIDDEN.numpy()}, TypeError, "a Projection is for .* PyTorch and JAX"),
        ({"hidden": torch.ones(())}, ValueError, r"hidden has shape \(\)"),
        ({"linear_bias": torch.ones(4)}, ValueError, "linear_bias has shape"),
        ({"chunk_bytes": 0}, ValueError, "chunk_bytes is 0"),
        ({"chunk_bytes": 1e6}, TypeError, "chunk_bytes has type float"),
        ({"dim": 1}, ValueError, "dim is 1"),
        ({"causal": True}, ValueError, "causal was given"),
        ({"window": 2}, ValueError, "window was given"),
        ({"sink": 0.0}, ValueError, "sink was given"),
        ({"sink": torch.ones(2, 3)}, ValueError, "sink was given"),
        ({"target": torch.ones(2, 3, 5)}, ValueError, "target holds probabilities"),
        ({"target": torch.arange(6).view(2, 3), "chunk_bytes": 40}, ValueError, "1;.* at row 4"),
        ({"bias": torch.ones(3, 5)}, ValueError, "bias has shape .* but not both"),
        ({"mask": torch.rand(2, 1, 5) < 2}, ValueError, "mask has shape .* but not both"),
        ({"weight": torch.ones(5, requires_grad=True)}, ValueError, "weight requires grad"),
    ],
)
def test_refusals(changes, error, words):
    def loss(hidden=HIDDEN, linear_weight=WEIGHT, linear_bias=None, chunk_bytes=None, **given):
        logits = sl.Projection(hidden, linear_weight, linear_bias, chunk_bytes=chunk_bytes)
        return sl.cross_entropy(logits, **{"target": TARGET} | given)

    with pytest.raises(error, match=words):
        loss(**changes)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"reduction": "max"}, "reduction is 'max'"),
        ({"target": TARGET.T}, "target has shape"),
        ({"target": TARGET[..., None].repeat(1, 1, 2)}, "target has shape"),
        ({"temperature": torch.ones(3)}, "temperature has shape"),
        ({"bias": torch.ones(3, 5)}, "but not both"),
        ({"lengths": TARGET[..., None].repeat(1, 1, 2)}, "lengths has shape"),
    ],
)
@pytest.mark.parametrize("how", sampled(["eager", "static", "dynamic"], "eager", "dynamic"))
def test_a_graph_refuses_what_an_eager_call_does(how, changes, words):
    def loss(hidden, weight, given):
        return sl.cross_entropy(sl.Projection(hidden, weight), **given)

    torch.compiler.reset()
    run = loss if how == "eager" else torch.compile(loss, backend="eager", dynamic=how == "dynamic")
    with pytest.raises(REFUSED, match=words):
        run(HIDDEN, WEIGHT, {"target": TARGET} | changes)


@pytest.mark.parametrize("dynamic", [False, True])
def test_two_projections_must_have_the_same_rows(dynamic):
    def loss(*hidden):
        return sl.kl_divergence(*(sl.Projection(each, WEIGHT) for each in hidden))

    torch.compiler.reset()
    run = torch.compile(loss, backend="eager", dynamic=True) if dynamic else loss
    assert run(HIDDEN, HIDDEN + 1) == 0
    with pytest.raises(REFUSED, match="target_logits has shape"):
        run(HIDDEN, torch.ones(3, 2, 4))


def test_only_the_logits_of_a_loss_may_be_projected():
    logits = sl.Projection(HIDDEN, WEIGHT)
    with pytest.raises(TypeError, match="x is a Projection"):
        sl.softmax(logits)
    with pytest.raises(TypeError, match="target is a Projection"):
        sl.cross_entropy(logits, logits)


def test_there_is_only_the_first_derivative_in_reverse_mode():
    def loss(hidden):
        return sl.linear_cross_entropy(hidden, WEIGHT, TARGET, chunk_bytes=np.int64(40))

    hidden = HIDDEN.clone().requires_grad_()
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        torch.autograd.grad(loss(hidden), hidden, create_graph=True)
    with pytest.raises(NotImplementedError, match=r"torch\.func"):
        torch.func.grad(loss)(HIDDEN)
    with (
        pytest.raises(NotImplementedError, match="forward"),
        torch.autograd.forward_ad.dual_level(),
    ):
        loss(torch.autograd.forward_ad.make_dual(HIDDEN, HIDDEN))
