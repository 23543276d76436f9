"""cuDNN's softmax, from the copy of the library that PyTorch has loaded."""

import ctypes
import math
import weakref
from ctypes import byref, c_void_p
from functools import cache

import torch

from softlight.bench.arrays import Case
from softlight.bench.peers.library import Refused, refuse_attention
from softlight.bench.timing import Call

# From cudnn_graph.h and cudnn_ops.h.
_DATA_TYPES = {"f32": 0, "f64": 1, "bf16": 9}
_TENSOR_NCHW = 0
_SOFTMAX_ACCURATE, _SOFTMAX_LOG = 1, 2
_MODE_INSTANCE, _MODE_CHANNEL = 0, 1


@cache
def _library() -> ctypes.CDLL:
    version = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    if version is None:
        raise Refused("this PyTorch has no cuDNN")
    library = ctypes.CDLL(f"libcudnn.so.{version // 10000}")
    library.cudnnGetErrorString.restype = ctypes.c_char_p
    return library


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_library(), function)(*arguments):
        name = _library().cudnnGetErrorString(status).decode()
        raise (Refused if "NOT_SUPPORTED" in name else RuntimeError)(f"{function}: {name}")


def _create(function: str) -> c_void_p:
    created = c_void_p()
    _call(function, byref(created))
    return created


@cache
def _handle() -> c_void_p:
    return _create("cudnnCreate")


def prepare(case: Case) -> Call:
    refuse_attention(case)
    workload = case.workload
    dim = workload.dim % len(workload.shape)
    outer, inner = math.prod(workload.shape[:dim]), math.prod(workload.shape[dim + 1 :])
    layout = _create("cudnnCreateTensorDescriptor")
    dtype = _DATA_TYPES[workload.dtype]
    _call(
        "cudnnSetTensor4dDescriptor", layout, _TENSOR_NCHW, dtype, outer, workload.width, inner, 1
    )
    scalar = ctypes.c_double if workload.dtype == "f64" else ctypes.c_float
    handle = _handle()

    def run() -> torch.Tensor:
        # cuDNN takes y before grad, and needs a copy of a sliced input.
        inputs = [array.contiguous() for array in reversed(case.inputs)]
        _call("cudnnSetStream", handle, c_void_p(torch.cuda.current_stream().cuda_stream))
        _call(
            "cudnnSoftmaxBackward" if workload.backward else "cudnnSoftmaxForward",
            handle,
            _SOFTMAX_LOG if workload.log else _SOFTMAX_ACCURATE,
            _MODE_INSTANCE if inner == 1 else _MODE_CHANNEL,
            byref(scalar(1)),
            *(part for array in inputs for part in (layout, c_void_p(array.data_ptr()))),
            byref(scalar(0)),
            layout,
            c_void_p(case.out.data_ptr()),
        )
        return case.out

    weakref.finalize(run, _call, "cudnnDestroyTensorDescriptor", layout)
    return run
