"""Where the gradient of a loss's logits is written, and the memory that this takes."""

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import softlight as sl
from loss_reference import assert_all_close


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_shifted_view_is_kept_as_it_is(inplace, dtype, device):
    whole = torch.randn(2, 6, 1001, device=device).to(dtype).requires_grad_()
    tokens, exact = torch.randint(1001, (2, 6), device=device), whole.detach().double()
    logits, target, kept = whole.clone()[:, :-1], tokens[:, 1:], []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        loss = sl.cross_entropy(logits, target, dim=-1, reduction="sum", inplace_backward=inplace)
    assert [each.data_ptr() for each in kept if each.numel() > 100] == [logits.data_ptr()]
    loss.backward()
    functional.cross_entropy(exact.requires_grad_()[:, :-1].mT, target, reduction="sum").backward()
    assert_all_close([whole.grad], [exact.grad])


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("compiled", [False, True])
def test_few_classes_keep_nothing_for_each_row(reduction, compiled, device):
    logits = torch.randn(3, 19, 40, 50, device=device, requires_grad=True)
    target, kept = torch.randint(19, (3, 40, 50), device=device), []

    def loss_of(logits):
        return sl.cross_entropy(logits, target, dim=1, reduction=reduction)

    torch.compiler.reset()
    run = torch.compile(loss_of, fullgraph=True, backend="aot_eager") if compiled else loss_of
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        loss = run(logits)
    assert {each.data_ptr() for each in kept if each.numel() > 1} == {
        logits.data_ptr(),
        target.data_ptr(),
    }
    right = functional.cross_entropy(logits.double(), target, reduction=reduction)
    assert_all_close(*((each, *torch.autograd.grad(each.sum(), logits)) for each in (loss, right)))


def test_overwritten_logits_cannot_be_used_by_autograd_again():
    logits = torch.randn(3, 5, requires_grad=True).tanh()  # which keeps its result
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        sl.cross_entropy(logits, torch.arange(3), inplace_backward=True).backward()


def gradient(loss_of, x):
    leaf = x.clone().requires_grad_()
    loss_of(leaf).backward()
    return leaf.grad


def ours(logits, **options):
    target = torch.zeros(logits.shape[:-1], dtype=torch.int64, device=logits.device)
    return sl.cross_entropy(logits, target, dim=-1, **options)


def theirs(logits):
    return -logits.log_softmax(-1)[..., 0].mean()


# name: (the view, whether its gradient goes straight into that of the whole)
VIEWS = {
    "shifted": (lambda x: x[:, :-1], True),
    "inner rows": (lambda x: (x * 2)[1:2], True),
    "padded classes": (lambda x: x[..., 1:-2], True),
    "of a transposed array": (lambda x: (x.mT * 2)[:, 2:], True),
    "of a second result": (lambda x: torch.var_mean(torch.stack([x, x**2]), 0)[1][1:], True),
    "whole": (lambda x: x.narrow(1, 0, 4), False),
    "stepped": (lambda x: x[:, ::2], False),
    "sliced twice": (lambda x: x[1:, :-1], False),
    "of a view": (lambda x: x.flatten(0, 1)[1:], False),
    "changed since": (lambda x: (x * 2)[:, 1:].mul_(3), False),
}


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_a_slice_writes_the_gradient_of_the_whole(view, inplace, device):
    (cut, is_direct), arrived = VIEWS[view], []

    def loss(x):
        logits = cut(x)
        result = ours(logits, inplace_backward=inplace)
        # A hook on the slice would turn the shortcut off, so this one watches what the loss sends.
        edges = [node is logits.grad_fn for node, _ in result.grad_fn.next_functions]
        at = edges.index(True)
        result.grad_fn.register_hook(lambda sent, _: arrived.append(sent[at] is not None))
        return result

    x = torch.randn(3, 4, 7, dtype=torch.float64, device=device)
    assert_all_close([gradient(loss, x)], [gradient(lambda x: theirs(cut(x)), x)])
    assert any(arrived) != is_direct


@pytest.mark.parametrize(
    "how", ["hook", "prehook", "posthook", "retain_grad", "grad", "inputs", "second use"]
)
def test_whoever_asks_gets_the_gradient_of_a_slice(how):
    x, found = torch.randn(3, 4, 7, dtype=torch.float64), []
    for loss_of in (ours, theirs):
        whole = x.clone().requires_grad_()
        logits = whole[:, :-1]
        loss = loss_of(logits)
        if how == "grad":
            found.append(torch.autograd.grad(loss, [whole, logits]))
            continue
        if how == "hook":
            logits.register_hook(lambda grad: grad * 3)
        elif how == "prehook":
            logits.grad_fn.register_prehook(lambda grads: (grads[0] * 3,))
        elif how == "posthook":
            logits.grad_fn.register_hook(lambda sent, _: (sent[0] * 3,))
        elif how == "retain_grad":
            logits.retain_grad()
        elif how == "second use":
            loss = loss + logits.sin().sum() + loss_of(logits)
        loss.backward(inputs=[whole, logits] if how == "inputs" else None)
        found.append([whole.grad, *([logits.grad] if logits.retains_grad else [])])
    assert_all_close(*found)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, **options: ours(x.expand(3, 5), **options),
        lambda x, **options: ours(x.unfold(0, 3, 1), **options),
        lambda x, **options: ours(x, bias=x.detach(), **options),
        lambda x, **options: sl.cross_entropy(x, x.detach(), **options),
    ],
    ids=["expanded", "overlapping", "its own bias", "its own target"],
)
def test_memory_that_is_read_twice_is_not_overwritten(loss):
    x = torch.rand(5, requires_grad=True)
    before = x.tolist()
    loss(x, inplace_backward=True).backward()
    assert (x.tolist(), x.grad.tolist()) == (before, gradient(loss, x.detach()).tolist())


@pytest.mark.parametrize("layer", [lambda x: x * 2, torch.tanh], ids=["free", "saved twice"])
@pytest.mark.parametrize("how", ["checkpoint", "hooks"])
def test_overwriting_where_autograd_checks_no_version(layer, how, device):
    made, arrived = [], []

    def loss(x):
        logits = layer(x)
        made.append(logits.data_ptr())
        logits.register_hook(lambda grad: arrived.append(grad.data_ptr()))
        return ours(logits, inplace_backward=True)

    def hooked(x):
        if how == "checkpoint":
            return checkpoint(loss, x, use_reentrant=False)
        with torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda each: each):
            return loss(x)

    x = torch.randn(4, 9, dtype=torch.float64, device=device)
    assert_all_close([gradient(hooked, x)], [gradient(lambda x: theirs(layer(x)), x)])
    assert (arrived == made[-1:]) == (how == "checkpoint" and layer is not torch.tanh)


def test_reentrant_checkpointing_in_place():
    def loss(x):
        return checkpoint(lambda x: ours(x * 2, inplace_backward=True), x, use_reentrant=True)

    x = torch.randn(4, 9, dtype=torch.float64)
    assert_all_close([gradient(loss, x)], [gradient(lambda x: theirs(x * 2), x)])


@pytest.mark.gpu
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("call", [sl.cross_entropy, sl.log_probs])
@pytest.mark.parametrize(("dim", "shifted"), [(1, False), (2, False), (2, True)])
def test_peak_memory_and_no_sync(call, inplace, dim, shifted):
    shape = (4, 50257, 64) if dim == 1 else (4, 64, 50257)
    logits = torch.randn(shape, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    target = torch.randint(50257, (4, 64), device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.cuda.set_sync_debug_mode("error")
    try:
        given = (logits[:, :-1], target[:, 1:]) if shifted else (logits, target)
        loss = call(*given, dim=dim, inplace_backward=inplace).sum()
        forward = torch.cuda.max_memory_allocated() - before
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    both = torch.cuda.max_memory_allocated() - before
    allowance = 2**21  # the allocator's own step, and the states of split rows
    assert forward <= allowance
    assert both <= allowance + (0 if inplace and not shifted else logits.nbytes)
