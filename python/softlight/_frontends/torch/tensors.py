"""Which tensors the extension can work on, and why not the others."""

import functools
from collections.abc import Callable
from sys import modules
from typing import Any

import torch

from softlight._core import DType, Framework

DTYPES = {
    torch.float16: DType.f16,
    torch.bfloat16: DType.bf16,
    torch.float32: DType.f32,
    torch.float64: DType.f64,
}
INTEGERS = {torch.bool} | {
    getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_ALLOWED = "float16, bfloat16, float32 and float64 are allowed"


def result_type(dtype: Any) -> DType:
    if not isinstance(dtype, torch.dtype) or dtype not in DTYPES:
        raise TypeError(f"dtype is {dtype!r}; PyTorch's {_ALLOWED}")
    return DTYPES[dtype]


def check_out(out: Any) -> None:
    _check(out, "out")
    if out.is_neg():
        raise ValueError("out has its negative bit set; give out.resolve_neg() or a new tensor")
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise ValueError("out is an inference tensor; it can be written only in inference mode")


def _check(tensor: Any, name: str) -> None:
    check_kind(tensor, name)
    check_floats(tensor, name)


def check_floats(tensor: Any, name: str) -> None:
    if tensor.dtype not in DTYPES:
        hint = ", or integers in a forward call that names a dtype" if name == "x" else ""
        raise TypeError(f"{name} has dtype {tensor.dtype}; {_ALLOWED}{hint}")


def check_kind(tensor: Any, name: str) -> None:
    """Everything but the dtype."""
    check_dense(tensor, name)
    kind = type(tensor)
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(
            f"{name} is a {kind.__name__}, which defines __torch_dispatch__; "
            "it must be a tensor that holds its own values"
        )
    if not (tensor.is_cpu or (tensor.is_cuda and torch.version.hip is None)):
        raise unserved_device(tensor, name)


def check_dense(tensor: Any, name: str) -> None:
    if not isinstance(tensor, torch.Tensor):
        kind = type(tensor).__name__
        raise TypeError(f"{name} has type {kind}; it must be a tensor, like the others")
    if tensor.layout != torch.strided or tensor.is_nested:
        layout = "nested" if tensor.is_nested else tensor.layout
        raise TypeError(f"{name} has layout {layout}; it must be a dense tensor (torch.strided)")
    if type(tensor) is not torch.Tensor and _is_stray_dtensor(tensor):
        raise TypeError(
            f"{name} is a DTensor; softlight.distributed has the calls for sharded rows. Use "
            f"those, with x or the logits a DTensor, or give {name}.full_tensor()"
        )


def _is_stray_dtensor(tensor: Any) -> bool:
    """A program may have given the operators its own rules for sharding."""
    if torch.compiler.is_dynamo_compiling():
        return False
    module: Any = modules.get("torch.distributed.tensor")
    if not hasattr(module, "DTensor") or not isinstance(tensor, module.DTensor):
        return False
    rules = tensor._op_dispatcher.sharding_propagator.op_strategy_funcs
    return not any(op.namespace == "softlight" for op in rules)


def check_device(tensor: torch.Tensor | None, name: str, like: torch.Tensor) -> None:
    """For fake kernels: the extension checks this of tensors that hold values."""
    if tensor is not None and tensor.device != like.device:
        raise ValueError(
            f"{name} is on {tensor.device}; "
            f"it must be with the call's other arrays, on {like.device}"
        )


def unserved_device(tensor: torch.Tensor, name: str) -> ValueError:
    return ValueError(f"{name} is on {tensor.device}; the CPU and NVIDIA GPUs are allowed")


def is_sparse(value: Any) -> bool:
    """Jagged tensors are among these."""
    return isinstance(value, torch.Tensor) and value.layout != torch.strided


def autocast_type(x: torch.Tensor) -> torch.dtype | None:
    """PyTorch's softmax and logsumexp give f32 under CUDA's autocast, and ignore the CPU's."""
    narrow = x.dtype in (torch.float16, torch.bfloat16)
    return torch.float32 if narrow and x.is_cuda and torch.is_autocast_enabled("cuda") else None


def records(*tensors: Any) -> bool:
    """Whether autograd records a call on these, some of which may be None."""
    for tensor in tensors:
        if isinstance(tensor, torch.Tensor) and tensor.requires_grad:
            return torch.is_grad_enabled()
    return False


def recorder(function: Any) -> Callable[..., Any]:
    """An autograd function's `apply`, less the half that serves torch.func and doubles its cost."""
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply
    return apply


def hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """After a graph break Dynamo would trace a kernel's frames. It is slow to import, though."""
    disabled = functools.cache(lambda: torch.compiler.disable(function))  # type: ignore[no-untyped-call]

    def kernel(*arguments: Any) -> Any:
        return (disabled() if "torch._dynamo" in modules else function)(*arguments)

    return kernel


def refuse_recording(out: Any, *inputs: Any) -> None:
    if records(out, *inputs):
        raise ValueError(
            "out was given while autograd records this call; leave it out, or use torch.no_grad()"
        )


def _readable(tensor: Any, name: str) -> Any:
    _check(tensor, name)
    return resolved(tensor)


def resolved(tensor: Any) -> Any:
    # Autograd's zero tensors have no memory, and DLPack does not carry the negative bit.
    return tensor.clone() if tensor._is_zerotensor() else tensor.resolve_neg()


def _allocate(like: torch.Tensor, shape: list[int], strides: list[int], dtype: Any) -> torch.Tensor:
    return like.new_empty_strided(shape, strides, dtype=dtype)


framework = Framework.torch(torch.Tensor, list(DTYPES), _readable, _allocate)
