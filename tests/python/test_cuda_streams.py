"""A GPU call runs on the caller's stream and device, and never waits for it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import reference
import softlight as sl
from fresh_process import run_script
from reference import assert_close, assert_forward

pytestmark = pytest.mark.gpu

LONG_ROW = 2**25  # too long for the chip, so it needs workspace


@pytest.mark.parametrize("shape", [(4, 128), (1, LONG_ROW)], ids=str)
def test_a_side_stream_is_followed_and_not_waited_for(shape):
    values, grad = torch.randn(2, *shape, device="cuda")
    x = torch.zeros_like(values, requires_grad=True)
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        # Loads the kernels and fills the allocator's pool; both may wait for the GPU.
        torch.autograd.grad(sl.softmax(x), x, grad)
        torch.cuda._sleep(500_000_000)
        x.detach().copy_(values)
        y = sl.softmax(x)
        (dx,) = torch.autograd.grad(y, x, grad)
        assert not side.query()
    side.synchronize()
    exact = torch.softmax(values.double(), -1)
    torch.testing.assert_close(y.double(), exact, rtol=1e-5, atol=0)
    expected = exact * (grad - (exact * grad).sum(-1, keepdim=True))
    assert ((dx - expected).abs() <= 1e-4 * exact).all()


def test_a_thread_that_has_not_touched_cuda():
    x = torch.randn(4, 128, device="cuda")
    out = torch.empty_like(x)
    with ThreadPoolExecutor(1) as fresh:
        fresh.submit(sl.softmax, x, out=out).result()
    assert_forward(out, "softmax", x)


def test_workspace_is_small_and_comes_from_pytorch():
    x = torch.randn(LONG_ROW, device="cuda")
    out = torch.empty_like(x)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    sl.softmax(x, out=out)
    assert 0 < torch.cuda.max_memory_allocated() - before < x.nbytes / 100
    assert torch.cuda.memory_allocated() == before
    torch.testing.assert_close(out.double(), torch.softmax(x.double(), 0), rtol=1e-5, atol=0)


def test_a_failure_to_get_workspace_is_pytorchs_own_error():
    # In a new process, the allocator holds no spare block.
    run_script(f"""
        import pytest, torch, softlight as sl
        x = torch.zeros({LONG_ROW}, device="cuda")
        torch.cuda.set_per_process_memory_fraction(0.0)
        with pytest.raises(torch.OutOfMemoryError):
            sl.softmax(x, out=x)
        torch.cuda.set_per_process_memory_fraction(1.0)
        assert (sl.softmax(x) == 1 / {LONG_ROW}).all()
    """)


def test_graph_capture_on_a_cold_cache(tmp_path):
    run_script(
        f"""
        import torch, softlight as sl
        inputs = [torch.zeros(4, 128, device="cuda"), torch.zeros({LONG_ROW}, device="cuda")]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = [sl.log_softmax(x) for x in inputs]
        for _ in range(2):
            for x in inputs:
                x.normal_()
            graph.replay()
            for x, y in zip(inputs, results):
                exact = torch.log_softmax(x.double(), -1)
                torch.testing.assert_close(y.double(), exact, rtol=1e-5, atol=0)
        """,
        SOFTLIGHT_CACHE_DIR=str(tmp_path / "cache"),
    )
    assert any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_tensor_on_another_gpu_than_the_current_one():
    x = torch.randn(4, 128, device="cuda:1", requires_grad=True)
    y = sl.softmax(x)
    y.backward(x.detach())
    assert (y.device, torch.cuda.current_device()) == (x.device, 0)
    assert_forward(y, "softmax", x)
    assert_close(x.grad, reference.backward("softmax", x, x))
