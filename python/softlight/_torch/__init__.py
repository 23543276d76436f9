"""The front end for PyTorch tensors. Plain calls go straight to the extension."""

from typing import Any

import torch
from torch.autograd import forward_ad

from softlight import _operands
from softlight._core import Request
from softlight._core.torch import TorchEager
from softlight._torch.autograd import record_backward, record_forward, record_plain
from softlight._torch.operands import draw_seed, library
from softlight._torch.tensors import INTEGERS, check_kind, check_out, framework, result_type


def _general_forward(request: Request, x: torch.Tensor, dtype: Any, out: Any) -> Any:
    if dtype is not None:
        dtype = result_type(dtype)
        if x.dtype in INTEGERS:
            x = x.double()
    operands = _admit(request, x, out)
    if request.lacks_seed:
        *others, seed = operands or _operands.NONE
        operands = (*others, draw_seed(x) if seed is None else seed)
    if out is not None:
        _prepare_out(out, x, *operands)
        result = framework.forward(request, x, dtype, out, operands)
        torch.autograd.graph.increment_version(out)
        return result
    if _records(x, *operands):
        return record_forward(x, request, dtype, *operands)
    return framework.forward(request, x, dtype, None, operands)


def _general_backward(
    request: Request, grad: torch.Tensor, y: Any, x: Any, dtype: Any, out: Any
) -> Any:
    operands = _admit(request, grad, y, x, out)
    arguments = request, grad, y, x, None, None if dtype is None else result_type(dtype)
    if out is not None:
        _prepare_out(out, grad, y, x, *operands)
        result = framework.backward(*arguments, out, operands)
        torch.autograd.graph.increment_version(out)
        return result
    if _records(grad, y, x, *operands):
        return record_backward((), *arguments, *operands)[0]
    return framework.backward(*arguments, None, operands)


def dropout_mask(like: torch.Tensor, p: Any, seed: Any, packed: bool) -> Any:
    if _eager.may_be_transformed():
        _refuse_transforms()
    check_kind(like, "like")
    shape = _operands.packed_size(like.shape) if packed else like.shape
    out = torch.empty(shape, dtype=torch.uint8 if packed else torch.bool, device=like.device)
    framework.draw_mask(like.shape, p, _operands.seed_for(library, seed, like), out)
    return out


def _admit(request: Request, like: torch.Tensor, *others: Any) -> tuple[Any, ...]:
    """Returns the call's operands, unless it is made under a transform."""
    transformed = _eager.may_be_transformed()
    if transformed:
        _refuse_transforms(like, *others)
    operands = _operands.gather(library, request, like)
    if transformed:
        _refuse_transforms(*operands)
    return operands


def _records(*tensors: Any) -> bool:
    for tensor in tensors:
        if tensor is not None and getattr(tensor, "requires_grad", False):
            return torch.is_grad_enabled()
    return False


def _prepare_out(out: Any, *inputs: Any) -> None:
    check_out(out)
    if _records(out, *inputs):
        raise ValueError(
            "out was given while autograd records this call; leave it out, or use torch.no_grad()"
        )


def _refuse_transforms(*tensors: Any) -> None:
    """None of these sees the kernel, so each would quietly compute something else."""
    # Slow to import, and needed only here.
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    if torch._C._are_functorch_transforms_active():
        culprit = "torch.func transforms"
    elif torch._C._get_tracing_state() or get_proxy_mode() is not None:
        culprit = "tracing (torch.export, make_fx, torch.jit.trace)"
    elif torch._guards.active_fake_mode() is not None:
        culprit = "FakeTensorMode"
    elif any(_has_tangent(tensor) for tensor in tensors):
        culprit = "forward-mode differentiation"
    else:
        return
    raise NotImplementedError(f"softlight does not run under {culprit}; use PyTorch's own call")


def _has_tangent(value: Any) -> bool:
    unpack: Any = forward_ad.unpack_dual
    return isinstance(value, torch.Tensor) and unpack(value).tangent is not None


_eager = TorchEager(framework, record_plain, _general_forward, _general_backward)
forward = _eager.forward
backward = _eager.backward
