"""Sparse calls that must not wait for the GPU."""

import pytest
import torch

import softlight as sl
from fresh_process import run_script
from sparse_reference import COO, CSC, CSR, index_arrays, no_sync, random_mask, sparse

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:(Sparse|Synchronization)")]

SHAPE = (300, 200)


def check_stays_on_the_stream(step, values):
    """`step` returns dense tensors, which follow from what `values` holds. A capture fails on any
    sync, also on one that PyTorch does not see."""
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream), no_sync():
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    for _ in range(2):
        values.normal_()
        graph.replay()
        torch.testing.assert_close(captured, step(), rtol=0, atol=0)


@pytest.mark.parametrize("layout", [COO, CSR, CSC])
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("prepared", [False, True])
def test_tensors(layout, dim, prepared):
    dense = torch.randn(SHAPE, device="cuda")
    x, other = (sparse(dense, random_mask(SHAPE, 2), layout) for _ in "ab")
    pattern, before = sl.PreparedPattern(x, dim), index_arrays(x)

    def step():
        leaf = x.detach().requires_grad_()
        y = pattern.softmax(leaf) if prepared else sl.softmax(leaf, dim)
        dxs = [
            torch.autograd.grad(y, leaf, grad, retain_graph=True)[0] for grad in (x, other, dense)
        ]
        return [each.detach().values() for each in (y, *dxs)]

    check_stays_on_the_stream(step, x.values())
    assert index_arrays(x) == before


@pytest.mark.parametrize("by", ["offsets", "counted", "prepared", "jagged"])
@pytest.mark.parametrize("log", [False, True])
def test_segments(by, log):
    values, grad = torch.randn(2, 5000, 4, device="cuda")
    index = torch.randint(70, (5000,), device="cuda")
    offsets = torch.tensor([0, 9, 9, 5000], device="cuda")
    segments = {
        "offsets": {"offsets": offsets},
        "counted": {"index": index, "num_segments": 70},
        "prepared": {"index": sl.PreparedIndex(index, 70)},
    }

    def step():
        leaf = values.detach().requires_grad_()
        if by == "jagged":
            x = torch.nested.nested_tensor_from_jagged(leaf, offsets)
            y = (sl.log_softmax if log else sl.softmax)(x, 1).values()
        else:
            y = sl.segment_softmax(leaf, log=log, **segments[by])
        return y.detach(), *torch.autograd.grad(y, leaf, grad)

    check_stays_on_the_stream(step, values)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("shape", [(5000, 3), (1 << 21,)])  # the second reaches the buckets
def test_an_index_with_no_count_gives_the_same_bits_in_a_graph(log, shape):
    values, grad = torch.randn(2, *shape, device="cuda")
    index = torch.randint(70, shape[:1], device="cuda")

    def step():
        y = sl.segment_softmax(values, index=index, log=log)
        return y, sl.segment_softmax_backward(grad, y, index=index, log=log)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    for factor in (1, 3, 2**40):
        index *= factor
        graph.replay()
        torch.testing.assert_close(captured, step(), rtol=0, atol=0)


@pytest.mark.parametrize("heads", [1, 8])
@pytest.mark.parametrize("count", [None, 1 << 15])
def test_a_graph_follows_ids_in_and_out_of_order(heads, count):
    values, grad = torch.randn(2, (1 << 22) // heads, heads, device="cuda")
    shuffled = torch.randint(1 << 15, values.shape[:1], device="cuda", dtype=torch.int32)
    rising = shuffled.sort().values
    index = rising.clone()

    def step():
        y = sl.segment_softmax(values, index=index, num_segments=count)
        return y, sl.segment_softmax_backward(grad, y, index=index, num_segments=count)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    for ids in (rising, shuffled, rising, rising.roll(-1)):
        index.copy_(ids)
        graph.replay()
        torch.testing.assert_close(captured, step(), rtol=0, atol=0)
        weights = values.double().exp()
        y = weights / torch.zeros_like(weights).index_add_(0, ids, weights)[ids]
        dx = y * (grad - torch.zeros_like(y).index_add_(0, ids, y * grad)[ids])
        torch.testing.assert_close(captured, (y.float(), dx.float()))


def test_a_capture_on_a_cold_cache(tmp_path):
    run_script(
        """
        import torch, softlight as sl
        values = torch.zeros(4, device="cuda")
        index, offsets = torch.tensor([[1, 0, 1, 0], [0, 2, 2, 4]], device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            by_index = sl.segment_softmax(values, index=index, num_segments=2)
            by_offsets = sl.segment_softmax(values, offsets=offsets)
        graph.replay()
        assert by_index.tolist() == by_offsets.tolist() == [0.5] * 4
        """,
        SOFTLIGHT_CACHE_DIR=str(tmp_path),
    )
