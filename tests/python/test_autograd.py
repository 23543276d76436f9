import gc
import weakref

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import reference
import softlight as sl
from reference import ELEMENTWISE, FORWARD, assert_close


def leaf(*shape, device, dtype=torch.float32):
    return torch.randn(shape, device=device).to(dtype).requires_grad_()


@pytest.mark.parametrize("name", FORWARD)
def test_gradients_under_a_random_upstream_and_nothing_else_changes(device, name):
    x = leaf(4, 128, device=device)
    y = getattr(sl, name)(x, scale=1.5, temperature=0.7)
    grad = torch.randn_like(y)
    before = [tensor.detach().clone() for tensor in (grad, x, y)]
    y.backward(grad)
    expected = reference.backward(name, grad, x, scale=1.5, temperature=0.7)
    assert_close(x.grad, expected, terms=4)
    assert all(map(torch.equal, before, (grad, x, y)))


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_gradcheck_with_lse(device, name):
    x = leaf(2, 3, 4, device=device, dtype=torch.float64)
    call = getattr(sl, name)
    assert torch.autograd.gradcheck(lambda x: call(x, (0, 2), scale=0.5, return_lse=True), x)


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("dim", [1, None])
def test_gradcheck_of_logsumexp(device, dim, keepdim):
    x = leaf(3, 3, 3, device=device, dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda x: sl.logsumexp(x, dim, keepdim=keepdim), x)


def test_both_results_at_once_with_expanded_gradients(device):
    x = leaf(4, 128, device=device)
    y, lse = sl.log_softmax(x, return_lse=True)
    grad = torch.randn(128, device=device).expand(4, 128)
    torch.autograd.backward([y, lse.sum()], [grad, None])
    through_lse = reference.backward("logsumexp", [1] * 4, x)
    assert_close(x.grad, reference.backward("log_softmax", grad, x) + through_lse, terms=4)


@pytest.mark.parametrize("name", ["softmax", "logsumexp"])
def test_f16_in_f32_out_on_axis_1_has_an_f16_gradient(device, name):
    x = leaf(2, 21, 8, device=device, dtype=torch.float16)
    y = getattr(sl, name)(x, 1, dtype=torch.float32)
    grad = torch.randn_like(y)
    # Asking the node itself: the engine would convert a gradient of the wrong type.
    with torch.no_grad():
        dx = y.grad_fn.apply(grad)[0]
    assert (y.dtype, dx.dtype) == (torch.float32, torch.float16)
    assert_close(dx, reference.backward(name, grad, x, 1), terms=0.1)


def test_no_elements_greedy_and_empty_rows_have_zero_gradients(device):
    none = leaf(0, 2, device=device)
    assert torch.autograd.grad(sl.softmax(none).sum(), none)[0].shape == (0, 2)
    x = leaf(4, 128, device=device)
    grad = torch.randn_like(x)
    assert not torch.autograd.grad(sl.softmax(x, temperature=0), x, grad)[0].any()
    assert not torch.autograd.grad(sl.softmax(x - torch.inf), x, grad)[0].any()
    assert torch.autograd.grad(sl.softmax(x - torch.inf, empty="nan"), x, grad)[0].isnan().all()


@pytest.mark.parametrize("name", FORWARD)
def test_only_y_is_kept_where_that_is_enough(device, name):
    x, kept = leaf(4, 128, device=device), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.data_ptr()), lambda t: t):
        y = getattr(sl, name)(x)
    assert kept == [(x if name == "logsumexp" else y).data_ptr()]


def test_results_are_freed_without_the_cycle_collector(device):
    gc.disable()
    try:
        results = sl.softmax(leaf(4, 128, device=device), return_lse=True)
        watched = [weakref.ref(result) for result in results]
        del results
        assert [result() for result in watched] == [None, None]
    finally:
        gc.enable()


def test_nothing_is_recorded_without_grad(device):
    x = leaf(4, 128, device=device)
    with torch.no_grad():
        assert not sl.softmax(x).requires_grad
        assert sl.softmax(x, out=x) is x


def test_out_is_refused_while_recording(device):
    x, plain = leaf(4, 128, device=device), torch.zeros(4, 128, device=device)
    for call in (
        lambda: sl.softmax(x, out=plain),
        lambda: sl.softmax(plain, out=x),
        lambda: sl.softmax_backward(plain, x=x, out=plain),
    ):
        with pytest.raises(ValueError, match="out was given while autograd records"):
            call()
    assert not plain.any()


def test_overwriting_a_saved_result_is_noticed(device):
    x = leaf(4, 128, device=device)
    y = sl.softmax(x)
    sl.softmax(x.detach(), out=y.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("name", FORWARD[::2] + FORWARD[3:])
def test_second_derivatives_under_a_constant_upstream(device, name):
    x = leaf(4, 8, device=device, dtype=torch.float64)
    grad = torch.randn_like(getattr(torch, name)(x, -1))
    results = []
    for library in (sl, torch):
        (dx,) = torch.autograd.grad(getattr(library, name)(x, -1), x, grad, create_graph=True)
        results.append(torch.autograd.grad(dx.square().sum(), x))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(device, reentrant):
    x = leaf(4, 128, device=device)
    grad = torch.randn_like(x)
    checkpoint(sl.softmax, x, use_reentrant=reentrant).backward(grad)
    assert_close(x.grad, reference.backward("softmax", grad, x))
