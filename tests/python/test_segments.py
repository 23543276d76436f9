"""`segment_softmax` on every library, and jagged tensors, which are built on it."""

import copy
import math

import numpy as np
import pytest
import torch

import softlight as sl
from reference import assert_close, f64
from softlight._frontends.torch.rules.segments import counted
from sparse_reference import NAMES, assert_matches, by_segment

SIZES = torch.tensor([0, 3, 1, 0, 0, 70, 2, 0])
OFFSETS = torch.nn.functional.pad(SIZES.cumsum(0), (1, 0))
SORTED = torch.repeat_interleave(SIZES)
SHUFFLED = SORTED[torch.randperm(len(SORTED), generator=torch.Generator().manual_seed(0))]


def ways(put):
    """The options of each way to name segments, with the index that they mean."""
    ids = put(SHUFFLED)
    yield {"offsets": put(OFFSETS.int()), "index": ids}, SORTED
    yield {"offsets": OFFSETS.tolist()}, SORTED
    yield {"index": ids}, SHUFFLED
    yield {"index": put(SHUFFLED.int()), "num_segments": len(SIZES)}, SHUFFLED
    yield {"index": put(SHUFFLED << 40), "num_segments": 1 << 50}, SHUFFLED
    yield {"index": sl.PreparedIndex(ids)}, SHUFFLED
    yield {"index": copy.deepcopy(sl.PreparedIndex(ids, 8)), "num_segments": 8}, SHUFFLED


def check_every_way(put, take, shape, dim, log):
    values, grad = torch.randn(shape), torch.randn(shape)
    leaf = values.double().requires_grad_()
    for segments, index in ways(put):
        options = {"dim": dim, "log": log, "scale": -0.5, **segments}
        expected = by_segment(leaf, index, dim, log, -0.5)
        y = sl.segment_softmax(put(values), **options)
        dx = sl.segment_softmax_backward(put(grad), y, **options)
        assert type(y) is type(dx) is type(put(values))
        assert_matches(take(y), expected, "log_softmax" if log else "softmax")
        assert_matches(take(dx), torch.autograd.grad(expected, leaf, grad.double())[0])


@pytest.mark.parametrize(
    ("shape", "dim", "log"), [((76,), 0, False), ((76, 2, 3), 0, True), ((2, 76, 5), -2, False)]
)
def test_every_way_to_name_segments(put, shape, dim, log):
    check_every_way(put, lambda array: array, shape, dim, log)


@pytest.mark.gpu
def test_cupy_on_a_side_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        check_every_way(lambda x: cupy.asarray(x.numpy()), cupy.asnumpy, (76, 4), 0, log=False)


@pytest.mark.parametrize(("dtype", "log"), [(torch.bfloat16, False), (torch.float16, True)])
def test_autograd_through_a_strided_view(device, dtype, log):
    leaf = torch.randn(3, 152).to(device, dtype).requires_grad_()
    grad = torch.randn(76, 1).to(device, dtype).expand(76, 3)
    for segments, index in ways(lambda array: array.to(device)):
        y = sl.segment_softmax(leaf.T[::2], log=log, **segments)
        expected = by_segment(leaf.T[::2], index, log=log)
        assert_matches(y, expected, "log_softmax" if log else "softmax")
        (dx,), (exact,) = (torch.autograd.grad(each, leaf, grad.to(each)) for each in (y, expected))
        assert dx.dtype == y.dtype == dtype
        assert_matches(dx, exact.cpu().double())


def test_hard_cases(put):
    y = sl.segment_softmax(put(np.float32([1, -1, -np.inf, 50])), index=[1, 1, 2, 2])
    np.testing.assert_allclose(f64(y), [0.880797, 0.119203, 0, 1], rtol=1e-6)
    for count in (None, 2):
        values = put(np.float32([0, 5, -20]))
        y = sl.segment_softmax(values, index=[1, 0, 1], num_segments=count, log=True)
        np.testing.assert_allclose(f64(y), [-2.0611536e-9, 0, -20], rtol=7e-6)
    for segments in ({"index": []}, {"offsets": [0]}, {"offsets": [0, 0, 0]}):
        assert sl.segment_softmax(put(np.zeros((0, 2))), **segments).shape == (0, 2)


def test_a_sparse_result_is_refused_by_name():
    y = torch.full((2,), 0.5)
    with pytest.raises(TypeError, match=r"y has layout torch\.sparse_coo"):
        sl.segment_softmax_backward(y, y.to_sparse(), index=[0, 0])


def test_a_prepared_index_keeps_its_own_copy(put):
    index = put(np.array([1, 0, 1]))
    prepared = sl.PreparedIndex(index)
    index[:] = 0
    assert sl.segment_softmax(put(np.zeros(3)), index=prepared).tolist() == [0.5, 1, 0.5]


def test_an_index_prepared_for_inference_serves_training(device):
    with torch.inference_mode():
        index = sl.PreparedIndex(torch.tensor([1, 0, 1], device=device))
    values = torch.zeros(3, device=device, requires_grad=True)
    sl.segment_softmax(values, index=index)[0].backward()
    assert values.grad.tolist() == [0.25, 0, -0.25]


@pytest.mark.parametrize("may_wait", [False, True])
@pytest.mark.parametrize("shift", [0, 40])
def test_counting_keeps_the_segments_and_the_bad_ids(may_wait, shift):
    given = (torch.cat([SHUFFLED, torch.tensor([-1, -7])]) << shift).repeat_interleave(2)[::2]
    ids, number = counted(given, may_wait)
    assert ids.max() < number <= 2 * len(given)
    assert torch.equal(ids < 0, given < 0)
    assert torch.equal(ids[:-2, None] == ids, given[:-2, None] == given)


def test_an_index_can_be_prepared_while_compiling_ahead(tmp_path, monkeypatch):
    monkeypatch.setenv("SOFTLIGHT_CACHE_DIR", str(tmp_path))
    with sl.prepare("sm_90"):
        y = sl.segment_softmax(np.zeros(3, np.float32), index=sl.PreparedIndex([1, 0, 1], 2))
    assert y.tolist() == [0.5, 1, 0.5]
    assert any(tmp_path.glob("kernels/*"))


def test_a_hub_beside_many_lone_entries(device):
    hub, lone = (10**7, 10**6) if device == "cuda" else (10**6, 10**5)
    values = torch.randn(hub + lone, device=device)
    index = (torch.arange(hub + lone, device=device) - hub + 1).clamp(min=0)
    expected = torch.cat([values[:hub].double().softmax(0), torch.ones(lone, device=device)])
    offsets = torch.nn.functional.pad(torch.arange(hub, hub + lone + 1, device=device), (1, 0))
    assert_close(sl.segment_softmax(values, offsets=offsets), f64(expected), terms=0)
    order = torch.randperm(hub + lone, device=device)
    runs = [
        sl.segment_softmax(values[order], index=index[order], num_segments=lone + 1) for _ in "ab"
    ]
    assert_close(runs[0], f64(expected[order]), terms=0)
    assert torch.equal(*runs)


def jagged(values, holes=False, axis=1):
    offsets = torch.tensor([1, 4, 4, 9], device=values.device)
    lengths = torch.tensor([2, 0, 4], device=values.device) if holes else None
    return torch.nested.nested_tensor_from_jagged(values, offsets, lengths, axis, max_seqlen=5)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("holes", "axis"), [(False, 1), (True, 1), (False, 2)])
def test_jagged_tensors_agree_with_their_parts(device, name, holes, axis):
    values = torch.randn((10, 3) if axis == 1 else (3, 10), device=device, requires_grad=True)
    grad = torch.randn_like(values)
    x = jagged(values, holes, axis)
    spans = [(1, 2), (4, 4)] if holes else [(1, 3), (4, 5)]
    for dim in (1, -1):
        y = getattr(sl, name)(x, dim, temperature=2, dtype=torch.float64)
        assert (y.shape, y.dtype, y._maybe_max_seqlen) == (x.shape, torch.float64, 5)
        for span in spans:
            part, upstream = (each.narrow(axis - 1, *span) for each in (values, grad.double()))
            expected = getattr(torch.nn.functional, name)(part.double() / 2, dim % 3 - 1)
            found = y.values().narrow(axis - 1, *span)
            torch.testing.assert_close(found, expected)
            ours, theirs = (
                torch.autograd.grad(each, values, upstream, retain_graph=True)
                for each in (found, expected)
            )
            torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("dim", [1, 2])
def test_jagged_backward_calls_and_nan_in_the_holes(device, dim):
    values = torch.randn(10, 3, device=device)
    values[[0, 3, 8]] = math.nan
    x = jagged(values.requires_grad_(), holes=True)
    grad = torch.nested.nested_tensor_from_jagged(
        torch.randn_like(values), x.offsets(), x.lengths()
    )
    y = sl.softmax(x, dim)
    (expected,) = torch.autograd.grad(y.values(), values, grad.values())
    assert expected[[0, 3, 8]].eq(0).all()
    for dx in (sl.softmax_backward(grad, y, dim), sl.softmax_backward(grad, x=x, dim=dim)):
        torch.testing.assert_close(dx.values(), expected)
