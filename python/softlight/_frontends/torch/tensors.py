"""Checks and converts tensors for the extension. Dynamo can trace the checks."""

from sys import modules
from typing import Any

import torch
from torch import Tensor

from softlight import _core
from softlight._frontends import ambiguity
from softlight._frontends import numpy as on_host
from softlight._frontends.binding import Library, without_zero_strides, wrong_dtype
from softlight._frontends.call import Call
from softlight._frontends.torch import private

# Keyed by the extension's type names, in the order of its DType.
DTYPES = {short: getattr(torch, name) for name, short in on_host.TYPE_NAMES.items()}
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
FLOATS = tuple(DTYPES.values())[:4]
INTEGERS = {torch.bool} | {
    getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_READ_IN_PLACE = {
    "floats": FLOATS,
    "integers": (torch.int32, torch.int64),
    "booleans": (torch.bool,),
    "mask": (torch.bool, torch.int32),
    "seeds": (torch.int64,),
    "target": (torch.int32, torch.int64, *FLOATS),
    "seed": (torch.int64, torch.bool, torch.uint8),
    "opaque": (torch.int64, torch.uint8),
}
_ALLOWED = "float16, bfloat16, float32 and float64 are allowed"


def operand(value: Any, name: str, holds: str, like: Any) -> Tensor:
    """Checks an argument and converts it to a type that kernels read. The tensor may be fake."""
    if holds != "values" and isinstance(value, (list, tuple, int, float)):
        value = _from_list(value, name, holds, like)
    check_dense(value, name)
    tensor: Tensor = value
    if holds == "values":
        check_floats(tensor, name)
        return tensor
    if holds == "anything":
        known = tensor.dtype in TYPE_NAMES
        return (
            tensor.detach() if known else tensor.new_empty((), dtype=torch.bool).expand_as(tensor)
        )
    if tensor.dtype in _READ_IN_PLACE[holds]:
        return tensor
    if holds in ("integers", "target") and tensor.dtype in INTEGERS and tensor.dtype != torch.bool:
        integers = tensor.long()
        wraps = tensor.dtype is torch.uint64
        return integers.masked_fill(integers < 0, 2**63 - 1) if wraps else integers
    raise wrong_dtype(name, holds, tensor.dtype)


def _from_list(value: Any, name: str, holds: str, like: Tensor) -> Tensor:
    # An f64 operand would make the whole call's arithmetic f64.
    real = torch.float64 if like.dtype is torch.float64 else torch.float32
    if torch.compiler.is_dynamo_compiling():
        return torch.tensor(value, dtype=real if holds == "floats" else None, device=like.device)
    array = on_host.operand(value, name, holds)
    return torch.as_tensor(
        array, dtype=real if array.dtype.kind == "f" else None, device=like.device
    )


def dtype_name(dtype: Any) -> str:
    if not isinstance(dtype, torch.dtype) or dtype not in FLOATS:
        raise TypeError(f"dtype is {dtype!r}; PyTorch's {_ALLOWED}")
    return TYPE_NAMES[dtype]


def check_floats(tensor: Any, name: str) -> None:
    if tensor.dtype not in FLOATS:
        hint = ", or integers in a forward call that names a dtype" if name == "x" else ""
        raise TypeError(f"{name} has dtype {tensor.dtype}; {_ALLOWED}{hint}")


def check_dense(tensor: Any, name: str) -> None:
    if not isinstance(tensor, Tensor):
        kind = type(tensor).__name__
        raise TypeError(f"{name} has type {kind}; it must be a tensor, like the others")
    if tensor.layout != torch.strided or tensor.is_nested:
        layout = "nested" if tensor.is_nested else tensor.layout
        raise TypeError(f"{name} has layout {layout}; it must be a dense tensor (torch.strided)")
    if type(tensor) is not Tensor and _is_stray_dtensor(tensor):
        # The gradient of a gathered FSDP2 parameter would not be reduced over the ranks.
        raise TypeError(
            f"{name} is a DTensor. If it is a parameter under FSDP2, make the call inside its "
            "module's forward. Otherwise use softlight.distributed, with x, the logits or "
            f"linear_weight a DTensor, or give a plain tensor: {name}.full_tensor()"
        )


def _is_stray_dtensor(tensor: Any) -> bool:
    if torch.compiler.is_dynamo_compiling():
        return False
    dtensor = getattr(modules.get("torch.distributed.tensor"), "DTensor", ())
    return isinstance(tensor, dtensor) and not private.has_sharding_rules(tensor)


def _writable(out: Any) -> Any:
    check_dense(out, "out")
    check_floats(out, "out")
    return out


def _add(first: Tensor, second: Tensor) -> Tensor:
    wide = torch.float64 if torch.float64 in (first.dtype, second.dtype) else torch.float32
    return first.to(wide) + second.to(wide)


def _unexpanded(tensor: Tensor) -> Any:
    # Each element of an expanded tensor has a gradient of its own.
    return tensor if records(tensor) else without_zero_strides(tensor, tensor.stride())


def is_concrete(tensor: Tensor) -> bool:
    """Whether the call runs on this tensor's own memory, with no tracer or wrapper in between."""
    if torch.compiler.is_dynamo_compiling() or is_wrapper(tensor):
        return False
    return not (private.in_transform() or private.in_forward_mode() or private.builds_graph())


def _warn_of_shapes(call: Call, biases: list[Tensor]) -> None:
    """Warns of ambiguous shapes without adding anything to a traced graph."""
    family, dim, arrays = call.family.name, call.option("dim"), call.arrays
    if torch.compiler.is_dynamo_compiling():
        private.comptime()(_judge_while_compiling)
    else:
        _judge({"family": family, "dim": dim, "arrays": arrays, "biases": biases})


def _judge(given: dict[str, Any]) -> None:
    def shape_of(tensor: Tensor) -> list[Any]:
        return [private.example_size(size) for size in tensor.shape]

    shapes = {name: shape_of(tensor) for name, tensor in given["arrays"].items()}
    biases = [shape_of(bias) for bias in given["biases"]]
    if all(None not in shape for shape in (*shapes.values(), *biases)):
        # Dynamo may make a symbol even of the table's default.
        dim = given["dim"]
        dim = [*map(private.example_size, dim)] if type(dim) is tuple else private.example_size(dim)
        ambiguity.judge(given["family"], dim, shapes, biases, ambiguity.has_bits(given["arrays"]))


_judge_while_compiling = private.while_compiling(_judge, ("family", "dim", "arrays", "biases"))


def with_autocast(call: Call) -> Call:
    """PyTorch's softmax and logsumexp give f32 under CUDA's autocast, and ignore the CPU's."""
    x = call.arrays[call.family.first]
    narrow = x.is_cuda and x.dtype in (torch.float16, torch.bfloat16)
    is_open = "dtype" in call.family.kinds and "dtype" not in call.options
    widens = narrow and is_open and torch.is_autocast_enabled("cuda")
    return call.with_options(dtype="f32") if widens else call


def is_wrapper(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def records(*tensors: Any) -> bool:
    """Whether autograd records a call on these, some of which may be None."""
    for tensor in tensors:
        if isinstance(tensor, Tensor) and tensor.requires_grad:
            return torch.is_grad_enabled()
    return False


def readable(tensor: Tensor, name: str) -> Tensor:
    """The tensor in a form whose memory the extension can read directly."""
    check_memory(tensor, name)
    # Autograd's zero tensors have no memory, and DLPack does not carry the negative bit.
    return tensor.clone() if private.is_zero_tensor(tensor) else tensor.resolve_neg()


def check_memory(tensor: Tensor, name: str) -> None:
    if is_wrapper(tensor):
        raise TypeError(
            f"{name} is a {type(tensor).__name__}, which defines __torch_dispatch__; "
            "it must be a tensor that holds its own values"
        )
    if not (tensor.is_cpu or (tensor.is_cuda and torch.version.hip is None)):
        raise unserved_device(tensor, name)


def unserved_device(tensor: Tensor, name: str) -> ValueError:
    return ValueError(f"{name} is on {tensor.device}; the CPU and NVIDIA GPUs are allowed")


def _allocate(like: Tensor, shape: list[int], strides: list[int], dtype: Any) -> Tensor:
    return like.new_empty_strided(shape, strides, dtype=dtype)


framework = _core.Framework.torch(_core.Hooks(Tensor, list(DTYPES.values()), _allocate))
library = Library(operand, _writable, dtype_name, _add, _unexpanded, is_concrete, _warn_of_shapes)
