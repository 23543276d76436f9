"""Apex's and Megatron's modules, against what their two routes compute in plain PyTorch."""

import enum
import math

import pytest
import torch

from softlight.compat import apex, megatron
from test_compat_attention import check, softmax_without

both = pytest.mark.parametrize("library", [apex, megatron], ids=["apex", "megatron"])


def fill(scores, mask):
    return scores.masked_fill_(mask, -10000.0)


def lower(scores, mask):
    """No kernel does this, so a result shows whether it was called."""
    return scores - 2.0 * mask


def module(library, kind, mask_func=fill, dtype=torch.float16, fusion=True, **more):
    flags = dtype is torch.float16, dtype is torch.bfloat16
    kind = library.AttnMaskType[kind]
    return library.FusedScaleMaskSoftmax(*flags, kind, fusion, mask_func, True, 0.5, **more)


def scores(device, *shape, dtype=torch.float16):
    return torch.randn(shape, dtype=dtype).to(device).requires_grad_()


def some_dropped(x):
    mask = torch.rand(len(x), 1, *x.shape[2:]) < 0.3
    mask[..., 0] = False
    return mask.to(x.device)


def future(x):
    return torch.ones(x.shape[2:], dtype=torch.bool, device=x.device).triu(1)


def with_offset(x, offset):
    return x.exp() / (x.exp().sum(-1, keepdim=True) + offset.exp().view(-1, 1, 1))


@both
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("fusion", [True, False])
@pytest.mark.parametrize("shape", [(2, 4, 24, 24), (1, 3, 5, 5)])
def test_the_usual_masks_give_the_same_on_either_route(library, device, dtype, fusion, shape):
    x = scores(device, *shape, dtype=dtype)
    for kind, mask in (("padding", some_dropped(x)), ("causal", future(x))):
        y = module(library, kind, fill, dtype, fusion)(x, mask)
        assert y.dtype == dtype
        check(y, lambda x, mask=mask: softmax_without(mask, 0.5 * x), x)
    y = module(library, "padding", fill, dtype, fusion)(x, None)
    check(y, lambda x: (0.5 * x).softmax(-1), x)


@both
@pytest.mark.parametrize(
    ("kind", "shape", "fused_by"),
    [
        ("padding", (2, 2, 8, 20), {apex, megatron}),
        ("padding", (2, 2, 4, 132), {apex, megatron}),
        ("padding", (1, 4, 4, 4100), {apex}),
        ("padding", (1, 4, 4, 16388), set()),
        ("padding", (2, 2, 4, 128), set()),
        ("padding", (2, 2, 8, 16), set()),
        ("padding", (2, 2, 8, 22), set()),
        ("padding", (2, 3, 8, 20), set()),
        ("causal", (2, 4, 20, 20), {apex, megatron}),
        ("causal", (2, 2, 20, 20), set()),
        ("causal", (2, 4, 1, 20), set()),
    ],
    ids=lambda value: None if isinstance(value, set) else str(value),
)
def test_a_mask_takes_the_route_that_it_took_there(library, device, kind, shape, fused_by):
    x = scores(device, *shape)
    mask = some_dropped(x)
    y = module(library, kind, lower)(x, mask)
    if library in fused_by:
        check(y, lambda x: softmax_without(future(x) if kind == "causal" else mask, 0.5 * x), x)
    else:
        check(y, lambda x: lower(0.5 * x, mask).softmax(-1), x)


@pytest.mark.parametrize(
    ("library", "fusion", "queries", "is_causal"),
    [
        (apex, True, 5, True),
        (apex, False, 5, False),
        (apex, True, 1, False),
        (megatron, True, 5, True),
        (megatron, False, 5, True),
        (megatron, True, 1, False),
    ],
)
def test_causal_with_no_mask(device, library, fusion, queries, is_causal):
    x = scores(device, 2, 2, queries, 5)
    y = module(library, "causal", fusion=fusion)(x, None)
    check(y, lambda x: softmax_without(future(x) & is_causal, 0.5 * x), x)


@both
def test_types_of_the_unfused_route(library, device):
    x = scores(device, 1, 2, 3, 5, dtype=torch.float32)
    assert module(library, "padding", dtype=torch.bfloat16, fusion=False)(x, None).dtype == (
        torch.bfloat16
    )
    padding = library.AttnMaskType.padding
    plain = library.FusedScaleMaskSoftmax(True, False, padding, False, lower, False, None)
    for each in (x, x.half()):
        assert plain(each, some_dropped(x)).dtype == lower(each, some_dropped(x)).dtype


@both
def test_an_unfused_row_with_nothing_left_is_what_mask_func_makes_of_it(library, device):
    x = scores(device, 1, 1, 1, 4)
    mask = torch.ones_like(x, dtype=torch.bool)
    assert module(library, "padding")(x, mask).flatten().tolist() == [0.25] * 4
    assert module(library, "padding", lambda x, _: x - math.inf)(x, mask).isnan().all()


@both
def test_the_old_librarys_own_enum_serves(library, device):
    theirs = enum.Enum("AttnMaskType", ["padding", "causal", "prefix"])
    softmax = library.FusedScaleMaskSoftmax(True, False, theirs.causal, True, fill, False, None)
    x = scores(device, 1, 1, 4, 4)
    check(softmax(x, None), lambda x: softmax_without(future(x), x), x)


def test_apex_fused_route_follows_autocast(device):
    x = scores(device, 1, 1, 4, 4, dtype=torch.float32)
    with torch.autocast(device, torch.bfloat16):
        assert module(apex, "causal")(x, None).dtype == torch.bfloat16
        assert apex.ScaledSoftmax.apply(x, 1.0).dtype == torch.float32


def test_apex_generic_module_fuses_at_any_shape(device):
    x = scores(device, 1, 3, 2, 5)
    mask = some_dropped(x)
    y = apex.GenericFusedScaleMaskSoftmax(True, False, True, lower, True, 0.5)(x, mask)
    check(y, lambda x: softmax_without(mask, 0.5 * x), x)


@pytest.mark.parametrize("shape", [(2, 4, 24, 24), (1, 2, 3, 9)])
def test_megatron_window_replaces_the_mask(device, shape):
    x = scores(device, *shape)
    queries, keys = shape[2:]
    ahead = (torch.arange(keys) - torch.arange(keys - queries, keys)[:, None]).to(device)
    y = module(megatron, "causal", window_size=(3, 1))(x, some_dropped(x))
    check(y, lambda x: softmax_without((ahead < -3) | (ahead > 1), 0.5 * x), x)


def test_megatron_softmax_offset(device):
    x, offset = scores(device, 4, 4, 24, 24), scores(device, 4)
    y = module(megatron, "causal")(x, None, offset)
    assert y.dtype == torch.float16
    check(y, lambda x, offset: with_offset(fill(0.5 * x, future(x)), offset), x, offset)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_softmax_one_has_a_score_for_each_head(device, dtype):
    x = scores(device, 3, 3, 3, 7, dtype=dtype)  # no shape tells batch, heads and queries apart
    offset = torch.nn.Parameter(torch.randn(3).to(device))
    softmax = megatron.SoftmaxOne(-1, offset)
    assert list(softmax.state_dict()) == ["denominator_offset"]
    assert softmax(x).dtype == torch.float32
    check(softmax(x), with_offset, x, offset)
    check(megatron.SoftmaxOne()(x), lambda x: with_offset(x, x.new_ones(3)), x)


@pytest.mark.parametrize(("library", "error"), [(apex, RuntimeError), (megatron, AssertionError)])
def test_refusals(library, error):
    make, padding = library.FusedScaleMaskSoftmax, library.AttnMaskType.padding
    with pytest.raises(error, match="at most one"):
        make(True, True, padding, True, fill, True, None)
    with pytest.raises(error, match="softmax_in_fp32"):
        make(True, False, padding, True, fill, False, 0.5)
    with pytest.raises(ValueError, match="AttnMaskType"):
        make(True, False, "causal", True, fill, True, None)
    with pytest.raises(ValueError, match="batch, heads, queries, keys"):
        module(library, "padding")(torch.zeros(2, 3, 4), None)
    with pytest.raises(ValueError, match="as many queries as keys"):
        module(megatron, "causal")(torch.zeros(1, 1, 2, 4), None)
