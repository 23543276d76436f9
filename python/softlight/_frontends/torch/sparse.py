"""The front end for PyTorch's sparse tensors. It hands nested ones on."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from softlight._core import Request, sparse
from softlight._frontends.patterns import Call, Entries, call_of, with_groups
from softlight._frontends.torch import nested
from softlight._frontends.torch import sparse_layouts as layouts
from softlight._frontends.torch.tensors import INTEGERS, check_kind, framework, result_type


def forward(request: Request, x: Any, dtype: Any, out: Any) -> Any:
    call = call_of(request, out)
    return nested.forward(call, x, dtype) if x.is_nested else normalise(call, x, dtype)


def backward(request: Request, grad: Any, y: Any, x: Any, dtype: Any, out: Any) -> Any:
    call = call_of(request, out)
    sparse.check_saved(request, y, x)
    saved = x if y is None else y
    if saved.is_nested:
        return nested.backward(call, grad, y, x, dtype)
    if not isinstance(grad, Tensor) or grad.is_nested:
        check_kind(grad, "grad")
    _check(saved, "x" if y is None else "y", dtype)
    arguments = call, grad, saved, y is None, dtype or saved.dtype, None
    if torch.is_grad_enabled() and (grad.requires_grad or saved.requires_grad):
        return _record_backward(*arguments)
    return gradient(*arguments)


def normalise(call: Call, x: Any, dtype: Any, prepared: Entries | None = None) -> Any:
    if prepared is not None:
        _check_preparable(x)
    if dtype is not None and x.dtype in INTEGERS:
        x = x.double()
    _check(x, "x", dtype)
    if x.requires_grad and torch.is_grad_enabled():
        return _record(x, call, dtype or x.dtype, prepared)
    return result(x, call, dtype or x.dtype, prepared)


def pattern_of(x: Any) -> Entries:
    _check_preparable(x)
    # Only the pattern matters, but coalescing needs floats.
    floats = x.detach() if x.is_floating_point() else x.float()
    return layouts.coalesced(floats, "x", floats.dtype)[0]


def grouped(entries: Entries, dim: int) -> Entries:
    (index,) = entries.indices
    groups = sparse.group(
        framework, entries, index, dim, lambda size: index.new_empty(size, dtype=torch.uint8)
    )
    return entries._replace(groups=groups, grouped_dim=dim)


def result(x: Tensor, call: Call, dtype: torch.dtype, prepared: Entries | None) -> Tensor:
    entries, values = layouts.coalesced(x, "x", dtype)
    entries = with_groups(entries, prepared, layouts.equal)
    y = sparse.forward(framework, call, entries, values, result_type(dtype))
    return layouts.tensor(entries, y)


def gradient(
    call: Call, grad: Any, saved: Tensor, from_x: bool, dtype: torch.dtype, prepared: Entries | None
) -> Tensor:
    entries, values = layouts.coalesced(saved, "x" if from_x else "y", dtype)
    if prepared is not None:  # the forward call has compared them
        entries = entries._replace(groups=prepared.groups, grouped_dim=prepared.grouped_dim)
    if grad.layout in (torch.sparse_bsr, torch.sparse_bsc):
        grad = grad.to_sparse_coo()
    where, upstream = (None, grad) if grad.layout is torch.strided else layouts.stored(grad, "grad")
    dx = sparse.backward(
        framework, call, entries, values, from_x, where, upstream, result_type(dtype)
    )
    return layouts.tensor(entries, dx)


def _check_preparable(x: Any) -> None:
    if x.layout == torch.strided or x.is_nested:
        raise TypeError(f"x has layout {x.layout}; a COO, CSR or CSC tensor can be prepared")


def _check(x: Any, name: str, dtype: Any) -> None:
    if dtype is not None:
        result_type(dtype)
    if not x.is_floating_point() or x.element_size() == 1:
        raise TypeError(
            f"{name} has dtype {x.dtype}; float16, bfloat16, float32 and float64 are allowed, "
            "or integers in a forward call that names a dtype"
        )
    # None of these would see the kernel, and PyTorch's own sparse softmax has no rules for them.
    if _is_recorded_elsewhere():
        raise NotImplementedError(
            "softlight takes no sparse tensor under a tracer or torch.func; "
            "use segment_softmax on its values"
        )


def _is_recorded_elsewhere() -> bool:
    if torch._C._are_functorch_transforms_active() or torch._C._get_tracing_state():
        return True
    keys = torch._C._TorchDispatchModeKey
    return any(torch._C._get_dispatch_mode(key) is not None for key in (keys.PROXY, keys.FAKE))


class SoftlightSparse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, call: Call, dtype: Any, prepared: Entries | None) -> Tensor:
        y = result(x, call, dtype, prepared)
        ctx.set_materialize_grads(False)  # its zeros would have the dense shape
        ctx.save_for_backward(y)
        ctx.call = call, x.dtype, prepared
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return None, None, None, None
        (y,), (call, dtype, prepared) = ctx.saved_tensors, ctx.call
        run = _record_backward if torch.is_grad_enabled() else gradient
        return run(call, grad, y, False, dtype, prepared), None, None, None


class SoftlightSparseGradient(torch.autograd.Function):
    """So that differentiating a gradient is an error, and not a silent zero."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        return gradient(*arguments)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> NoReturn:
        raise NotImplementedError(
            "sparse tensors have no second derivatives; use segment_softmax on their values"
        )


_record: Any = SoftlightSparse.apply
_record_backward: Any = SoftlightSparseGradient.apply
