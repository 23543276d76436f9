"""The switch's logsumexp, safe softmax and masked softmax, beside PyTorch's own."""

import pytest
import torch
from torch import inf, nan, nn
from torch.testing import assert_close

import softlight as sl
from switch_support import SERVES_LOGSUMEXP, needs_logsumexp

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
VIEWS = [
    lambda each: each,
    lambda each: each.contiguous(memory_format=torch.channels_last),
    lambda each: each.permute(3, 1, 0, 2)[::2],
    lambda each: each[:1].expand(3, -1, -1, -1),
    lambda each: each[:, :1],
    lambda each: each[:, :0],
    lambda each: each[:0],
]


def routes(call, dtype=torch.float32):
    """Checks that the switch changes no result. Gives (softlight's, PyTorch's) calls by name."""
    theirs = call()
    sl.torch.stats(reset=True)
    with sl.torch.enable():
        ours = call()
    epsilon = 8 * torch.finfo(dtype).eps
    assert_close(ours, theirs, equal_nan=True, check_stride=True, rtol=epsilon, atol=epsilon)
    counts = {name: tuple(each.values()) for name, each in sl.torch.stats().items()}
    return {name: each for name, each in counts.items() if any(each)}


def with_gradient(function, x):
    leaf = x.detach().requires_grad_()
    y = function(leaf)
    upstream = torch.arange(y.numel(), device=y.device).cos().view(y.shape).to(y.dtype)
    return y, *torch.autograd.grad(y, leaf, upstream)


def special(device, dtype):
    x = torch.randn(2, 6, 3, 4, device=device).clamp(-1, 1).to(dtype)
    x[0, :, 0, 0], x[0, 1, 1, 1], x[1, 2, 0, 0], x[1, 3, 1, 1] = -inf, -inf, inf, nan
    x[1, :2, 2, 2] = torch.tensor([inf, nan])
    return x


@needs_logsumexp
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("dim", [1, -1, (3, 1), (0, 1, 2, 3)], ids=str)
def test_logsumexp(device, dtype, keepdim, dim):
    x = special(device, dtype)

    def call():
        return [with_gradient(lambda x: x.logsumexp(dim, keepdim), view(x)) for view in VIEWS]

    assert routes(call, dtype) == {"logsumexp": (len(VIEWS), 0)}


@pytest.mark.parametrize(
    ("call", "counts"),
    [
        (lambda x: torch.special.logsumexp(x, 0), (1, 0)),
        (lambda x: torch.logsumexp(x[0, 0], -1, True), (1, 0)),
        (lambda x: torch.logsumexp(torch._neg_view(x), 1), (1, 0)),
        (lambda x: torch.autocast(x.device.type)(torch.logsumexp)(x.bfloat16() * 0, 1), (1, 0)),
        (lambda x: torch.logsumexp(x, (), True), (0, 1)),
        (lambda x: torch.logsumexp(x.long(), 1), (0, 1)),
        (lambda x: torch.logsumexp(x > 0, 1), (0, 1)),
        (lambda x: torch.logsumexp(x * 1j, 1), (0, 1)),
        (lambda x: torch.logsumexp(x.view(*x.shape, *[1] * 15), 1), (0, 1)),
        (lambda x: torch.logsumexp(x, 1, out=x.new_empty(0, dtype=torch.float64)), None),
    ],
)
def test_other_forms_of_logsumexp(device, call, counts):
    x = torch.randn(3, 4, device=device)
    assert routes(lambda: call(x)).get("logsumexp") == (counts if SERVES_LOGSUMEXP else None)


@pytest.mark.skipif(not hasattr(torch.Tensor, "names"), reason="this PyTorch has no named tensors")
@pytest.mark.filterwarnings("ignore:Named tensors")
@sl.torch.enable()
def test_logsumexp_keeps_the_names_of_axes(device):
    x = torch.zeros(3, 1, names=("rows", None), device=device)
    assert (x.logsumexp(1, True).names, x.logsumexp("rows").names) == (("rows", None), (None,))
    assert x.logsumexp((0, 1)).item() == pytest.approx(1.0986123)


@needs_logsumexp
def test_a_long_f16_logsumexp_is_right_where_pytorchs_sum_overflows(device):
    x = torch.zeros(2**17, dtype=torch.float16, device=device)
    assert x.logsumexp(0) == inf, "PyTorch is mended: update docs/reference/pytorch.md"
    with sl.torch.enable():
        assert x.logsumexp(0).item() == pytest.approx(11.7835, rel=1e-3)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_safe_softmax(device, dtype):
    x = special(device, dtype)

    def call():
        return [with_gradient(lambda x: torch._safe_softmax(x, 1), view(x)) for view in VIEWS]

    served = (len(VIEWS), 0)
    assert routes(call, dtype) == dict.fromkeys(
        ("safe_softmax", "softmax", "softmax_backward"), served
    )
    assert not call()[0][0][0, :, 0, 0].any()


@pytest.mark.parametrize("given", [*FLOATS, torch.int64], ids=str)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_safe_softmax_into_another_type(device, given, dtype):
    x = torch.randn(3, 5, device=device).mul(4).to(given)
    if given.is_floating_point:
        x[0] = torch.finfo(given).min  # -inf in a narrower type, but not to the test for empty rows
    exact = given.is_floating_point and torch.promote_types(given, dtype) == dtype
    found = routes(lambda: torch._safe_softmax(x, -1, dtype), dtype)
    assert found == {"safe_softmax": (exact, not exact), "softmax": (1, 0)}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("dim", [None, 3, -1, 1])
@pytest.mark.parametrize("mask_type", [0, 1, 2])
def test_masked_softmax(device, dtype, dim, mask_type):
    # As many examples as keys, so that only `mask_type` tells what a mask's axes are.
    x = torch.randn(5, 2, 5, 5, device=device).clamp(-1, 1).to(dtype)
    mask = torch.rand(x.shape if mask_type == 2 else (5, 5), device=device) < 0.3
    mask[1], mask[..., 4], x[..., 4], x[2, 1, 3] = True, True, nan, -inf

    def call():
        return torch._masked_softmax(x, mask, dim, mask_type)

    assert routes(call, dtype) == {"masked_softmax": (1, 0)}
    if mask_type == 2:
        assert call()[1].isnan().all()

        def differentiated():
            y, dx = with_gradient(lambda x: torch._masked_softmax(x, mask, dim, 2), x)
            if x.is_cuda and not sl.torch.is_enabled():  # ATen has NaN there in some NaN rows
                dx = dx.masked_fill(mask, 0)
            return y, dx

        found = routes(differentiated, dtype)
        assert found == {"masked_softmax": (1, 0), "masked_softmax_backward": (1, 0)}


@pytest.mark.parametrize("value", [nan, inf])
def test_masked_elements_of_a_row_that_is_nan(device, value):
    x = torch.tensor([[1, value, 3]], device=device)
    mask = torch.tensor([[False, False, True]], device=device)
    assert torch._masked_softmax(x, mask, 1, 2).isnan().all()
    with sl.torch.enable():
        y, dx = with_gradient(lambda x: torch._masked_softmax(x, mask, 1, 2), x)
    assert_close(y.cpu(), torch.tensor([[nan, nan, 0 if x.is_cuda else nan]]), equal_nan=True)
    assert_close(dx.cpu(), torch.tensor([[nan, nan, 0]]), equal_nan=True)


@pytest.mark.parametrize(
    ("call", "counts"),
    [
        (lambda x, mask: torch._masked_softmax(x, mask), (1, 0)),
        (lambda x, mask: torch._masked_softmax(x[0, 0], mask[0, 0], 0, 1), (1, 0)),
        (lambda x, mask: torch._masked_softmax(x, mask[0, 0].T, 3, 0), (1, 0)),
        (lambda x, mask: torch._masked_softmax(x, mask[:, 0, :, 0], 3, 1), (1, 0)),
        (lambda x, mask: torch._masked_softmax(x, mask[:1].expand_as(x), 3, 2), (1, 0)),
        (lambda x, mask: torch._masked_softmax(x[..., ::2], mask[..., ::2], 3, 2), (1, 0)),
        (lambda x, mask: torch._masked_softmax(x[0, 0, 0, 0], mask[0, 0, 0, 0]), (1, 0)),
        (lambda x, mask: torch._masked_softmax(x.mT, mask, 3, 2), (0, 1)),
    ],
)
def test_other_forms_of_masked_softmax_on_the_cpu(call, counts):
    x, mask = torch.randn(2, 3, 4, 4), torch.rand(2, 3, 4, 4) < 0.3
    assert routes(lambda: call(x, mask)) == {"masked_softmax": counts}


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("logsumexp", lambda x, mask: x.logsumexp(4)),
        ("logsumexp", lambda x, mask: x.logsumexp((1, -3))),
        ("logsumexp", lambda x, mask: x.logsumexp(())),
        ("safe_softmax", lambda x, mask: torch._safe_softmax(x, 4)),
        ("safe_softmax", lambda x, mask: torch._safe_softmax(x, 1, torch.int64)),
        ("masked_softmax", lambda x, mask: torch._masked_softmax(x, mask, 4, 2)),
        ("masked_softmax", lambda x, mask: torch._masked_softmax(x, mask.int(), 3, 2)),
        ("masked_softmax", lambda x, mask: torch._masked_softmax(x.long(), mask, 3, 2)),
        ("masked_softmax", lambda x, mask: torch._masked_softmax(x, mask[:1], 3, 2)),
        ("masked_softmax", lambda x, mask: torch._masked_softmax(x, mask[0, 0], 3)),
        ("masked_softmax", lambda x, mask: torch._masked_softmax(x, mask[0, 0], 3, 1)),
        ("masked_softmax", lambda x, mask: torch._masked_softmax(x, mask[:, 0, 0], 3, 0)),
        (
            "masked_softmax_backward",
            lambda x, mask: torch.ops.aten._masked_softmax_backward(x, x, mask[0, 0]),
        ),
    ],
)
def test_errors_are_pytorchs_own(device, name, call):
    x = torch.ones(3, 2, 4, 4, device=device)
    with pytest.raises((IndexError, RuntimeError)) as theirs:
        call(x, x < 0)
    sl.torch.stats(reset=True)
    with sl.torch.enable(), pytest.raises(theirs.type) as ours:
        call(x, x < 0)
    assert str(ours.value) == str(theirs.value)
    is_counted = name != "logsumexp" or SERVES_LOGSUMEXP
    assert sl.torch.stats()[name] == {"softlight": 0, "pytorch": int(is_counted)}


@pytest.mark.parametrize("masks", ["padding", "causal", "both"])
@pytest.mark.parametrize("module", ["attention", "encoder"])
def test_the_fast_path_of_pytorchs_modules(device, module, masks):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, device=device).eval()
    x = torch.randn(3, 5, 8, device=device)
    keys = torch.arange(5, device=device)
    padding = None if masks == "causal" else keys >= keys.new_tensor([[5], [2], [0]])
    causal = None if masks == "padding" else keys > keys[:, None]

    @torch.no_grad()
    def call():
        if module == "encoder":
            return layer(x, causal, padding)
        return layer.self_attn(x, x, x, padding, attn_mask=causal)

    assert routes(call) == {"masked_softmax": (1, 0)}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_masked_softmax_under_vmap_and_without_a_second_derivative(device):
    x = torch.randn(3, 4, 5, device=device, requires_grad=True)
    batched = torch.vmap(lambda x: torch._masked_softmax(x, x < -1, 1, 2))
    found = routes(lambda: with_gradient(batched, x))
    assert found == {"masked_softmax": (3, 0), "masked_softmax_backward": (3, 0)}
    with sl.torch.enable():
        (dx,) = torch.autograd.grad(batched(x), x, x, create_graph=True)
        with pytest.raises(RuntimeError, match="_masked_softmax_backward is not implemented"):
            dx.sum().backward()
