"""Uni-Core's, Apex's, Megatron's and MXNet's calls, against their formulas in f64."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from reference import assert_close, f64
from softlight.compat import apex, megatron, mxnet, unicore
from test_distributed import torchrun


@pytest.fixture
def randn(device):
    return lambda *shape, dtype=None: torch.randn(shape, dtype=dtype).to(device).requires_grad_()


def softmax_without(dropped, scores, dim=-1):
    """A row that drops everything gives zeros."""
    weights = scores.exp() * ~dropped
    return weights / weights.sum(dim, keepdim=True).clamp(min=1e-100)


def check(result, formula, *leaves, dropout=0.0):
    """The result, and the gradient of each leaf under a random upstream gradient."""
    wide = [leaf.detach().double().requires_grad_() for leaf in leaves]
    expected = formula(*wide)
    if dropout:
        dropped = (result == 0)[expected > 0].double()
        assert abs(dropped.mean() - dropout) < 5 * math.sqrt(dropout / dropped.numel())
        expected = expected * (result != 0) / (1 - dropout)
    assert_close(result, f64(expected))
    grad = torch.randn_like(result)
    ours = torch.autograd.grad(result, leaves, grad)
    for actual, exact in zip(ours, torch.autograd.grad(expected, wide, grad.double()), strict=True):
        assert_close(actual, f64(exact))


@pytest.mark.parametrize(
    ("shape", "mask_shape", "bias_shape"),
    [
        ((2, 3, 4, 5, 24), (2, 3, 1, 1, 24), (1, 1, 4, 5, 24)),
        ((2, 3, 4, 5, 24), (1, 3, 1, 1, 24), (2, 1, 4, 5, 24)),
        ((3, 2, 2049), (3, 1, 2049), (2, 2049)),
    ],
)
@pytest.mark.parametrize("is_training", [False, True])
def test_unicore_adds_mask_and_bias(randn, shape, mask_shape, bias_shape, is_training):
    x, mask, bias = randn(*shape), randn(*mask_shape), randn(*bias_shape)
    before = x.detach().clone()
    y = unicore.softmax_dropout(x, 0.25, is_training, mask, bias)
    check(y, lambda *terms: sum(terms).softmax(-1), x, mask, bias, dropout=0.25 * is_training)
    assert torch.equal(x, before)


@pytest.mark.parametrize("names", [(), ("mask",), ("bias",)])
def test_unicore_takes_either_alone(randn, names):
    x, terms = randn(2, 5, 24), {name: randn(2, 1, 24) for name in names}
    y = unicore.softmax_dropout(x, 0.0, inplace=False, **terms)
    check(y, lambda *terms: sum(terms).softmax(-1), x, *terms.values())


@pytest.mark.parametrize("kind", ["none", "bytes", "booleans", "additive"])
@pytest.mark.parametrize("is_training", [False, True])
def test_apex_pad_mask_is_shared_by_consecutive_heads(randn, device, kind, is_training):
    x = randn(
        4 * 4, 4, 24
    )  # batch, heads and queries are of one size, so no shape tells them apart
    padding = (torch.arange(24) >= torch.tensor([[24], [7], [0], [15]])).to(device)
    pad_mask = {
        "none": None,
        "bytes": padding.byte(),
        "booleans": padding,
        "additive": torch.where(padding, -math.inf, 0),
    }[kind]
    y = apex.fast_mask_softmax_dropout_func(is_training, 4, x, pad_mask, kind == "additive", 0.25)
    dropped = padding.repeat_interleave(4, 0)[:, None] & (kind != "none")
    check(y, lambda x: softmax_without(dropped, x), x, dropout=0.25 * is_training)


@pytest.mark.parametrize(
    "call",
    [
        apex.scaled_masked_softmax,
        apex.generic_scaled_masked_softmax,
        apex.ScaledMaskedSoftmax.apply,
        apex.GenericScaledMaskedSoftmax.apply,
        megatron.ScaledMaskedSoftmax.apply,
    ],
)
@pytest.mark.parametrize(("batch", "dtype"), [(1, torch.bool), (2, torch.uint8)])
def test_scaled_masked_softmax_drops_where_true(randn, device, call, batch, dtype):
    x = randn(2, 2, 5, 24, dtype=torch.float16)
    dropped = (torch.rand(batch, 1, 5, 24) < 0.3).to(device)
    dropped[0, 0, 2] = True
    check(call(x, dropped.to(dtype), 0.5), lambda x: softmax_without(dropped, 0.5 * x), x)


def test_scaled_softmax_with_no_mask(randn):
    x = randn(2, 2, 5, 24)
    for y in (
        megatron.ScaledSoftmax.apply(x, 0.5),
        apex.ScaledSoftmax.apply(x, 0.5),
        apex.scaled_masked_softmax(x, None, 0.5),
    ):
        check(y, lambda x: (0.5 * x).softmax(-1), x)


def test_upper_triangle_is_dropped(randn, device):
    x = randn(2, 3, 24, 24, dtype=torch.bfloat16)
    future = torch.ones(24, 24, dtype=torch.bool, device=device).triu(1)
    for y in (
        apex.scaled_upper_triang_masked_softmax(x, "unused", 0.5),
        apex.ScaledUpperTriangMaskedSoftmax.apply(x.flatten(0, 1), 0.5).view_as(x),
        megatron.ScaledUpperTriangMaskedSoftmax.apply(x.flatten(0, 1), 0.5).view_as(x),
    ):
        check(y, lambda x: softmax_without(future, 0.5 * x), x)


def test_apex_follows_autocast(randn, device):
    x = randn(1, 1, 24, 24)
    with torch.autocast(device, torch.bfloat16):
        assert apex.scaled_masked_softmax(x, None, 1.0).dtype == torch.bfloat16
        assert apex.scaled_upper_triang_masked_softmax(x, None, 1.0).dtype == torch.bfloat16
        assert megatron.ScaledSoftmax.apply(x, 1.0).dtype == torch.float32
        half = x.half()
        results = (
            megatron.ScaledSoftmax.apply(half, 1.0),
            megatron.ScaledUpperTriangMaskedSoftmax.apply(half, 1.0),
            apex.fast_mask_softmax_dropout_func(False, 1, half[0], None, False, 0.0),
            unicore.softmax_dropout(half, 0.0),
        )
        assert {result.dtype for result in results} == {torch.float16}


def test_shapes_and_types_that_would_need_a_guess_are_refused():
    x = torch.zeros(6, 4, 5)
    with pytest.raises(ValueError, match="heads is 4"):
        apex.fast_mask_softmax_dropout_func(True, 4, x, torch.zeros(1, 5), True, 0.0)
    with pytest.raises(ValueError, match=r"pad_mask has shape \(3, 5\).*\(2, 5\)"):
        apex.fast_mask_softmax_dropout_func(True, 3, x, torch.zeros(3, 5), True, 0.0)
    with pytest.raises(TypeError, match="float32"):
        apex.scaled_masked_softmax(x, torch.zeros(5), 1.0)
    with pytest.raises(ValueError, match="as many queries as keys"):
        megatron.ScaledUpperTriangMaskedSoftmax.apply(x, 1.0)
    for options in ({"length": torch.ones(6, 4, dtype=torch.int32)}, {"use_length": True}):
        with pytest.raises(ValueError, match="both or neither"):
            mxnet.softmax(x, **options)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_mxnet_gives_zeros_beyond_each_length(randn, device, axis):
    x = randn(5, 5, 5)
    length = torch.randint(0, 6, (5, 5), dtype=torch.int32).to(device)
    beyond = (torch.arange(5, device=device) >= length[..., None]).movedim(-1, axis)

    def formula(x):
        return softmax_without(beyond, x / 2, axis)

    check(mxnet.softmax(x, length, axis, 2.0, True), formula, x)
    check(mxnet.log_softmax(x, axis, length, 2.0, True), lambda x: (formula(x) + beyond).log(), x)
    check(mxnet.softmin(x, axis, 2.0, use_length=True, length=length), lambda x: formula(-x), x)


@pytest.mark.parametrize("normalize", [True, False])
def test_mxnet_mask_keeps_where_true(randn, device, normalize):
    x = randn(3, 24, 4)
    mask = (torch.rand(3, 24, 1) < 0.7).to(device)
    mask[1] = False

    def formula(x):
        return softmax_without(~mask, x / 2, 1)

    check(mxnet.masked_softmax(x, mask, 1, 2.0, normalize), formula, x)
    logs = mxnet.masked_log_softmax(x, mask.int(), 1, 2.0, normalize)
    assert torch.equal(logs.isneginf(), ~mask.expand_as(x))
    check(logs.where(mask, 0), lambda x: (formula(x) + ~mask).log(), x)


@pytest.mark.parametrize("dtype", ["float64", np.float64, torch.float64])
def test_mxnet_names_types_as_numpy_does(randn, dtype):
    x = randn(3, 24, dtype=torch.float16)
    y = mxnet.softmax(x, dtype=dtype)
    assert y.dtype == torch.float64
    assert_close(y, f64(x.double().softmax(-1)))


def test_mxnet_on_numpy_arrays():
    x = np.log(np.array([1, 3, 4], np.float32))
    assert_close(mxnet.softmin(x[:2]), [0.75, 0.25])
    assert_close(mxnet.masked_softmax(x, [1, 0, 1]), [0.2, 0, 0.8])
    logs = mxnet.log_softmax(x, length=np.array([2]), use_length=True, dtype="float16")
    assert logs.dtype == np.float16
    assert_close(logs, np.log([0.25, 0.75, 1]))


def fused_module(library, fusion):
    kind = library.AttnMaskType.causal
    return library.FusedScaleMaskSoftmax(True, False, kind, fusion, lambda x, _: x, True, 0.5)


CALLS = {
    "unicore": lambda x: unicore.softmax_dropout(x, 0.1),
    "apex pad": lambda x: apex.fast_mask_softmax_dropout_func(True, 2, x[0], None, False, 0.1),
    "apex pad mask": lambda x: apex.fast_mask_softmax_dropout_func(
        True, 2, x[0], x[0, 0, :2] > 1, False, 0.1
    ),
    "apex masked": lambda x: apex.scaled_masked_softmax(x, x > 1, 0.5),
    "apex causal": lambda x: apex.scaled_upper_triang_masked_softmax(x, None, 0.5),
    "apex fused": lambda x: fused_module(apex, True)(x, None),
    "apex unfused": lambda x: fused_module(apex, False)(x, None),
    "megatron": lambda x: megatron.ScaledSoftmax.apply(x, 0.5),
    "megatron masked": lambda x: megatron.ScaledMaskedSoftmax.apply(x, x > 1, 0.5),
    "megatron causal": lambda x: megatron.ScaledUpperTriangMaskedSoftmax.apply(x[0], 0.5),
    "megatron unfused": lambda x: fused_module(megatron, False)(x, None),
}
MXNET_CALLS = {
    "softmax": mxnet.softmax,
    "softmin": mxnet.softmin,
    "log_softmax": mxnet.log_softmax,
    "lengths": lambda x: mxnet.log_softmax(x, length=abs(x[..., 0]) * 3, use_length=True),
    "masked_softmax": lambda x: mxnet.masked_softmax(x, x < 9),
    "masked_log_softmax": lambda x: mxnet.masked_log_softmax(x, x < 9),
}


@pytest.mark.parametrize("name", [*CALLS, *MXNET_CALLS])
@pytest.mark.parametrize("axes", [(1, 2), (2, 3)])
def test_results_are_contiguous(randn, name, axes):
    x, call = randn(2, 4, 4, 4).transpose(*axes), (CALLS | MXNET_CALLS)[name]
    results = []
    for each in (x, x.contiguous()):
        torch.manual_seed(1)
        results.append(call(each))
    assert results[0].is_contiguous()
    assert_close(results[0], f64(results[1]))


@pytest.mark.parametrize("name", MXNET_CALLS)
def test_mxnet_arrays_are_row_major(name):
    x = np.random.default_rng(0).standard_normal((3, 4, 5)).T
    y = MXNET_CALLS[name](x)
    assert y.flags.c_contiguous
    assert_close(y, MXNET_CALLS[name](x.copy("C")))


@pytest.mark.parametrize(
    "kind", [torch.tensor, lambda value: torch.tensor([value]), np.array, np.float64]
)
def test_a_number_may_come_in_an_array(randn, device, kind):
    x = randn(2, 2, 4, 4)
    padding = torch.zeros(1, 4, dtype=torch.bool, device=device)
    for call in (
        lambda number: apex.scaled_masked_softmax(x, None, number(0.5)),
        lambda number: apex.scaled_upper_triang_masked_softmax(x, None, number(2)),
        lambda number: megatron.ScaledSoftmax.apply(x, number(0.5)),
        lambda number: unicore.softmax_dropout(x, number(0.5), number(True)),
        lambda number: apex.fast_mask_softmax_dropout_func(
            number(True), number(2), x[0], padding, number(False), number(0.5)
        ),
    ):
        torch.manual_seed(1)
        expected = call(lambda value: value)
        torch.manual_seed(1)
        assert torch.equal(call(kind), expected)


@pytest.mark.parametrize("scale", [0.3, np.float64(0.3)], ids=["float", "numpy"])
def test_they_compile_as_one_graph(scale):
    def calls(x, scale):
        return (
            apex.scaled_masked_softmax(x, x > 1, scale),
            megatron.ScaledSoftmax.apply(x, x.shape[-1] ** -0.5),
            unicore.softmax_dropout(x, 0.0, bias=x[0]),
            mxnet.log_softmax(x, length=x[..., 0].abs() * 3, use_length=True, temperature=scale),
            fused(x, None),
            fused(x, None, x[0, :, 0, 0]),
        )

    x, fused = torch.randn(2, 3, 4, 4), fused_module(megatron, True)
    compiled = torch.compile(calls, backend="eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(compiled(x, scale), calls(x, scale))


def test_unicore_adds_integers_but_no_booleans(randn, device):
    x, mask = randn(2, 3, 4), torch.tensor([0, -10000, 1, 0], device=device)
    check(unicore.softmax_dropout(x, 0.0, mask=mask), lambda x: (x + mask).softmax(-1), x)
    with pytest.raises(TypeError, match="bool"):
        unicore.softmax_dropout(x, 0.0, mask=mask < 0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, None])
def test_mxnet_cuts_a_float_length_to_a_whole_one(put, dtype):
    x, length = put(np.zeros((4, 4), np.float32)), [2.0, 2.75, 0.5, math.inf]
    options = {"length": put(np.array(length, dtype)) if dtype else length, "use_length": True}
    expected = np.array([[0.5, 0.5, 0, 0], [0.5, 0.5, 0, 0], [0] * 4, [0.25] * 4])
    assert_close(mxnet.softmax(x, **options), expected)
    assert_close(mxnet.softmin(x, **options), expected)
    assert_close(mxnet.log_softmax(x, **options), np.log(expected + (expected == 0)))


def test_mxnet_settings_may_be_arrays_of_no_axes(put):
    x, settings = put(np.log([[1.0], [9.0]])), {"axis": np.array(0), "temperature": np.array(2)}
    assert_close(mxnet.softmax(x, **settings), [[0.25], [0.75]])
    assert_close(mxnet.masked_log_softmax(x, None, **settings), np.log([[0.25], [0.75]]))


RECIPE_CHECK = """
import torch

torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
logits, rank = torch.randn(3, 2, 8, requires_grad=True), torch.distributed.get_rank()
labels = torch.tensor([[7, -1], [-1, 0], [4, -100]])
loss_mask = (labels >= 0).float()
shard = logits.detach().chunk(2, -1)[rank].requires_grad_()
ours = vocab_parallel_cross_entropy(shard, labels, group=None) * loss_mask

# In Megatron, a label that no rank holds picks 0 from the logits less their maximum.
shifted = logits - logits.detach().amax(-1, keepdim=True)
picked = (shifted * (torch.arange(8) == labels[..., None])).sum(-1)
theirs = (shifted.logsumexp(-1) - picked) * loss_mask

ours.sum().backward()
theirs.sum().backward()
torch.testing.assert_close((ours, shard.grad), (theirs, logits.grad.chunk(2, -1)[rank]))
torch.distributed.destroy_process_group()
print("agrees")
"""


def test_the_manuals_recipe_for_megatrons_loss_takes_berts_labels(tmp_path):
    page = (Path(__file__).parents[2] / "docs/guides/migration.md").read_text(encoding="utf-8")
    recipe = re.search(r"```python\n([^`]*def vocab_parallel_cross_entropy[^`]*)```", page)[1]
    (tmp_path / "loss.py").write_text(recipe + RECIPE_CHECK)
    assert torchrun(2, tmp_path / "loss.py").count("agrees") == 2
