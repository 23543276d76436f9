"""Very many calls, and no memory left."""

import sys

import pytest

from effort import EFFORT
from fresh_process import run_script

# In a process of its own, so that no other test's memory comes or goes meanwhile.
LEAK_SCRIPT = """
    import resource, numpy as np, torch, softlight as sl
    device, calls = {device!r}, {calls}
    x = torch.randn(4, 128, device=device, requires_grad=True)
    plain, array = x.detach(), np.zeros((4, 128), np.float32)
    long_row = torch.zeros(1 << 22 if device == "cuda" else 8, device=device)  # takes workspace
    classes, offsets = torch.arange(4, device=device), torch.tensor([0, 1, 4], device=device)
    graph = plain.to_sparse()

    def hundred_calls():
        torch.autograd.grad(sl.cross_entropy(x, classes), x)
        sl.segment_softmax(plain, offsets=offsets), sl.softmax(graph, 0)
        sl.segment_softmax(plain, index=classes, num_segments=4)
        for _ in range(18):
            sl.softmax(plain), sl.logsumexp(plain)
            sl.log_softmax(plain, bias=plain, return_lse=True)
            sl.softmax_backward(plain, plain), sl.softmax(array, lengths=[1, 2, 3, 4])
        sl.softmax(long_row), sl.softmax(x)
        torch.autograd.grad(sl.softmax(x, dropout=0.5), x, plain)
        try:
            sl.softmax(plain, 2)
        except IndexError:
            pass

    def usage_after(count):
        for _ in range(count // 100):
            hundred_calls()
        host = int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        if device == "cpu":
            return host, 0, 0
        torch.cuda.synchronize()
        return host, torch.cuda.memory_allocated(), torch.cuda.memory_reserved()

    before, after = usage_after(calls // 10), usage_after(calls)
    # The least that malloc or Python hands out is 16 bytes.
    assert after[0] - before[0] < 2 * calls and after[1:] == before[1:], (before, after)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_calls_leak_no_memory(device):
    in_full = device == "cuda" or EFFORT > 1
    run_script(LEAK_SCRIPT.format(device=device, calls=1_000_000 if in_full else 100_000))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_running_out_of_host_memory_is_an_ordinary_error():
    run_script(
        """
        import resource, numpy as np, pytest, softlight as sl
        count = 1 << 23
        values, spread = np.zeros(count), np.arange(count)[::-1] << 20
        row = np.broadcast_to(np.float32(0), 1 << 40)
        limits = resource.getrlimit(resource.RLIMIT_AS)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + values.nbytes * 3 // 2, limits[1]))

        with pytest.raises(MemoryError):
            sl.softmax(row)  # for the result
        with pytest.raises(MemoryError, match="working buffers"):
            sl.segment_softmax(values, index=spread)  # for the sort
        assert (sl.softmax(values[:4]) == 0.25).all()

        resource.setrlimit(resource.RLIMIT_AS, limits)
        assert (sl.segment_softmax(values, index=spread) == 1).all()
        """,
        # After a failure, glibc may try a new arena, which takes 64 MB of the room.
        MALLOC_ARENA_MAX="1",
    )


@pytest.mark.gpu
def test_running_out_of_memory_is_an_ordinary_error():
    run_script("""
        import pytest, torch, softlight as sl
        x, out = torch.zeros(2, 1 << 22, device="cuda")
        with pytest.raises(torch.OutOfMemoryError):
            sl.softmax(x[:1].expand(1 << 20, 1 << 20))  # for the result

        torch.cuda.set_per_process_memory_fraction(1e-9)
        with pytest.raises(torch.OutOfMemoryError):
            sl.softmax(x, out=out)  # for the workspace
        torch.cuda.set_per_process_memory_fraction(1.0)
        assert (sl.softmax(x, out=out) == 2**-22).all()
    """)
