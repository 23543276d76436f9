"""The losses' results, for NumPy and PyTorch."""

import importlib
import math

import numpy as np
import pytest
import torch

import softlight as sl
from loss_reference import CASES, as_tuple, assert_all_close, expected
from reference import assert_close, f64


@pytest.mark.parametrize("case", CASES)
def test_results(case, put):
    name, arrays, options = CASES[case]
    given = {key: put(array) for key, array in arrays.items()}
    results = as_tuple(getattr(sl, name)(**given, **options))
    assert all(type(result) is type(given["logits"]) for result in results)
    assert_all_close(results, expected(case)[0])
    for key, array in arrays.items():
        np.testing.assert_array_equal(f64(given[key]), array)


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_results_for_cupy(case):
    cupy = pytest.importorskip("cupy")
    name, arrays, options = CASES[case]
    with cupy.cuda.Stream(non_blocking=True):
        given = {key: cupy.asarray(array) for key, array in arrays.items()}
        results = [result.get() for result in as_tuple(getattr(sl, name)(**given, **options))]
    assert_all_close(results, expected(case)[0])


@pytest.fixture(scope="module")
def onnx_cases():
    """Importing the operator's module registers its cases. Collecting all would take minutes."""
    registry = pytest.importorskip("onnx.backend.test.case.node")
    for name in ("softmax_cross_entropy_loss", "softmaxcrossentropy"):
        if importlib.util.find_spec(f"{registry.__name__}.{name}"):
            importlib.import_module(f"{registry.__name__}.{name}")
    nodes = [(case, case.model.graph.node) for case in registry._NodeTestCases]
    return [case for case, node in nodes if [each.op_type for each in node] == [_ONNX_OPERATOR]]


_ONNX_OPERATOR = "SoftmaxCrossEntropyLoss"


def test_onnx_cases(onnx_cases, put):
    assert len(onnx_cases) >= 30
    for case in onnx_cases:
        attributes = case.model.graph.node[0].attribute
        options = {each.name: each.s.decode() or each.i for each in attributes}
        ((inputs, outputs),) = case.data_sets
        logits, target, *weight = map(put, inputs)
        results = [sl.cross_entropy(logits, target, dim=1, weight=(*weight, None)[0], **options)]
        if len(outputs) == 2:
            every_class = np.indices(logits.shape)[1]
            results.append(sl.log_probs(logits, put(every_class), dim=1))
        for result, output in zip(results, outputs, strict=True):
            assert tuple(result.shape) == output.shape, case.name
            np.testing.assert_allclose(f64(result), output, 1e-5, 1e-6, err_msg=case.name)


def test_a_mean_of_many_f16_rows_keeps_its_digits(device):
    pattern = torch.randn(3000, 1025).half()
    classes = torch.randint(1025, (100, 3000))
    exact = -pattern.double().log_softmax(-1).gather(1, classes.T).mean()
    logits = pattern.to(device).expand(100, 3000, 1025)
    loss = sl.cross_entropy(logits, classes.to(device), dim=-1)
    assert loss.dtype is torch.float32
    assert abs(loss.item() / exact.item() - 1) <= 16 * 2.0**-23


def test_a_loss_near_zero_keeps_its_digits(put):
    loss = sl.cross_entropy(put(np.float32([[0, -20]])), put(np.array([0])))
    assert float(loss) == pytest.approx(2.0611536e-9, rel=1e-5, abs=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_narrow_logits_give_f32(dtype, device):
    logits, index = torch.randn(5, 300, device=device).to(dtype), torch.arange(5, device=device)
    logs = logits.double().log_softmax(-1)
    results = *sl.log_probs(logits, index, entropy=True), sl.cross_entropy(logits, index)
    assert [result.dtype for result in results] == [torch.float32] * 3
    assert_all_close(results, [logs.diag(), -(logs.exp() * logs).sum(1), -logs.diag().mean()])


def test_special_rows(put):
    logits = put(np.array([[0, 0, math.nan], [math.nan] * 3, [1, 2, 3], [0, 0, -math.inf]]))
    mask = put(np.array([[1, 1, 0], [1, 1, 1], [0, 0, 0], [1, 1, 1]], bool))
    target, two = put(np.array([0, -100, 1, 1])), math.log(2)
    losses = sl.cross_entropy(logits, target, mask=mask, reduction="none")
    np.testing.assert_allclose(f64(losses), [two, 0, math.inf, two])
    logs, entropy = sl.log_probs(logits, put(np.array([2, -100, -100, 2])), mask=mask, entropy=True)
    np.testing.assert_array_equal(f64(logs), [-math.inf, 0, 0, -math.inf])
    np.testing.assert_allclose(f64(entropy), [two, math.nan, 0, two])
    soft = put(np.array([[0.5, 0.5, 0]]))
    assert_close(sl.cross_entropy(logits[3:], soft), np.array(two))


def test_a_mean_over_no_counted_row_is_zero(put):
    assert float(sl.cross_entropy(put(np.ones((2, 3))), put(np.array([-100, -100])))) == 0
    assert float(sl.cross_entropy(put(np.ones((0, 3))), put(np.zeros(0, int)))) == 0
    assert sl.log_probs(put(np.ones((2, 3))), put(np.zeros((2, 0), int))).shape == (2, 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.uint64])
def test_classes_of_any_integer_type(dtype, put):
    logs = sl.log_probs(put(np.log([[0.25, 0.75]])), put(np.array([1], dtype)), axis=1)
    assert_close(logs, np.log([0.75]))


def test_lists_and_one_row():
    assert_close(sl.cross_entropy([0, 0, 0], 2, weight=[1, 1, 3], reduction="sum"), 3 * np.log(3))
    assert_close(sl.cross_entropy(torch.zeros(1, 2), [[0.5, 0.5]]), np.log(2))
    assert_close(sl.log_probs([[0.0, 0.0]], None), np.log([2]))


@pytest.mark.parametrize("wrong", [3, -1, 2**40])
def test_a_class_out_of_range(wrong, put):
    logits, target = put(np.zeros((2, 3))), put(np.array([1, wrong]))
    if getattr(logits, "is_cuda", False):
        losses = sl.cross_entropy(logits, target, reduction="none")
        np.testing.assert_allclose(f64(losses), [math.log(3), math.nan])
        return
    for call in (sl.cross_entropy, sl.log_probs):
        with pytest.raises(ValueError, match=str(wrong)):
            call(logits, target)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"logits": np.zeros((2, 3, 1))}, ValueError, "dim is missing"),
        ({"logits": np.zeros(())}, ValueError, "dim"),
        ({"logits": np.zeros((2, 3), complex)}, TypeError, "logits has dtype"),
        ({"dim": 2}, IndexError, "dim 2 is out of range"),
        ({"dim": (0, 1)}, TypeError, "dim has type tuple"),
        ({"dim": 1, "axis": 1}, TypeError, "both dim and axis"),
        ({"target": None}, TypeError, "target is None"),
        ({"target": np.zeros(3, int)}, ValueError, r"target has shape \(3,\)"),
        ({"target": np.zeros(2)}, ValueError, r"target has shape \(2,\)"),
        ({"target": np.zeros(2, bool)}, TypeError, "target has dtype"),
        ({"weight": np.ones(2)}, ValueError, r"weight has shape \(2,\)"),
        ({"reduction": "max"}, ValueError, "reduction is 'max'"),
        ({"reduction": None}, TypeError, "reduction has type"),
        ({"label_smoothing": 1.5}, ValueError, "label_smoothing is 1.5"),
        ({"z_loss": math.nan}, ValueError, "z_loss is nan"),
        ({"ignore_index": 0.5}, TypeError, "ignore_index has type float"),
        ({"inplace_backward": "yes"}, TypeError, "inplace_backward has type str"),
        ({"temperature": 0.0}, ValueError, "temperature is 0"),
    ],
)
def test_bad_input(options, error, message, put):
    given = {"logits": np.zeros((2, 3)), "target": np.zeros(2, int)} | options
    with pytest.raises(error, match=message):
        sl.cross_entropy(
            **{k: put(v) if isinstance(v, np.ndarray) else v for k, v in given.items()}
        )


def test_an_index_must_hold_integers_of_the_same_library():
    with pytest.raises(TypeError, match="index has dtype"):
        sl.log_probs(torch.zeros(2, 3), torch.zeros(2, 3))
    with pytest.raises(TypeError, match="index has type"):
        sl.log_probs(np.zeros((2, 3)), torch.zeros(2, dtype=torch.int64))


def test_repeated_picks_have_the_same_gradient_in_any_batch(device):
    x, grad = torch.randn(4200, 32, device=device), torch.randn(515, 32, device=device)
    index = torch.randint(4200, grad.shape, device=device)

    def gradient(x):
        leaf, columns = x.requires_grad_(), x.shape[1]
        picked = sl.log_probs(leaf, index[:, :columns], dim=0, batch_invariant=True)
        return torch.autograd.grad(picked, leaf, grad[:, :columns])[0][:, :3]

    few = x[:, :3].T.contiguous().T
    assert torch.equal(gradient(x), gradient(few))
