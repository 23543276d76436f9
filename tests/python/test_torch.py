import inspect
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import reference
import softlight as sl
from reference import FORWARD, assert_close, assert_forward

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.mark.parametrize("name", FORWARD)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_call_and_type(device, name, dtype):
    x = torch.randn(4, 128, device=device).to(dtype)
    result = getattr(sl, name)(x, scale=0.5, temperature=2)
    assert (type(result), result.dtype, result.device) == (torch.Tensor, dtype, x.device)
    assert_forward(result, name, x, scale=0.5, temperature=2)


@pytest.mark.parametrize(("given", "asked"), list(zip(FLOATS, FLOATS[::-1], strict=True)), ids=str)
def test_dtype_and_lse(device, given, asked):
    x = torch.randn(4, 128, device=device).to(given)
    y, lse = sl.softmax(x, dtype=asked, return_lse=True)
    assert y.dtype == asked
    assert lse.dtype == (torch.float64 if torch.float64 in (given, asked) else torch.float32)
    assert_forward(y, "softmax", x)
    assert_forward(lse, "logsumexp", x)


@settings(max_examples=25)
@given(st.data())
def test_any_view_and_axes(device, data):
    shape = data.draw(st.lists(st.integers(2, 12), min_size=1, max_size=4))
    cuts = [slice(data.draw(st.integers(0, 1)), None, data.draw(st.integers(1, 2))) for _ in shape]
    order = data.draw(st.permutations(range(len(shape))))
    dim = tuple(data.draw(st.lists(st.sampled_from(order), min_size=1, unique=True)))
    x = torch.randn(shape, device=device)[tuple(cuts)].permute(order)
    y, lse = sl.log_softmax(x, dim, return_lse=True)
    assert y.stride() == torch.empty_like(x).stride()
    assert_forward(y, "log_softmax", x, dim)
    assert_forward(lse, "logsumexp", x, dim)


def test_channels_last_and_expanded(device):
    x = torch.randn(2, 5, 4, 3, device=device).contiguous(memory_format=torch.channels_last)
    y = sl.softmax(x, 1)
    assert y.stride() == x.stride()
    assert_forward(y, "softmax", x, 1)
    assert sl.logsumexp(x, 2, keepdim=True).is_contiguous(memory_format=torch.channels_last)
    rows = torch.randn(128, device=device).expand(4, 128)
    assert sl.softmax(rows).is_contiguous()
    assert_forward(sl.softmax(rows), "softmax", rows)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("saved", ["x", "y"])
def test_backward_calls(device, name, saved):
    x, grad = torch.randn(2, 4, 128, device=device)
    array = x if saved == "x" else getattr(sl, name)(x, scale=0.5)
    dx = getattr(sl, f"{name}_backward")(grad, scale=0.5, **{saved: array})
    assert_close(dx, reference.backward(name, grad, x, scale=0.5))


def test_softmin_with_accumulate(device):
    x, grad, start = torch.randn(3, 4, 128, device=device)
    y = sl.softmin(x, out=start.clone(), accumulate=True)
    assert_close(y, reference.forward("softmin", x) + reference.f64(start))
    dx = sl.softmax_backward(grad, x=x, scale=-1, out=start.clone(), accumulate=True)
    assert_close(dx, reference.backward("softmin", grad, x) + reference.f64(start))


def test_out_is_returned_with_a_new_version(device):
    x = torch.randn(4, 128, device=device)
    out = x.clone()
    assert sl.softmax(out, out=out) is out
    assert_forward(out, "softmax", x)
    assert sl.softmax_backward(x, out, out=x) is x
    assert (out._version, x._version) == (1, 1)


def test_inference_mode(device):
    x = torch.randn(4, 128, device=device, requires_grad=True)
    with torch.inference_mode():
        y = sl.softmax(x)
        assert_forward(sl.softmax(x, out=y), "softmax", x)
    with pytest.raises(ValueError, match="out is an inference tensor"):
        sl.softmax(x.detach(), out=y)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64], ids=str)
def test_integers_need_a_dtype(device, dtype):
    x = (torch.arange(128, device=device) % 3 + 2**40).to(dtype)
    with pytest.raises(TypeError, match=f"x has dtype {dtype}.* names a dtype"):
        sl.softmax(x)
    y = sl.softmax(x, dtype=torch.float32)
    assert y.dtype == torch.float32
    assert_forward(y, "softmax", x)


def test_no_axes_and_no_elements(device):
    x = torch.tensor(2.5, device=device)
    assert [getattr(sl, name)(x).tolist() for name in FORWARD] == [1, 1, 0, 2.5]
    none = torch.zeros(2, 0, device=device)
    assert sl.softmax(none).shape == (2, 0)
    assert sl.logsumexp(none).tolist() == [-np.inf] * 2
    assert sl.logsumexp(none, 0).shape == (0,)


def test_the_negative_bit(device):
    x, grad = torch.randn(2, 4, 128, device=device)
    negated = torch._neg_view(x)
    assert_forward(sl.softmax(negated), "softmax", -x)
    dx = sl.softmax_backward(torch._neg_view(grad), x=negated)
    assert_close(dx, reference.backward("softmax", -grad, -x))
    with pytest.raises(ValueError, match="out has its negative bit set"):
        sl.softmax(grad, out=negated)


def test_zero_tensors_which_have_no_memory(device):
    x = torch._efficientzerotensor((5, 128), device=device)[1:]
    assert_close(sl.softmax(x), np.full((4, 128), 1 / 128), terms=0)
    with pytest.raises(ValueError, match="out has no memory"):
        sl.softmax(torch.ones(4, 128, device=device), out=x)


@pytest.mark.gpu
def test_pinned_memory_is_cpu_memory():
    x = torch.randn(4, 128).pin_memory()
    assert_forward(sl.softmax(x), "softmax", x)


def test_subclasses_that_hold_their_values(device):
    class Tagged(torch.Tensor):
        pass

    x = torch.randn(4, 128, device=device)
    assert_forward(sl.softmax(torch.nn.Parameter(x)), "softmax", x)
    y = sl.softmax(x.as_subclass(Tagged))
    assert type(y) is Tagged
    assert_forward(y, "softmax", x)


@pytest.mark.parametrize("name", FORWARD)
def test_a_call_without_options_is_the_call_with_their_defaults(device, name):
    call, x = getattr(sl, name), torch.randn(4, 128, device=device)
    x[0] = torch.inf if name == "softmin" else -torch.inf
    defaults = {
        option.name: option.default
        for option in inspect.signature(call).parameters.values()
        if option.kind is option.KEYWORD_ONLY
    }
    assert "sink" in defaults
    assert torch.equal(call(x), call(x, **defaults))
    assert pickle.loads(pickle.dumps(call)) is call
    with pytest.raises(TypeError, match="dim has type bool"):
        call(x, True)


@pytest.mark.parametrize("name", [*FORWARD, "softmax_backward", "log_softmax_backward"])
def test_the_shortcut_does_not_show(name):
    call = getattr(sl, name)
    assert inspect.getfullargspec(call) == inspect.getfullargspec(call.__wrapped__)
    assert call.__code__.co_name == name


def test_a_keyword_of_another_call_is_refused(device):
    x = torch.ones(4, 128, device=device)
    for call, keyword in [
        (sl.softmax, "keepdim"),
        (sl.log_softmax, "dropout"),
        (sl.logsumexp, "out"),
        (sl.softmax_backward, "return_lse"),
    ]:
        with pytest.raises(TypeError, match=f"unexpected keyword argument '{keyword}'"):
            call(x, **{keyword: None})


def test_a_result_is_an_ordinary_tensor(device):
    x = torch.randn(4, 128, device=device)
    with torch.inference_mode():
        assert sl.softmax(x).is_inference()
    y = sl.softmax(x)
    assert (y.device, y.stride(), y.is_inference()) == (x.device, x.stride(), False)
    assert y.resize_(8, 128).shape == (8, 128)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_autocast_gives_the_types_that_pytorch_does(device, dtype):
    x = torch.randn(4, 128, device=device).to(dtype).requires_grad_()
    theirs = {"softmin": torch.nn.functional.softmin}
    for name in FORWARD:
        call = getattr(sl, name)
        with torch.autocast(device, torch.bfloat16):
            expected = (theirs.get(name) or getattr(torch, name))(x, -1).dtype
            results = call(x), call(x.detach(), scale=1), torch.vmap(call)(x)
            assert [y.dtype for y in results] == [expected] * 3
            assert call(x, dtype=torch.float16).dtype == torch.float16
        assert_forward(results[0], name, x)
        assert torch.autograd.grad(results[0].sum(), x)[0].dtype == dtype
        assert call(x).dtype == dtype
