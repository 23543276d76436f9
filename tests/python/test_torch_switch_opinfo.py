"""PyTorch's own samples for its operators, with the switch on and off."""

import importlib.util
import sys
import types
import unittest

import pytest
import torch
from torch.testing import assert_close

import softlight as sl
from switch_support import SERVES_LOGSUMEXP

pytestmark = pytest.mark.filterwarnings("ignore")

# An entry of PyTorch's database, and the counter that its samples must move.
COUNTERS = {
    "softmax": "softmax",
    "softmax.with_dtype": "softmax",
    "log_softmax": "log_softmax",
    "log_softmax.with_dtype": "log_softmax",
    "nn.functional.softmin": "softmax",
    "nn.functional.softmin.with_dtype": "softmax",
    "masked.softmax": "softmax",
    "masked.log_softmax": "log_softmax",
    "torch.ops.aten._safe_softmax.default": "safe_softmax",
    **({"logsumexp": "logsumexp"} if SERVES_LOGSUMEXP else {}),
    "_softmax_backward_data": "softmax_backward",
    "nn.functional.cross_entropy": "cross_entropy",
}


@pytest.fixture(scope="module")
def database():
    # PyTorch takes the base class of its own tests from this package. The samples need none.
    if "expecttest" not in sys.modules and importlib.util.find_spec("expecttest") is None:
        sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase, ACCEPT=False)
    from torch.testing._internal.common_methods_invocations import op_db

    return {entry.full_name: entry for entry in op_db}


def outcome(entry, sample):
    y = entry(sample.input, *sample.args, **sample.kwargs)
    if not (y.requires_grad and sample.input.requires_grad):
        return [y]
    upstream = torch.arange(y.numel(), device=y.device).sin().view(y.shape).to(y.dtype)
    return [y, *torch.autograd.grad(y, sample.input, upstream)]


def assert_left_to_pytorch(entry, sample):
    """It may raise: some of PyTorch's samples are calls that its own kernel refuses."""

    def attempt():
        try:
            with torch.no_grad():
                return entry(sample.input, *sample.args, **sample.kwargs).tolist()
        except RuntimeError as error:
            return str(error)

    sl.torch.stats(reset=True)
    with sl.torch.enable():
        ours = attempt()
    assert ours == attempt()
    assert sl.torch.stats()["softmax_backward"] == {"softlight": 0, "pytorch": 1}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("name", COUNTERS)
def test_samples(database, device, name, dtype):
    entry = database[name]
    samples = list(entry.sample_inputs(device, dtype, requires_grad=True))
    samples += [sample.noncontiguous() for sample in samples]
    if name.endswith("backward_data"):  # on a GPU, some have a y of another type than the gradient
        for sample in (each for each in samples if each.args[0].dtype != dtype):
            assert_left_to_pytorch(entry, sample)
        samples = [each for each in samples if each.args[0].dtype == dtype]
    sl.torch.stats(reset=True)
    for sample in samples:
        if name.endswith("cross_entropy"):  # probabilities with a gradient are left to PyTorch
            sample.args = (sample.args[0].detach(),)
        theirs = outcome(entry, sample)
        with sl.torch.enable():
            ours = outcome(entry, sample)
        # Both round, and what cancels in a gradient is as large as the upstream gradient.
        terms = [*theirs, sample.input] if name.endswith("backward_data") else theirs
        size = max(
            [1, *(each.abs().nan_to_num(0, 0).max().item() for each in terms if each.numel())]
        )
        epsilon = 4 * torch.finfo(dtype).eps
        assert_close(
            ours, theirs, equal_nan=True, check_stride=True, rtol=epsilon, atol=epsilon * size
        )
    stats = sl.torch.stats()
    assert stats[COUNTERS[name]]["softlight"] >= len(samples) > 0
    assert not any(counts["pytorch"] for counts in stats.values())


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_sparse_samples(database, device, name):
    """The database lacks torch.sparse.softmax, so these are the dense samples, thinned out."""
    sl.torch.stats(reset=True)
    samples = database[name].sample_inputs(device, torch.float64)
    calls = [(each.input * (each.input > -3), each.args[0]) for each in samples if each.input.ndim]

    def results(dense, dim):
        x = dense.to_sparse().requires_grad_()
        y = getattr(torch.sparse, name)(x, dim % x.ndim)
        return [each.to_dense() for each in (y, *torch.autograd.grad(y, x, x.detach()))]

    theirs = [results(*call) for call in calls]
    with sl.torch.enable():
        assert_close([results(*call) for call in calls], theirs)
    for counter in (f"sparse_{name}", f"sparse_{name}_backward"):
        assert sl.torch.stats()[counter]["softlight"] == len(calls) > 0
