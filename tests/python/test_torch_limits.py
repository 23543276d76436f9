"""What softlight does not serve gets an error, never a crash or a wrong result."""

import os

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

import softlight as sl
from fresh_process import run_script
from reference import assert_forward


def freed(x):
    view = x.clone()[1:]
    view.untyped_storage().resize_(0)
    return view


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda x: x.to_sparse(), TypeError, "has layout torch.sparse_coo"),
        (lambda x: x.to_sparse_csr(), TypeError, "has layout torch.sparse_csr"),
        (lambda x: torch.nested.nested_tensor(list(x)), TypeError, "has layout nested"),
        (lambda x: x.to(torch.float8_e5m2), TypeError, "has dtype torch.float8_e5m2"),
        (freed, ValueError, "has no memory"),
    ],
    ids=["coo", "csr", "nested", "float8", "freed"],
)
def test_tensors_without_plain_memory(device, make, error, message):
    x = torch.ones(3, 4, device=device)
    odd = make(x)
    if odd.layout is torch.strided:
        with pytest.raises(error, match=f"x {message}"):
            sl.softmax(odd)
    with pytest.raises(error, match=f"out {message}"):
        sl.softmax(x, out=odd)
    with pytest.raises(error, match=f"grad {message}"):
        sl.softmax_backward(odd, x)


def test_modes_that_only_watch(device):
    x = torch.randn(4, 128, device=device)
    with FlopCounterMode(display=False), torch.device("meta"), forward_ad.dual_level():
        y = sl.softmax(x)
    assert_forward(y, "softmax", x)


def test_a_device_that_is_not_served():
    op = torch.ops.softlight
    x = torch.ones(3, 4)
    with pytest.raises(ValueError, match="out is on meta; the CPU and NVIDIA GPUs are allowed"):
        sl.softmax(x, out=x.to("meta"))
    with pytest.raises(ValueError, match=r"bias is on cpu; it must be with .* on meta"):
        sl.softmax(x.to("meta"), bias=x)
    # No other back end is installed, so this asks for the kernel that one of them would get.
    with pytest.raises(ValueError, match="like is on meta; the CPU and NVIDIA GPUs are allowed"):
        op.dropout_mask.default.redispatch(
            torch.DispatchKeySet(torch.DispatchKey.XPU), x.to("meta"), 0.5, None, [1, 0], False
        )


def test_without_the_internals_of_pytorch():
    run_script(
        """
        import torch, softlight as sl
        assert not sl._core.torch.has_internals()
        x = torch.randn(4, 8, requires_grad=True)
        expected = torch.softmax(x, -1)
        dx = torch.autograd.grad(expected, x, x)
        with sl.torch.enable():
            for softmax in (sl.softmax, torch.vmap(sl.softmax), lambda x: x.softmax(-1)):
                y = softmax(x)
                torch.testing.assert_close((y, torch.autograd.grad(y, x, x)), (expected, dx))
            try:
                x.softmax(2)
            except IndexError as error:
                assert "Dimension out of range" in str(error)
        assert sl.torch.stats()["softmax"] == {"softlight": 1, "pytorch": 1}
        assert sl.torch.stats()["softmax_backward"] == {"softlight": 1, "pytorch": 0}
        sl.torch.enable()  # and the process may end so
        torch.testing.assert_close(sl.softmax(torch._neg_view(x)), (-x).softmax(-1))
        """,
        SOFTLIGHT_TORCH_INTERNALS="0",
    )


def test_this_pytorch_has_the_internals_that_make_calls_quick():
    allowed = os.environ.get("SOFTLIGHT_TORCH_INTERNALS") != "0"
    tested = sl._core.torch.is_tested_release(torch.__version__)
    assert sl._core.torch.has_internals() == (allowed and tested)


@pytest.mark.parametrize("version", ["2.11.0", "2.11.12", "2.11.0+cu130", "2.10.0+cpu"])
def test_tested_releases(version):
    assert sl._core.torch.is_tested_release(version)


@pytest.mark.parametrize(
    "version",
    [
        "2.1.0",
        "2.110.0",
        "12.11.0",
        "3.0.0",
        "2.11.0.dev20260101+cpu",
        "2.11.0a0+git1",
        "2.11.0rc1",
        "",
    ],
)
def test_untested_releases(version):
    assert not sl._core.torch.is_tested_release(version)


def test_an_untested_release_gets_the_public_route():
    run_script(
        """
        import torch
        torch.__version__ = type(torch.__version__)("2.99.0")
        import softlight as sl
        assert sl.softmax(torch.ones(2)).tolist() == [0.5, 0.5]
        assert not sl._core.torch.has_internals()
        """,
        SOFTLIGHT_TORCH_INTERNALS="1",
    )


def test_dlpack_is_offered_no_tensor_that_it_refuses():
    """A refusal is a C++ exception, which takes many times as long as a small call."""
    run_script(
        """
        import ctypes, torch, softlight as sl
        from ctypes import c_char_p, c_int, c_void_p, py_object, pythonapi

        NAME, EXPORT = b"dlpack_exchange_api", 5  # the place of dltensor_from_py_object_no_sync
        pointer_of = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)
        capsule_of = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)
        Table, Export = c_void_p * 7, ctypes.PYFUNCTYPE(c_int, py_object, c_void_p)
        capsule = torch.Tensor.__dlpack_c_exchange_api__
        address = pointer_of(("PyCapsule_GetPointer", pythonapi))(capsule, NAME)
        table, offered = Table.from_buffer_copy(Table.from_address(address)), []
        export = Export(table[EXPORT])
        spy = Export(lambda x, out: offered.append((x.layout, x.is_meta)) or export(x, out))
        table[EXPORT] = ctypes.cast(spy, c_void_p)
        torch.Tensor.__dlpack_c_exchange_api__ = capsule_of(("PyCapsule_New", pythonapi))(
            ctypes.addressof(table), NAME, None
        )

        x = torch.rand(3, 4)
        for each in (x, x.to_sparse(), x.to_sparse_csr(), x.to("meta")):
            sl.softmax_backward(each, sl.softmax(each))
        assert set(offered) == {(torch.strided, False)}
        """
    )
