"""Autograd through the score options: what it gives, and what it keeps."""

import weakref

import pytest
import torch

import scores_reference
import softlight as sl
from reference import FORWARD, assert_close, f64

SHAPE = (2, 3, 4, 8)
SHAPES = {"x": SHAPE, "bias": (3, 4, 8), "temperature": (2, 1, 4), "sink": (1, 3, 1, 1)}


def arguments(device, wanted=SHAPES, dtype=torch.float32):
    return {
        name: (torch.rand(shape, dtype=dtype, device=device) + 0.5).requires_grad_(name in wanted)
        for name, shape in SHAPES.items()
    }


def check_gradients(name, leaves, **options):
    y = getattr(sl, name)(**options)
    grad = torch.randn_like(y)
    expected = torch.autograd.grad(scores_reference.forward(name, **options), leaves, grad.cpu())
    for ours, theirs in zip(torch.autograd.grad(y, leaves, grad), expected, strict=True):
        assert_close(ours, f64(theirs), terms=4)


def saved_by(call):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = call()
    return y, [tensor.data_ptr() for tensor in saved]


@pytest.mark.parametrize("name", FORWARD)
def test_every_gradient_under_every_option(device, name):
    given = arguments(device)
    options = {"scale": 1.5, "softcap": 2.0, "window": 6, "lengths": [[[8]], [[6]]]}
    options["mask"] = torch.rand(4, 8, device=device) > 0.2
    if "log" not in name:
        options |= {"dropout": 0.25, "seed": 7}
    check_gradients(name, [*given.values()], **given, **options)


@pytest.mark.parametrize("wanted", SHAPES)
def test_one_argument_alone_requires_grad(device, wanted):
    given = arguments(device, [wanted])
    check_gradients("softmax", [given[wanted]], **given, scale=0.5)


def test_gradcheck_with_lse_and_three_biases(device):
    def call(x, temperature, sink, *bias):
        options = {"temperature": temperature, "sink": sink, "bias": bias, "causal": True}
        return sl.softmax(x, softcap=3.0, dropout=0.3, seed=1, return_lse=True, **options)

    shapes = [(2, 2, 3), (), (2, 1), (3,), (2, 1, 3), (2, 3)]
    leaves = [torch.rand(shape, dtype=torch.float64, device=device) + 0.5 for shape in shapes]
    assert torch.autograd.gradcheck(call, [leaf.requires_grad_() for leaf in leaves])


@pytest.mark.parametrize("count", [2, 4])
def test_each_bias_has_its_own_gradient_even_if_expanded(device, count):
    x = torch.randn(SHAPE, device=device)
    biases = [torch.randn(shape, device=device) for shape in [(8,), SHAPE, (4, 8), (3, 1, 8)]]
    biases[0] = biases[0].expand(4, 8)
    leaves = [bias.requires_grad_() for bias in biases[:count]]
    check_gradients("softmax", leaves, x=x, bias=leaves)


def test_gradients_have_their_arguments_types_and_layouts(device):
    given = arguments(device, [])
    given["bias"] = given["bias"].half().permute(2, 0, 1).contiguous().permute(1, 2, 0)
    given["sink"] = given["sink"].bfloat16()
    leaves = [leaf.requires_grad_() for leaf in given.values()]
    y = sl.softmax(**given)
    # Asking the node itself: the engine would mend a wrong shape or type.
    with torch.no_grad():
        gradients = [each for each in y.grad_fn.apply(torch.randn_like(y)) if each is not None]
    assert [(g.dtype, g.shape, g.stride()) for g in gradients] == [
        (leaf.dtype, leaf.shape, leaf.stride()) for leaf in leaves
    ]
    check_gradients("softmax", leaves, **given)


def test_no_rows_give_zero_gradients(device):
    x, bias = torch.zeros(0, 8, device=device), torch.ones(8, device=device, requires_grad=True)
    sink = torch.ones((), device=device, requires_grad=True)
    sl.softmax(x, bias=bias, sink=sink).sum().backward()
    assert (bias.grad.tolist(), sink.grad.item()) == ([0] * 8, 0)


def test_an_excluded_element_ignores_its_upstream_gradient(device):
    x = torch.tensor([1, 1, torch.nan], device=device, requires_grad=True)
    y = sl.softmax(x, mask=[True, True, False])
    y.backward(torch.tensor([1, 0, torch.nan], device=device))
    assert x.grad.tolist() == [0.25, -0.25, 0]


@pytest.mark.parametrize(
    ("wanted", "options", "kept"),
    [
        (["x", "bias"], {}, "y temperature sink"),
        (["x"], {"softcap": 2.0}, "x bias temperature sink"),
        (["x"], {"dropout": 0.5, "seed": 1}, "x bias temperature sink"),
        (["temperature"], {}, "x bias temperature sink"),
        (["sink"], {"softcap": 2.0}, "x bias temperature sink"),
    ],
)
def test_what_is_kept(device, wanted, options, kept):
    given = arguments(device, wanted)
    given["y"], saved = saved_by(lambda: sl.softmax(**given, **options))
    assert saved == [given[name].data_ptr() for name in kept.split()]


def test_nothing_is_kept_behind_the_back_of_the_hooks(device):
    x = torch.randn(SHAPE, device=device, requires_grad=True)
    options = {"bias": torch.randn_like(x), "mask": x > 0, "seed": x < 1}
    watched = [weakref.ref(tensor) for tensor in options.values()]
    with torch.autograd.graph.saved_tensors_hooks(lambda t: None, lambda t: t):
        y = sl.softmax(x, dropout=0.5, **options)
    del options
    assert (y.requires_grad, [tensor() for tensor in watched]) == (True, [None] * 3)


def test_changing_an_operand_before_the_backward_pass_is_noticed(device):
    given = arguments(device, ["x"])
    y = sl.softmax(**given)
    given["temperature"].mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_out_is_refused_while_a_bias_is_recorded(device):
    given = arguments(device, ["bias"])
    with pytest.raises(ValueError, match="out was given while autograd records"):
        sl.softmax(**given, out=given["x"])


def test_logarithms_that_all_round_to_minus_infinity_keep_their_gradient(device):
    x = torch.zeros(2, dtype=torch.half, device=device, requires_grad=True)
    y = sl.log_softmax(x, bias=torch.full((2,), -1e9, device=device), sink=0.0)
    y.backward(torch.ones_like(y))
    assert (y.tolist(), x.grad.tolist()) == ([-torch.inf] * 2, [1, 1])
