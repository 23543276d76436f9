"""The switch leaves to PyTorch the shapes on which it would be slower, and its benchmark."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import softlight as sl
from softlight.bench.settings import Settings
from softlight.bench.suites import SUITES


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
    ("shape", "fused"),
    [((2**17, 2), False), ((2, 19, 256, 256), False), ((64, 2), True), ((1024, 512), True)],
)
def test_a_loss_over_few_classes_is_not_fused(device, shape, fused):
    x = torch.randn(shape, device=device)
    found = routes(lambda x: functional.cross_entropy(x, x.argmin(1), reduction="none"), x)
    assert found["cross_entropy"] == ("softlight" if fused else "pytorch")
    assert ("log_softmax" in found) != fused


@pytest.mark.parametrize(
    ("shape", "by"),
    [((2, 9, 64, 64), "pytorch"), ((2, 9, 8, 8), "softlight"), ((1, 128, 16, 16), "softlight")],
)
def test_a_channel_axis_on_the_cpu(shape, by):
    assert routes(lambda x: x.softmax(1), torch.randn(shape)) == {
        "softmax": by,
        "softmax_backward": by,
    }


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
