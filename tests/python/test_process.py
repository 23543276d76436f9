"""Importing, threads and forks."""

import importlib.metadata
import importlib.resources
import inspect
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import softlight as sl
from fresh_process import run_script
from reference import assert_forward
from softlight import _core

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_version_and_info():
    assert sl.__version__ == importlib.metadata.version("softlight")
    lines = {name: value for name, value, _remedy in _core.info()}
    assert lines["version"] == sl.__version__
    assert "cache" in lines


@pytest.mark.parametrize("name", sl.__all__)
def test_an_editor_sees_types_and_a_docstring(name):
    assert importlib.resources.files(sl).joinpath("py.typed").is_file()
    public = getattr(sl, name)
    assert public.__doc__
    if inspect.isfunction(public):
        signature = inspect.signature(public)
        assert signature.return_annotation is not signature.empty
        for parameter in signature.parameters.values():
            assert parameter.annotation is not parameter.empty
            assert parameter.kind is not parameter.VAR_KEYWORD


@needs_proc
def test_numpy_calls_load_no_framework_and_no_cuda():
    run_script("""
        import sys, softlight, softlight.compat.scipy
        assert softlight.softmax([0, 0]).tolist() == [0.5, 0.5]
        assert not {"torch", "jax", "cupy", "scipy", "ml_dtypes"} & set(sys.modules)
        libraries = open("/proc/self/maps").read()
        assert "libcuda" not in libraries and "libnvrtc" not in libraries
    """)


@needs_proc
def test_pytorchs_threads_are_used_and_a_forked_child_finishes():
    run_script(
        """
        import os, signal, numpy as np, torch, softlight as sl
        thread_count = lambda: len(os.listdir("/proc/self/task"))
        array = np.zeros((1024, 1024), np.float32)
        tensor = torch.from_numpy(array)
        is_right = lambda x: (np.asarray(sl.softmax(x)) == 1 / 1024).all()

        torch.set_num_threads(2)
        tensor.exp()
        with_pytorchs = thread_count()
        assert is_right(tensor) and thread_count() == with_pytorchs
        assert is_right(array) and thread_count() > with_pytorchs

        if os.fork() == 0:
            signal.alarm(30)
            os._exit(0 if is_right(array) and is_right(tensor) else 1)
        assert os.wait()[1] == 0
        """,
        SOFTLIGHT_NUM_THREADS="2",
    )


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def test_other_threads_run_during_a_big_cpu_call(wrap):
    def sees_it_half_done():
        x, out = np.zeros((2, 4096, 4096), np.float32)
        worker = threading.Thread(target=sl.softmax, args=[wrap(x)], kwargs={"out": wrap(out)})
        worker.start()
        seen = False
        while worker.is_alive() and not seen:
            seen = 0 < np.count_nonzero(out[::64, 0]) < 64
        worker.join()
        return seen

    # Under the GIL that never happens; without it, a busy machine may need another try.
    assert any(sees_it_half_done() for _ in range(20))


def test_many_threads_at_once(device):
    inputs = torch.randn(16, 512, 128, device=device)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(sl.softmax, inputs))
    assert_forward(torch.stack(results), "softmax", inputs)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_the_process_ends_well_while_daemon_threads_are_in_calls(library):
    run_script(f"""
        import threading, time, {library} as library, softlight as sl

        big, small = library.zeros((256, 1024)), library.zeros((2, 3))
        classes = library.arange(256)

        class Slow(list):  # waits in Python code that the extension has called
            def __iter__(self):
                time.sleep(0.001)
                return iter([small])

        class Lingering:  # gives every thread the time to ask for the GIL
            def __del__(self, sleep=time.sleep):
                sleep(0.3)

        def repeat(call, started):
            while True:
                call()
                started.set()

        for call in (
            lambda: sl.softmax(big),
            lambda: sl.softmax(big.T, temperature=0.5),
            lambda: sl.softmax(small, bias=Slow([small])),
            lambda: sl.cross_entropy(big, classes),
            lambda: sl.segment_softmax(big, index=classes),
        ):
            started = threading.Event()
            threading.Thread(target=repeat, args=(call, started), daemon=True).start()
            assert started.wait(60)
        time.lingering = Lingering()
    """)
