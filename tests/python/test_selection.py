"""`sample`, `truncated_softmax` and `topk_softmax` on NumPy's and CuPy's arrays and on tensors."""

import functools
import math
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch import func
from torch.profiler import ProfilerActivity, profile
from torch.utils._pytree import tree_map_only

import selection_reference as reference
import softlight as sl
from fresh_process import run_script
from loss_reference import as_tuple, assert_all_close
from reference import f64
from selection_reference import CASES, ROWS, SEEDS, X, expected, results, with_gradient
from sparse_reference import no_sync

INF, NAN = math.inf, math.nan
DIFFERENTIABLE = [case for case in CASES if "sample" not in case]


def assert_same(found, right, like=None):
    """Indices must be equal, and values close."""
    for own, other in zip(found, right, strict=True):
        if "int" in str(other.dtype):
            assert (own.tolist(), str(own.dtype)[-5:]) == (other.tolist(), "int64")
        else:
            assert_all_close([own], [other], like)


def tensors(case, device="cpu", dtype=torch.float32):
    arrays = {name: torch.tensor(each, device=device) for name, each in CASES[case][1].items()}
    return torch.tensor(X, device=device, dtype=dtype, requires_grad=True), arrays


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients_in_each_type(case, dtype, device):
    x, arrays = tensors(case, device, dtype)
    found = results(sl, case, x, arrays)
    wide = torch.promote_types(dtype, torch.float32)
    floats = {each.dtype for each in found} - {torch.int64}
    assert floats == {dtype if "truncated" in case else wide}
    assert_same(found, expected(case)[: len(found)])
    # A gradient that reaches a result of 16 bits is rounded to them.
    right = torch.tensor(X, dtype=torch.float64, requires_grad=True)
    kinds = zip(results(reference, case, right, CASES[case][1]), found, strict=True)
    right = with_gradient([each.to(own.dtype) for each, own in kinds], right)
    assert_same(with_gradient(found, x)[len(found) :], right[len(found) :])


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("case", CASES)
def test_any_axis_and_strides(case, axis, put):
    def placed(array, has_classes):
        strided = put(np.repeat(array, 2, -1))[..., ::2]
        if not has_classes:
            return strided
        strided = strided[(None,) * (3 - array.ndim)]
        return (np if isinstance(strided, np.ndarray) else torch).moveaxis(strided, -1, axis)

    arrays = {name: placed(each, name in ("bias", "mask")) for name, each in CASES[case][1].items()}
    found = results(sl, case, placed(X, True), arrays, axis=axis)
    right = [each.movedim(-1, axis) if each.ndim == 3 else each for each in expected(case)]
    assert_same(found, right[: len(found)])


@pytest.mark.parametrize("case", ["sample, arrays", "truncated, arrays"])
def test_lists_and_per_row_arrays_that_keep_the_axis(case, put):
    arrays = {name: each.tolist() for name, each in CASES[case][1].items()}
    arrays["mask"] = put(CASES[case][1]["mask"])
    arrays["top_k"] = put(CASES[case][1]["top_k"][..., None].astype(np.int8))
    found = results(sl, case, put(X), arrays)
    assert_same(found, expected(case)[: len(found)], like=X)


def test_known_values(put):
    def row(*values):
        return put(np.array(values, np.float32))

    for options in ({"top_k": 1}, {"temperature": 0}, {"temperature": put(np.zeros((), "f"))}):
        assert sl.sample(row(1, 5, 5, 0), seed=3, **options) == 1
    special = row([-INF] * 3, [-INF, 0, -INF], [NAN] * 3, [0, INF, 0])
    classes, logs = sl.sample(special, seed=0, return_log_prob="raw")
    assert classes.tolist() == [-1, 1, -1, -1]
    np.testing.assert_array_equal(f64(logs), [NAN, 0, NAN, NAN])
    right = [[0, 0, 0], [0, 1, 0], [NAN] * 3, [NAN] * 3]
    np.testing.assert_array_equal(f64(sl.truncated_softmax(special)), right)
    y = sl.truncated_softmax(row(*np.log([0.6, 0.25, 0.15])), top_p=0.7)
    assert y.tolist() == pytest.approx([0.70588, 0.29412, 0], abs=1e-5)
    y = sl.truncated_softmax(row(*np.log([0.4, 0.3, 0.2, 0.1])), top_k=2, top_p=0.5)
    assert y.tolist() == [1, 0, 0, 0]
    for kind, right in (("raw", -0.40761), ("processed", -0.12693)):
        found = sl.sample(row(2, 1, 0), temperature=0.5, top_k=2, seed=2, return_log_prob=kind)
        assert [each.item() for each in found] == pytest.approx([0, right], abs=1e-5)
    assert sl.topk_softmax(row(1, 1 + 2**-23), 1)[1].tolist() == [1]
    values, indices = sl.topk_softmax(row([NAN] * 8, range(8)), 2)
    assert np.isnan(f64(values)).tolist() == [[True] * 2, [False] * 2]
    assert (len({*indices[0].tolist()} & {*range(8)}), indices[1].tolist()) == (2, [7, 6])
    values, indices = sl.topk_softmax(row(9, -INF, 9, 0), 4, mask=[False, True, False, True])
    assert (values.tolist(), indices.tolist()) == ([1, 0, 0, 0], [3, 1, 0, 2])


@pytest.mark.parametrize(
    "bad", [{"temperature": -1.0}, {"temperature": NAN}, {"top_p": NAN}, {"min_p": NAN}], ids=str
)
def test_a_bad_per_row_option_spoils_its_row_alone(bad, put):
    x, options = put(np.array([[0.0, 99]] * 2)), {name: [1.0, each] for name, each in bad.items()}
    assert sl.sample(x, seed=0, **options).tolist() == [1, -1]
    assert np.isnan(f64(sl.truncated_softmax(x, **options))).tolist() == [[False] * 2, [True] * 2]


@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (0, 0), (3, 1), (2, 0, 1), (1,)], ids=str)
def test_empty_batches_and_narrow_rows(shape, device):
    x, (*rows, width) = torch.zeros(shape, device=device, requires_grad=True), shape
    seeds = torch.zeros(*rows, 2, dtype=torch.int64, device=device)
    for seed in (None, 1, seeds):
        classes, logs = sl.sample(x, top_p=0.5, seed=seed, return_log_prob="processed")
        assert torch.equal(classes.cpu(), torch.full(rows, 0 if width else -1))
        np.testing.assert_array_equal(f64(logs), np.full(rows, 0 if width else NAN))
    found = with_gradient([sl.truncated_softmax(x, top_k=2)], x)
    assert_same(found, [torch.ones(shape), torch.zeros(shape)])
    if width:
        found = with_gradient(sl.topk_softmax(x, 1), x)
        assert_same(found, [torch.ones(*rows, 1), seeds[..., :1], torch.zeros(shape)])


@pytest.mark.parametrize("seed", [7, -1, 2**64 - 1, (7, 2**40), [3, -2], np.int64(9)], ids=repr)
def test_one_seed_numbers_the_rows(seed, put):
    x, pair = np.zeros((4, 5, 1000), np.float32), np.array(seed, object).tolist()
    right = reference.sample(x, int(seed) if np.ndim(seed) == 0 else pair).tolist()
    assert sl.sample(put(x), seed=seed).tolist() == right
    assert sl.sample(put(x.transpose(1, 0, 2).copy()).swapaxes(0, 1), seed=seed).tolist() == right
    if np.ndim(seed):
        assert sl.sample(put(x), seed=put(np.array(seed))).tolist() == right


def test_pytorch_draws_a_seed_from_its_generator(device):
    x = torch.zeros(8, 1000, device=device)

    def twice(call):
        torch.manual_seed(5)
        return [call(x).tolist(), call(x).tolist()]

    torch.compiler.reset()
    compiled = torch.compile(lambda x: sl.sample(x), fullgraph=True, backend="aot_eager")
    ways = [sl.sample, lambda x: sl.sample(x, top_k=[0] * 8), compiled]
    ways += [func.vmap(sl.sample, randomness="different")]
    for way in ways:
        first, second = twice(way)
        assert twice(way) == [first, second]
        assert first != second
        assert len(set(first)) > 1
    assert twice(ways[0]) == twice(ways[1])
    assert len(set(func.vmap(sl.sample, randomness="same")(x).tolist())) == 1
    with pytest.raises(RuntimeError, match="randomness"):
        func.vmap(sl.sample)(x)


def test_a_rows_class_is_the_same_alone_and_in_any_batch(device):
    count, x = 40, (3 * torch.randn(40, 5000, device=device)).bfloat16()
    options = {
        "seed": torch.randint(2**62, (count, 2)),
        "temperature": torch.randint(3, (count,)) * 0.7,
        "top_k": torch.tensor([0, 1, 50, 2000]).repeat(10),
        "top_p": torch.tensor([1, 0.9, 0.5, 1, 0.99]).repeat(8),
        "min_p": torch.randint(2, (count,)) * 0.01,
    }

    def drawn(rows):
        own = {name: each[rows].to(device) for name, each in options.items()}
        return torch.stack(sl.sample(x[rows], return_log_prob="processed", **own), -1)

    alone = torch.stack([drawn(row) for row in range(count)])
    for rows in (torch.arange(count), torch.randint(count, (300,)), torch.tensor([[7], [2]])):
        assert torch.equal(drawn(rows), alone[rows])


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [(0.7, 50, 1.0, 0.0), (1.0, 0, 0.9, 0.0), (1.5, 0, 1.0, 0.05), (0.8, 200, 0.95, 0.01)],
)
def test_the_kept_set_is_that_of_transformers(temperature, top_k, top_p, min_p, device):
    warpers = pytest.importorskip("transformers.generation.logits_process")
    x = right = 3 * torch.randn(16, 2000, dtype=torch.float64, device=device)
    steps = [warpers.TemperatureLogitsWarper(temperature), warpers.TopKLogitsWarper(top_k or 2000)]
    for step in (*steps, warpers.TopPLogitsWarper(top_p), warpers.MinPLogitsWarper(min_p)):
        right = step(None, right)
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    assert torch.equal(sl.truncated_softmax(x, **options) > 0, right > -INF)
    assert_all_close([sl.truncated_softmax(x, **options)], [right.softmax(-1)])


SMALL = {
    "truncated": lambda x, **more: sl.truncated_softmax(x, top_k=3, top_p=0.95, **more),
    "greedy": lambda x, **more: sl.truncated_softmax(x, temperature=[0, 0.5, 0, 2], **more),
    "topk": lambda x, **more: sl.topk_softmax(x, 3, return_lse=True, **more)[::2],
    "renormalized": lambda x, **more: sl.topk_softmax(x, 3, renormalize=True, **more)[0],
}


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("name", SMALL)
def test_gradcheck_in_every_mode(name, log):
    """Along the first axis, with an empty row, one that includes fewer than k, and a -inf."""
    bias, lengths = torch.tensor([[0], [1], [0], [-INF], [0.5]]), torch.tensor([5, 0, 2, 4])

    def call(x):
        found = SMALL[name](x, dim=0, log=log, softcap=2.0, bias=bias, lengths=lengths)
        return tuple(each.masked_fill(each == -INF, 0) for each in as_tuple(found))

    x = torch.randn(5, 4, dtype=torch.float64, requires_grad=True)
    modes = {"check_forward_ad": True, "check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(call, x, **modes)
    assert torch.autograd.gradgradcheck(call, x, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("dtype", [None, torch.float64])
@pytest.mark.parametrize("name", ["truncated", "renormalized"])
def test_every_mode_differentiates_the_set_that_was_kept(name, dtype):
    """The last two scores tie in f32, but not in f64."""
    call = functools.partial(SMALL[name], bias=torch.tensor([0, 0, 0, 1e-9]), dtype=dtype)
    x, kept = torch.tensor([1.5, 1.25, 1, 1]), [True, True, dtype is None, dtype is not None]

    def slope(x):
        return func.grad(lambda x: call(x)[0])(x)[0]

    for derivative in (func.jacrev(call)(x)[0], func.jacfwd(call)(x)[0], func.grad(slope)(x)):
        assert (derivative != 0).tolist() == kept


@pytest.mark.parametrize("dtype", [None, torch.float64])
def test_the_lse_alone_has_the_whole_rows_gradient(dtype, device):
    x = (torch.randn(3, 50, device=device) + 1000).requires_grad_()
    lse = sl.topk_softmax(x, 2, renormalize=True, scale=0.3, dtype=dtype, return_lse=True)[2]
    assert lse.dtype == (dtype or torch.float32)
    assert_all_close(with_gradient([lse], x), with_gradient([(0.3 * x.double()).logsumexp(-1)], x))


@pytest.mark.parametrize("name", ["bias", "temperature"])
@pytest.mark.parametrize("kind", ["truncated", "renormalized"])
def test_a_score_array_that_wants_a_gradient_is_refused(kind, name):
    def total(array):
        return SMALL[kind](torch.eye(3), **{name: array}).sum()

    ones = torch.ones(3)
    with pytest.raises(ValueError, match=f"{name} requires grad"):
        total(ones.clone().requires_grad_())
    with pytest.raises(ValueError, match=f"{name} requires grad"):
        func.grad(total)(ones)
    with pytest.raises(ValueError, match=f"{name} has a tangent, but no derivative"):
        func.jvp(total, (ones,), (ones,))


def test_sample_takes_arrays_that_require_grad_and_records_nothing():
    x, heat = torch.eye(3, requires_grad=True), torch.ones(3, requires_grad=True)
    call = functools.partial(sl.sample, seed=1, temperature=heat, return_log_prob="raw")
    assert not any(each.requires_grad for each in call(x, bias=x))
    assert torch.equal(func.grad(lambda x: (x * call(x)[1]).sum())(x)[0], call(x)[1])


@pytest.mark.parametrize("case", [case for case in CASES if case != "sample"])
def test_vmap_takes_the_rows_apart(case, device):
    x, arrays = tensors(case, device)
    axes = {name: None if name == "bias" else 0 for name in arrays}
    mapped = functools.partial(results, sl, case)
    for _ in ROWS:
        mapped = func.vmap(mapped, (0, axes))
        assert_same(with_gradient(mapped(x, arrays), x), expected(case))


@pytest.mark.parametrize("seed", [3, SEEDS[0, 0], SEEDS[0]], ids=["integer", "pair", "each row"])
def test_under_vmap_each_example_has_the_whole_seed(seed, device):
    x, seed = torch.tensor(X, device=device), tree_map_only(np.ndarray, torch.tensor, seed)
    seed = tree_map_only(torch.Tensor, lambda each: each.to(device), seed)
    call = functools.partial(sl.sample, dim=0, seed=seed)
    assert func.vmap(call, 2)(x.permute(2, 1, 0)).tolist() == [call(each.T).tolist() for each in x]
    pairs = torch.tensor(SEEDS[0], device=device)
    by_seed = func.vmap(lambda pair: sl.sample(x, seed=pair))(pairs)
    assert by_seed.tolist() == [reference.sample(X, pair).tolist() for pair in SEEDS[0]]


def test_usual_calls_take_the_shortcut():
    x, arrays = tensors("sample, arrays")
    sl.sample(x)  # the first call on a tensor loads the front end
    with mock.patch("softlight._frontends.torch.calls.call", side_effect=AssertionError):
        assert_same(results(sl, "sample, arrays", x, arrays), expected("sample, arrays"))
        assert_same(sl.topk_softmax(x, k=5), expected("topk")[:2])
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'k'"):
        sl.topk_softmax(x, dim=0)


def test_a_mock_of_cupy_gets_results_on_the_arrays_device():
    run_script(f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import numpy as np, pytest, softlight as sl, mock_cupy as cupy
        sys.modules["cupy"] = cupy
        sl._core.describe("dense", False, {{}}, dict(x=((1,), "f32", "cpu")), ())
        idle_gpu = 1 << 20  # the device that the check has just made
        with cupy.Device(idle_gpu):
            x, words = cupy.empty((2, 40), np.float16), cupy.empty((2, 2), np.int32)

        found = [
            *sl.sample(x, top_k=[1, 2], seed=[[1, 0], [2, 0]], mask=words, return_log_prob="raw"),
            sl.truncated_softmax(x, 0, top_p=0.5),
            *sl.topk_softmax(x, 3, mask=words, return_lse=True),
        ]
        assert [each.shape for each in found] == [(2,), (2,), (2, 40), (2, 3), (2, 3), (2,)]
        assert [each.dtype for each in found] == ["i8", "f4", "f2", "f4", "i8", "f4"]
        assert cupy.log == [("stream", idle_gpu)] * 3
        assert {{each.device.id for each in found}} == {{idle_gpu}}
        with pytest.raises(ValueError, match="seed is missing"):
            sl.sample(x)
        with pytest.raises(TypeError, match="seed has dtype int32"):
            sl.sample(x, seed=words)
    """)


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_cupy(case):
    cupy = pytest.importorskip("cupy")
    arrays = {name: cupy.asarray(each) for name, each in CASES[case][1].items()}
    found = [each.get() for each in results(sl, case, cupy.asarray(X), arrays)]
    assert_same(found, expected(case)[: len(found)])


USUAL = {
    "own seeds": lambda x, seeds: sl.sample(x, top_k=50, top_p=0.9, seed=seeds),
    "no seed": lambda x, _: sl.sample(x, top_p=0.9, return_log_prob="raw"),
    "truncated": lambda x, _: sl.truncated_softmax(x, top_p=0.9, min_p=0.01),
    "top-n": lambda x, _: sl.topk_softmax(x, 20, log=True),
    "router": lambda x, _: sl.topk_softmax(x.view(-1, 64), 8, renormalize=True),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", USUAL)
def test_a_usual_call_is_one_launch_with_no_wait_and_no_copy(name):
    x = torch.randn(32, 128256, dtype=torch.bfloat16, device="cuda")
    call = functools.partial(USUAL[name], x, torch.randint(99, (32, 2), device="cuda"))
    call()
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        torch.cuda.reset_peak_memory_stats()
        with no_sync():
            found = call()
        torch.cuda.synchronize()
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() <= 1024 * len(x)
    assert as_tuple(found)[0].is_cuda
    assert sum(each.device_type.name == "CUDA" for each in profiler.events()) == 1
