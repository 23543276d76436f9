"""Under the switch a program gives PyTorch's results, but for the listed differences."""

import contextlib

import pytest
import torch
from torch.autograd.graph import save_on_cpu
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import softlight as sl

GRADIENT = torch.tensor([[-0.9099694, 0.2447285, 0.6652410]])


@pytest.fixture
def x(device):
    return torch.tensor([[1.0, 2, 3]], device=device, requires_grad=True)


def loss_of(logits):
    return functional.cross_entropy(logits, torch.tensor([0], device=logits.device))


def changing_the_logits(x):
    z = x * 1
    loss = loss_of(z)
    z /= 0.5
    return loss + 0 * z.logsumexp(-1).sum()


@sl.torch.enable()
@pytest.mark.parametrize("how", ["checkpoint", "save_on_cpu"])
def test_logits_may_change_where_autograd_checks_no_version(how, x):
    if how == "checkpoint":
        loss = checkpoint(changing_the_logits, x, use_reentrant=False)
    else:
        with save_on_cpu():
            loss = changing_the_logits(x)
    loss.backward()
    assert_close(x.grad.cpu(), GRADIENT)


@sl.torch.enable()
def test_elsewhere_that_is_an_error(x):
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        changing_the_logits(x).backward()


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("what", ["a dispatch mode", "the switch"])
def test_a_checkpoints_two_passes_may_differ_in(what, first, x):
    def around(does):
        if not does:
            return contextlib.nullcontext()
        return sl.torch.disable() if what == "the switch" else FlopCounterMode(display=False)

    with sl.torch.enable():
        with around(first):
            loss = checkpoint(lambda x: loss_of(x * 1), x, use_reentrant=False)
        with around(not first):
            loss.backward()
    assert_close(x.grad.cpu(), GRADIENT)


@sl.torch.enable()
def test_a_hook_on_a_slices_node_sees_its_gradient(x):
    logits = torch.cat([x, x])[:1]
    loss = loss_of(logits)
    logits.grad_fn.register_prehook(lambda grads: (grads[0] * 2,))
    loss.backward()
    assert_close(x.grad.cpu(), GRADIENT * 2)


@pytest.mark.parametrize(("dtype", "score"), [(torch.float32, -90), (torch.float64, -720)])
def test_a_subnormal_probability_may_be_flushed(dtype, score, device):
    x = torch.tensor([0, score], dtype=dtype, device=device)
    theirs = x.softmax(0)
    with sl.torch.enable():
        ours = x.softmax(0)
    assert 0 < theirs[1] < torch.finfo(dtype).smallest_normal
    assert ours[0] == 1
    assert ours[1].item() in (0, pytest.approx(theirs[1].item(), rel=1e-4, abs=0))
    assert ours[1] == 0 or device != "cpu"


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dim", [-1, -2])
def test_a_sparse_gradient_at_a_negative_dim_is_right_where_pytorchs_is_not(name, dim):
    def gradient(dim):
        x, grad = (
            torch.sparse_coo_tensor([[0, 0, 1], [0, 1, 1]], values, (2, 2)).coalesce()
            for values in ([1.0, 2, 3], [1.0, 5, 2])
        )
        y = getattr(torch.sparse, name)(x.requires_grad_(), dim)
        return torch.autograd.grad(y, x, grad)[0].to_dense()

    right = gradient(dim + 2)
    assert not torch.allclose(gradient(dim), right), (
        "PyTorch is mended: update docs/reference/pytorch.md"
    )
    with sl.torch.enable():
        assert_close(gradient(dim), right)
