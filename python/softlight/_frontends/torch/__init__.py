"""The front end for eager calls on PyTorch tensors. Plain calls go straight to the extension."""

from typing import Any

import torch

from softlight._core import Request
from softlight._core.torch import TorchEager, open_shortcuts_to
from softlight._frontends import binding as _operands
from softlight._frontends.torch.autograd import record_backward, record_forward, record_plain
from softlight._frontends.torch.operands import draw_seed
from softlight._frontends.torch.operands import library as _tensors
from softlight._frontends.torch.tensors import (
    INTEGERS,
    autocast_type,
    check_kind,
    check_out,
    framework,
    is_sparse,
    records,
    refuse_recording,
    result_type,
)

_Key: Any = torch.DispatchKey
_EAGER_KEYS = torch.DispatchKeySet(_Key.BackendSelect).add(_Key.ADInplaceOrView)


def _general_forward(request: Request, x: torch.Tensor, dtype: Any, out: Any) -> Any:
    if is_sparse(x):
        from softlight._frontends.torch import sparse

        return sparse.forward(request, x, dtype, out)
    if dtype is None and out is None:
        dtype = autocast_type(x)
    if dtype is not None:
        dtype = result_type(dtype)
        if x.dtype in INTEGERS:
            x = x.double()
    operands = _operands.gather(_tensors, request, x)
    if request.lacks_seed:
        *others, seed = operands or _operands.NONE
        operands = (*others, draw_seed(x) if seed is None else seed)
    if out is not None:
        _prepare_out(out, x, *operands)
        result = framework.forward(request, x, dtype, out, operands)
        torch.autograd.graph.increment_version(out)
        return result
    if records(x, *operands):
        return record_forward(x, request, dtype, *operands)
    return framework.forward(request, x, dtype, None, operands)


def _general_backward(
    request: Request, grad: torch.Tensor, y: Any, x: Any, dtype: Any, out: Any
) -> Any:
    if is_sparse(y) or is_sparse(x):
        from softlight._frontends.torch import sparse

        return sparse.backward(request, grad, y, x, dtype, out)
    operands = _operands.gather(_tensors, request, grad)
    arguments = request, grad, y, x, None, None if dtype is None else result_type(dtype)
    if out is not None:
        _prepare_out(out, grad, y, x, *operands)
        result = framework.backward(*arguments, out, operands)
        torch.autograd.graph.increment_version(out)
        return result
    if records(grad, y, x, *operands):
        return record_backward(request, grad, y, x, dtype, operands)
    return framework.backward(*arguments, None, operands)


def dropout_mask(like: torch.Tensor, p: Any, seed: Any, packed: bool) -> Any:
    check_kind(like, "like")
    shape = _operands.packed_size(like.shape) if packed else like.shape
    out = torch.empty(shape, dtype=torch.uint8 if packed else torch.bool, device=like.device)
    framework.draw_mask(like.shape, p, _operands.seed_for(_tensors, seed, like), out)
    return out


def _prepare_out(out: Any, *inputs: Any) -> None:
    check_out(out)
    refuse_recording(out, *inputs)


def _read_modes() -> tuple[bool, bool]:
    """Every tracer, dispatch mode and transform adds a key of its own to the thread's."""
    included: Any = torch._C._dispatch_tls_local_include_set()
    return (included - _EAGER_KEYS).raw_repr() != 0, torch.is_autocast_enabled("cuda")


_eager = TorchEager(framework, record_plain, _general_forward, _general_backward, _read_modes)
open_shortcuts_to(_eager)
forward = _eager.forward
backward = _eager.backward
is_traced = _eager.is_traced
