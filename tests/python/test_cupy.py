"""CuPy arrays. Without a GPU, only a mock of CuPy is run, on a device that launches nothing."""

from pathlib import Path

import numpy as np
import pytest

import reference
import scores_reference
import softlight as sl
from fresh_process import run_script
from reference import FORWARD, assert_close, assert_forward, normal

LONG_ROW = 1 << 22  # needs workspace


def test_a_mock_is_asked_for_results_streams_and_workspace_on_the_arrays_device():
    run_script(f"""
        import sys
        from unittest import mock
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import numpy as np, pytest, softlight as sl, mock_cupy as cupy
        sys.modules["cupy"] = cupy
        sl._core.describe("dense", False, {{}}, dict(x=((1,), "f32", "cpu")), ())
        idle_gpu = 1 << 20  # the device that the check has just made
        with cupy.Device(idle_gpu):
            x = cupy.empty((2, 3, 4), np.float16).transpose((2, 0, 1))
            long_row, counts = cupy.empty({LONG_ROW}, "f"), cupy.empty((4, 2), np.int16)

        y, lse = sl.softmax(x, bias=[1, 2, 3], lengths=counts, dtype="f", return_lse=True)
        assert (y.shape, y.strides, y.dtype) == (x.shape, (4, 48, 16), np.float32)
        assert (lse.shape, y.device.id, lse.device.id) == ((4, 2), idle_gpu, idle_gpu)
        assert cupy.log == [("stream", idle_gpu)]
        with mock.patch("softlight._frontends.cupy.call", side_effect=AssertionError):
            assert sl.softmax_backward(y, y, out=x) is x  # by the shortcut
        assert sl.logsumexp(counts).dtype == np.float64
        assert sl.dropout_mask(x, 0.5, 1, packed=True).shape == (3,)
        sl.softmax(long_row)
        assert cupy.log[-1] == ("alloc", idle_gpu) and cupy.current == [0]

        for name, value, error in [
            ("bias", np.zeros(3), TypeError),
            ("out", np.zeros(x.shape), TypeError),
            ("out", counts, TypeError),
            ("mask", x, TypeError),
            ("bias", cupy.empty(3, "f"), ValueError),  # on another device
        ]:
            with pytest.raises(error, match=name):
                sl.softmax(x, **{{name: value}})
        with pytest.raises(TypeError, match="x has dtype complex"):
            sl.softmax(cupy.empty(3, complex))
    """)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.gpu
@pytest.mark.parametrize("name", FORWARD)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_flipped_and_transposed_view(cupy, name, dtype):
    host = normal(4, 5, 33, dtype=dtype)
    x, expected = (each[::-1, :, 1:].transpose(2, 0, 1) for each in (cupy.asarray(host), host))
    result = getattr(sl, name)(x, 0, scale=0.5)
    assert (type(result), result.dtype) == (cupy.ndarray, dtype)
    assert_forward(result.get(), name, expected, 0, scale=0.5)


@pytest.mark.gpu
def test_bfloat16(cupy):
    host = normal(4, 33, dtype=pytest.importorskip("ml_dtypes").bfloat16)
    if int(cupy.__version__.split(".")[0]) < 14:
        pytest.skip("this CuPy has no bfloat16")
    assert_forward(sl.softmax(cupy.asarray(host)).get(), "softmax", host)


@pytest.mark.gpu
def test_options_out_and_backward(cupy):
    x, grad = normal(2, 5, 9), normal(2, 5, 9, seed=1)
    arrays = {"mask": normal(5, 9) < 1, "sink": normal(2, 1), "lengths": np.uint64([[9], [4]])}
    biases = [normal(9), normal(5, 1), normal(2, 1, 1)]
    numbers = {"causal": True, "dropout": 0.25, "seed": 3}
    given = {name: cupy.asarray(array) for name, array in arrays.items()}
    y = sl.softmax(cupy.asarray(x), bias=[*map(cupy.asarray, biases)], **given, **numbers)
    arrays["lengths"] = [[9], [4]]
    exact = scores_reference.forward("softmax", x, bias=biases, **arrays, **numbers)
    assert_close(y.get(), exact.numpy())
    mask = sl.dropout_mask(y, 0.25, cupy.asarray([3, 0]))
    np.testing.assert_array_equal(mask.get(), scores_reference.kept(x.shape, 0.25, 3))

    out = cupy.asarray(grad)
    assert sl.softmax_backward(out, x=cupy.asarray(x), out=out) is out
    assert_close(out.get(), reference.backward("softmax", grad, x))
    assert sl.softmax(cupy.zeros((0, 2))).shape == (0, 2)
    assert sl.softmax(cupy.asarray(3)).get() == 1


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(8, 1000), (1, LONG_ROW)])
def test_the_current_stream_is_followed_and_not_waited_for(cupy, shape):
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() {'
        " for (long long end = clock64() + 300000000; clock64() < end;) {} }",
        "spin",
    )
    host = normal(*shape)
    source, x = cupy.asarray(host), cupy.full(shape, np.nan, np.float32)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        sl.softmax(x)  # loading code, and new memory, may wait for the GPU
        spin((1,), (1,), ())
        x.data.copy_from_device_async(source.data, x.nbytes, stream)
        y = sl.softmax(x)
        assert not stream.done
        stream.synchronize()
    assert_forward(y.get(), "softmax", host)


@pytest.mark.gpu
def test_a_failure_to_get_workspace_is_cupys_own_error(cupy):
    x, out = cupy.zeros((2, LONG_ROW), np.float32)
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(size=1)
    with cupy.cuda.using_allocator(pool.malloc), pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        sl.softmax(x, out=out)
    assert (sl.softmax(x, out=out).get() == 1 / LONG_ROW).all()
