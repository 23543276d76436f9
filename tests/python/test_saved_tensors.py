"""Calls under hooks for saved tensors, where autograd checks no version, and in checkpoints."""

import contextlib
import weakref

import pytest
import torch
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import softlight as sl

CHANGED = "modified by an inplace operation"

# name: (the call, the arrays that it saves)
CALLS = {
    "cross_entropy": (
        lambda a: sl.cross_entropy(a["x"], a["target"], weight=a["weight"], bias=a["bias"]),
        "x target weight bias",
    ),
    "soft": (lambda a: sl.cross_entropy(a["x"], a["shares"], reduction="sum"), "x shares"),
    "log_probs": (
        lambda a: sl.log_probs(a["x"], a["target"], temperature=a["heat"], entropy=True)[1],
        "x heat",
    ),
    "logsumexp": (lambda a: sl.logsumexp(a["x"]), "x"),
    "softcap": (
        lambda a: sl.softmax(a["x"], softcap=2.0, bias=a["bias"], lengths=a["lengths"]),
        "x bias lengths",
    ),
    "log_softmax": (lambda a: sl.log_softmax(a["x"], mask=a["mask"]).exp(), "mask"),
    "dropout": (lambda a: sl.softmax(a["x"], dropout=0.5, seed=a["mask"]), "x mask"),
    "backward": (lambda a: sl.softmax_backward(a["x"], x=a["bias"]), "x bias"),
    "index": (lambda a: sl.segment_softmax(a["x"], index=a["target"]), "target"),
    "offsets": (lambda a: sl.segment_softmax(a["x"], offsets=a["offsets"]), "offsets"),
}
SAVED = [(call, name) for call, (_, names) in CALLS.items() for name in names.split()]
MORE_CALLS = {
    "plain": lambda a: sl.softmax(a["x"]),
    "sink": lambda a: sl.softmax(a["x"], sink=a["x"][:, 0]),
    "unused seed": lambda a: sl.softmax(a["x"], seed=a["mask"]),
    "three biases": lambda a: sl.logsumexp(
        a["x"], bias=[a["bias"], a["weight"].expand(4, 5), a["heat"][:, None]]
    ),
    "nothing counted": lambda a: sl.cross_entropy(a["x"], a["target"] * 0, ignore_index=0),
    "lse": lambda a: sum(sl.cross_entropy(a["x"], a["target"], z_loss=0.1, return_lse=True)),
    "short, scattered index": lambda a: sl.segment_softmax(a["x"], index=a["target"].short() * 99),
}


def arrays_of(leaf):
    """New ones, each with a version that a copy would not have."""
    grid = torch.arange(20.0).reshape(4, 5)
    arrays = {
        "x": leaf * 1,
        "target": torch.tensor([0, 2, 2, 1]),
        "weight": grid[0] + 1,
        "bias": grid.sin(),
        "shares": grid.cos().softmax(-1),
        "heat": grid[:, 0] + 1,
        "lengths": torch.tensor([5, 3, 4, 2]),
        "mask": grid % 3 != 0,
        "offsets": torch.tensor([0, 1, 4]),
    }
    return {name: each.to(leaf.device).mul_(True).mul_(True) for name, each in arrays.items()}


def change(array):
    if array.dtype is torch.bool:
        array.logical_not_()
    else:
        array[1] += 1


def gradient(loss_of, device):
    leaf = torch.linspace(-2, 3, 20, device=device).reshape(4, 5).sin().requires_grad_()
    loss_of(leaf).backward()
    return leaf.grad


def weighed(result):
    return (result.flatten() * torch.arange(1, result.numel() + 1, device=result.device)).sum()


def counting():
    return FlopCounterMode(display=False)


def same(tensor):
    return tensor


@pytest.mark.parametrize("mode", [contextlib.nullcontext, counting])
@pytest.mark.parametrize(("call", "name"), SAVED)
def test_a_change_in_place_is_an_error_unless_the_hooks_copy(call, name, mode, device):
    def loss(leaf, pack=None, changes=True):
        arrays = arrays_of(leaf)
        with saved_tensors_hooks(pack, same) if pack else contextlib.nullcontext(), mode():
            result = CALLS[call][0](arrays)
        if changes:
            change(arrays[name])
        return weighed(result)

    right = gradient(lambda leaf: loss(leaf, changes=False), device)
    assert_close(gradient(lambda leaf: loss(leaf, torch.clone), device), right)
    for pack in (same, torch.detach, lambda tensor: tensor.data):
        assert_close(gradient(lambda leaf, p=pack: loss(leaf, p, changes=False), device), right)
        with pytest.raises(RuntimeError, match=CHANGED):
            gradient(lambda leaf, p=pack: loss(leaf, p), device)


@pytest.mark.parametrize(("call", "name"), SAVED)
def test_a_change_within_a_checkpoint_is_an_error_if_it_is_run_again(call, name, device):
    def loss(leaf, changes=True, goes_on=False):
        arrays = arrays_of(leaf)
        result = CALLS[call][0](arrays)
        if changes:
            change(arrays[name])
        return weighed(result) if goes_on else result

    right = gradient(lambda leaf: weighed(loss(leaf, False)), device)
    # A checkpoint stops its second run at the last tensor that is saved.
    stopped = gradient(lambda leaf: weighed(checkpoint(loss, leaf, use_reentrant=False)), device)
    assert_close(stopped, right)
    with pytest.raises(RuntimeError, match=CHANGED):
        gradient(lambda leaf: checkpoint(loss, leaf, goes_on=True, use_reentrant=False), device)


def test_a_checkpoint_may_fill_a_buffer_anew_and_its_input_may_be_offloaded(device):
    buffer = torch.empty(5, device=device)

    def layer(x):
        return weighed(sl.logsumexp(x, bias=buffer.copy_(x.detach()[0])))

    def loss(leaf):
        with save_on_cpu(pin_memory=True):
            inputs = (leaf * 1).add_(1).add_(1), leaf * 2
            return sum(checkpoint(layer, x, use_reentrant=False) for x in inputs)

    right = gradient(lambda x: layer(x + 2), device) + gradient(lambda x: layer(x * 2), device)
    assert_close(gradient(loss, device), right)


@pytest.mark.parametrize("first_is_used", [False, True])
@pytest.mark.parametrize("how", ["hooks", "checkpoint", "hooks, then a checkpoint"])
def test_each_node_answers_for_the_version_that_it_saved(how, first_is_used, device):
    def later(z):
        return sl.logsumexp(z).square().sum()

    def both(leaf, second=later):
        z = leaf * 1
        first = sl.logsumexp(z).sum()
        loss = second(z.mul_(2))
        return loss + first if first_is_used else loss

    def loss(leaf):
        if how == "checkpoint":
            return checkpoint(both, leaf, use_reentrant=False)
        with saved_tensors_hooks(same, same):
            if how == "hooks":
                return both(leaf)
            return both(leaf, lambda z: checkpoint(later, z, use_reentrant=False))

    if first_is_used:
        with pytest.raises(RuntimeError, match=CHANGED):
            gradient(loss, device)
    else:
        assert_close(gradient(loss, device), gradient(lambda x: later(x * 2), device))


def test_offloaded_logits_are_freed(device):
    logits = torch.randn(4, 5, device=device, requires_grad=True) * 1
    memory = weakref.ref(logits.untyped_storage())
    with saved_tensors_hooks(lambda tensor: tensor.detach().clone(), same):
        loss = sl.cross_entropy(logits, torch.arange(4, device=device))
    del logits
    assert memory() is None
    loss.backward()


@pytest.mark.parametrize("watched", ["forward", "backward", "selective"])
@pytest.mark.parametrize("call", [*CALLS, *MORE_CALLS])
def test_a_checkpoint_with_a_dispatch_mode_around_one_pass(call, watched, device):
    def loss(leaf):
        return weighed((MORE_CALLS.get(call) or CALLS[call][0])(arrays_of(leaf)))

    options = {"use_reentrant": False}
    if watched == "selective":
        sl.torch.define_operators()
        kept = [torch.ops.softlight.loss.default, torch.ops.softlight.softmax.default]
        options["context_fn"] = lambda: create_selective_checkpoint_contexts(kept)
    leaf = torch.linspace(-2, 3, 20, device=device).reshape(4, 5).sin().requires_grad_()
    with counting() if watched == "forward" else contextlib.nullcontext():
        result = checkpoint(loss, leaf, **options)
    with counting() if watched == "backward" else contextlib.nullcontext():
        result.backward()
    assert_close((result, leaf.grad), (loss(leaf), gradient(loss, device)))


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * ctx.saved_tensors[0] * grad


@pytest.mark.parametrize("loss_is_hooked", [False, True])
@pytest.mark.parametrize("square", [torch.square, Square.apply], ids=["aten", "function"])
@pytest.mark.parametrize("view", [same, lambda z: z.view(1, 3)], ids=["itself", "view"])
@pytest.mark.parametrize("make", [same, lambda x: x * 1], ids=["leaf", "result"])
def test_logits_that_another_node_saved_through_hooks_are_not_overwritten(
    make, view, square, loss_is_hooked, device
):
    x = torch.tensor([[1.0, 2, 3]], device=device, requires_grad=True)
    z, target = make(x), torch.tensor([0], device=device)
    with saved_tensors_hooks(same, same):
        penalty = square(z).sum()
    with saved_tensors_hooks(same, same) if loss_is_hooked else contextlib.nullcontext():
        loss = sl.cross_entropy(view(z), target, inplace_backward=True)
    (penalty + loss).backward()
    assert_close(x.grad.cpu(), torch.tensor([[1.0900306, 4.2447285, 6.6652410]]))


def test_logits_that_their_maker_saved_through_hooks_are_not_overwritten(device):
    def loss(leaf, inplace):
        with save_on_cpu():
            logits = leaf.tanh()
        return sl.cross_entropy(logits, torch.arange(4, device=device), inplace_backward=inplace)

    assert_close(*(gradient(lambda x, i=each: loss(x, i), device) for each in (True, False)))


def test_hooks_in_earlier_layers_do_not_stop_the_overwriting(device):
    x = torch.randn(4, 4, device=device, requires_grad=True)
    logits = checkpoint(lambda x: x.tanh() @ x, x, use_reentrant=False)
    target = torch.arange(4, device=device)
    right = (logits.detach().softmax(-1) - torch.eye(4, device=device)) / 4
    sl.cross_entropy(logits, target, inplace_backward=True).backward()
    assert_close(logits.detach(), right)


@pytest.mark.parametrize("switched", [False, True])
@pytest.mark.parametrize("hooked", [False, True])
def test_a_loss_on_a_slice_under_compiled_autograd(hooked, switched, device):
    call = torch.nn.functional.cross_entropy if switched else sl.cross_entropy
    x = torch.tensor([[1.0, 2, 3], [4, 5, 6]], device=device, requires_grad=True)
    with sl.torch.enable(), save_on_cpu() if hooked else contextlib.nullcontext():
        loss = call((x * 1)[:1], torch.tensor([0], device=device))
    torch.compiler.reset()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="eager")()
    assert_close(x.grad.cpu(), torch.tensor([[-0.9099694, 0.2447285, 0.6652410], [0, 0, 0]]))


@pytest.mark.parametrize("how", ["hooks", "checkpoint"])
def test_a_change_is_an_error_under_compiled_autograd_too(how):
    def changing(x):
        z = x * 1
        return sl.cross_entropy(z, [0]) + z.mul_(2).sin().sum()

    x = torch.tensor([[1.0, 2, 3]], requires_grad=True)
    with save_on_cpu():
        loss = changing(x) if how == "hooks" else checkpoint(changing, x, use_reentrant=False)
    torch.compiler.reset()
    backward = torch._dynamo.config.patch(compiled_autograd=True)(
        lambda: torch.compile(lambda: loss.backward(), backend="eager")()
    )
    with pytest.raises(RuntimeError, match=CHANGED):
        backward()
