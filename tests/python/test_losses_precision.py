"""Losses at the ends of the range: confident rows, the lowest scores and a temperature of 0."""

import math

import numpy as np
import pytest
import torch

import softlight as sl

TAIL = 1 / (1 + math.exp(18))
GREEDY_LOGITS = [[1.0, 5.0, 5.0, 0.0], [2.0, 1.0, 0.0, -math.inf]]
GREEDY_INDEX = [[1, 0], [0, 3]]
GREEDY_LOGS = [[-math.log(2), -math.inf], [0.0, -math.inf]]
GREEDY_ENTROPY = [math.log(2), 0.0]


def assert_close(actual, expected):
    if torch.is_tensor(actual):
        actual = actual.detach().cpu()
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-5)


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    """Wraps a function of tensors."""
    if request.param == "eager":
        return lambda function: function
    torch.compiler.reset()
    return lambda function: torch.compile(function, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize("target", [[1], [[0.0, 1.0]]])
def test_a_confident_row_keeps_its_gradient(target, device, run):
    x = torch.tensor([[0.0, 18.0]], device=device, requires_grad=True)
    run(sl.cross_entropy)(x, torch.tensor(target, device=device)).backward()
    assert_close(x.grad, [[TAIL, -TAIL]])


def test_repeated_picks_keep_their_gradient_and_the_bias_its_own(device):
    x = torch.tensor([[0.0, 18.0]], device=device, requires_grad=True)
    bias = torch.zeros(2, device=device, requires_grad=True)
    index = torch.tensor([[1, -100, 1]], device=device)
    sl.log_probs(x, index, bias=bias).sum().backward()
    assert_close(x.grad, [[-2 * TAIL, 2 * TAIL]])
    assert_close(bias.grad, [-2 * TAIL, 2 * TAIL])


def masked(dtype, rows):
    """Logits, and their loss at class 3 with a smoothing of 0.1."""
    lowest = np.finfo(dtype).min
    return np.array([[lowest, lowest, 0, 0]] * rows, dtype), -0.05 * float(lowest)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("soft", [False, True])
def test_smoothing_over_the_lowest_scores_is_finite(dtype, soft, put):
    logits, expected = masked(dtype, 100)
    target = np.eye(4, dtype=dtype)[[3] * 100] if soft else np.full(100, 3)
    assert_close(sl.cross_entropy(put(logits), put(target), label_smoothing=0.1), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_mean_of_huge_losses_has_its_gradient(dtype, device, run):
    logits, expected = masked(dtype, 100)
    x = torch.tensor(logits, device=device, requires_grad=True)
    loss = run(sl.cross_entropy)(x, torch.full((100,), 3, device=device), label_smoothing=0.1)
    loss.backward()
    assert_close(loss, expected)
    assert_close(x.grad * 100, [[-0.025, -0.025, 0.475, -0.425]] * 100)


@pytest.mark.parametrize("per_row", [False, True])
def test_greedy_log_probs(per_row, put):
    logits, index = put(np.array(GREEDY_LOGITS)), put(np.array(GREEDY_INDEX))
    temperature = put(np.zeros(2)) if per_row else 0
    logs, entropy = sl.log_probs(logits, index, temperature=temperature, entropy=True)
    assert_close(logs, GREEDY_LOGS)
    assert_close(entropy, GREEDY_ENTROPY)


@pytest.mark.parametrize("per_row", [False, True])
def test_greedy_log_probs_have_no_gradient(per_row, device, run):
    x = torch.tensor(GREEDY_LOGITS, device=device, requires_grad=True)
    sink = torch.zeros(2, device=device, requires_grad=True)
    temperature = torch.zeros(2, device=device, requires_grad=True) if per_row else 0.0
    index = torch.tensor(GREEDY_INDEX, device=device)
    logs, entropy = run(sl.log_probs)(x, index, temperature=temperature, sink=sink, entropy=True)
    assert_close(logs, GREEDY_LOGS)
    assert_close(entropy, GREEDY_ENTROPY)
    (logs.sum() + entropy.sum()).backward()
    for leaf in (x, sink, temperature) if per_row else (x, sink):
        assert not leaf.grad.any()


@pytest.mark.parametrize("inner", [torch.func.jacfwd, torch.func.jacrev])
@pytest.mark.parametrize("outer", [None, torch.func.jacfwd, torch.func.jacrev])
def test_a_greedy_row_beside_a_warm_one_has_no_derivative_of_any_order(inner, outer, device):
    def total(x, temperature):
        index = torch.tensor([[1, 0]], device=device).expand(len(x), 2)
        logs, entropy = sl.log_probs(x, index, temperature=temperature, sink=0.5, entropy=True)
        return logs.sum() + entropy.sum()

    derivative = inner(total) if outer is None else outer(inner(total))
    x = torch.tensor(GREEDY_LOGITS, device=device)
    found = derivative(x, torch.tensor([0.0, 0.7], device=device))
    expected = torch.zeros_like(found)
    expected[(slice(1, 2), slice(None)) * (found.ndim // 2)] = derivative(x[1:], 0.7)
    assert expected.any()
    torch.testing.assert_close(found, expected)
    assert not derivative(x, 0.0).any()


@pytest.mark.parametrize("where", ["cpu", "meta"])
def test_only_log_probs_takes_a_temperature_of_zero(where):
    x, index = torch.zeros(2, 3, device=where), torch.zeros(2, dtype=torch.int64, device=where)
    assert sl.log_probs(x, index, temperature=0).shape == (2,)
    with pytest.raises(ValueError, match=r"temperature is -1.*or 0 for greedy"):
        sl.log_probs(x, index, temperature=-1)
    with pytest.raises(ValueError, match="temperature is 0"):
        sl.cross_entropy(x, index, temperature=0)
    with pytest.raises(ValueError, match="temperature is 0"):
        sl.log_softmax(x, temperature=0)
