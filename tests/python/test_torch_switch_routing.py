"""The switch leaves to PyTorch the shapes on which it would be slower, and its benchmark."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import softlight as sl
from softlight.bench.settings import Settings
from softlight.bench.suites import SUITES
from switch_support import needs_logsumexp


def routes(call, x):
    """Who ran each of the operators that a forward and a backward pass reach."""

    def both():
        leaf = x.detach().requires_grad_()
        y = call(leaf)
        return y, *torch.autograd.grad(y, leaf, torch.ones_like(y).cumsum(-1).sin())

    expected = both()
    sl.torch.stats(reset=True)
    with sl.torch.enable():
        assert_close(both(), expected, atol=1e-4, rtol=1e-4)
    counts = sl.torch.stats()
    return {name: by for name in counts for by, count in counts[name].items() if count}


@pytest.mark.parametrize(
    ("shape", "has_small_blocks"),
    [
        ((2**17, 2), False),
        ((2, 19, 256, 256), False),
        ((8, 6, 7, 7), False),
        ((512, 6, 7, 7), True),
    ],
)
def test_a_loss_is_fused_but_for_many_small_blocks_on_the_cpu(device, shape, has_small_blocks):
    x = torch.randn(shape, device=device)
    found = routes(lambda x: functional.cross_entropy(x, x.argmin(1), reduction="none"), x)
    fused = x.is_cuda or not has_small_blocks
    assert found["cross_entropy"] == ("softlight" if fused else "pytorch")
    assert ("log_softmax" in found) != fused


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "forward", "backward"),
    [
        ("softmax", torch.float32, (2, 9, 64, 64), "softlight", "pytorch"),
        ("softmax", torch.float32, (2, 9, 8, 8), "softlight", "softlight"),
        ("softmax", torch.float32, (1, 300, 13, 13), "softlight", "softlight"),
        ("softmax", torch.float32, (64, 300, 3), "softlight", "softlight"),
        ("log_softmax", torch.float32, (2, 9, 64, 64), "softlight", "softlight"),
        ("log_softmax", torch.float32, (512, 9, 17), "softlight", "softlight"),
        ("log_softmax", torch.float64, (512, 9, 17), "pytorch", "pytorch"),
        ("log_softmax", torch.float32, (1024, 3, 17), "pytorch", "pytorch"),
    ],
)
def test_a_channel_axis_on_the_cpu(name, dtype, shape, forward, backward):
    found = routes(lambda x: getattr(x, name)(1), torch.randn(shape, dtype=dtype))
    assert found == {name: forward, f"{name}_backward": backward}


@pytest.mark.parametrize(
    ("dtype", "shape", "forward", "backward"),
    [
        (torch.float32, (256, 128), "softlight", "softlight"),
        (torch.float32, (4, 128, 64), "softlight", "softlight"),
        (torch.float64, (256, 128), "softlight", "pytorch"),
        (torch.float32, (2048, 16), "softlight", "pytorch"),
        (torch.float32, (32, 128, 8), "softlight", "pytorch"),
        (torch.float32, (4096, 8), "pytorch", "pytorch"),
        (torch.float32, (1024, 3, 17), "pytorch", "pytorch"),
    ],
)
def test_a_masked_softmax_on_the_cpu(dtype, shape, forward, backward):
    x = torch.randn(shape, dtype=dtype)
    found = routes(lambda x: torch._masked_softmax(x, x < x.mean(1, True), 1, 2), x)
    assert found == {"masked_softmax": forward, "masked_softmax_backward": backward}


@needs_logsumexp
@pytest.mark.parametrize(("shape", "by"), [((512, 9, 17), "softlight"), ((1024, 3, 17), "pytorch")])
def test_a_logsumexp_of_channels_on_the_cpu(shape, by):
    assert routes(lambda x: x.logsumexp(1), torch.randn(shape)) == {"logsumexp": by}


@pytest.mark.gpu
def test_short_rows_of_f64_logarithms_on_a_gpu():
    x = torch.randn(2**15, 200, dtype=torch.float64, device="cuda")
    found = routes(lambda x: x.log_softmax(1), x)
    assert found == {"log_softmax": "pytorch", "log_softmax_backward": "pytorch"}


def test_the_sweep_spans_what_the_manual_says():
    lines = SUITES["switch"].workloads(Settings())
    shapes = {(line.name.split()[0], line.shape, line.channels_last) for line in lines}
    assert len(shapes) >= 100
    assert {name for name, _, _ in shapes} == {"softmax", "log_softmax", "cross_entropy"}
    assert min(line.width for line in lines) == 2
    assert max(line.width for line in lines) > 100_000
    assert [line.name for line in SUITES["switch"].workloads(Settings(seed=1))] != [
        line.name for line in lines
    ]
