"""The dense calls on PyTorch's sparse tensors. Nested tensors are passed on to `nested`."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from softlight._core import sparse
from softlight._frontends import patterns
from softlight._frontends.patterns import Entries, SparseOptions
from softlight._frontends.signature import Signature
from softlight._frontends.torch import nested, private
from softlight._frontends.torch import sparse_layouts as layouts
from softlight._frontends.torch.tensors import (
    INTEGERS,
    check_floats,
    dtype_name,
    framework,
    operand,
    readable,
    records,
)

__all__ = ["call", "framework", "gradient", "normalise", "pattern_of", "result"]


def call(signature: Signature, given: dict[str, Any], parsed: dict[str, Any]) -> Any:
    """Dynamo can trace this for a nested tensor."""
    options, dtype = patterns.sparse_options(signature, given, parsed), given.get("dtype")
    if not signature.backward:
        x = given["x"]
        return nested.forward(options, x, dtype) if x.is_nested else normalise(options, x, dtype)
    name, grad = patterns.saved_name(given), given["grad"]
    saved = given[name]
    if saved.is_nested:
        return nested.backward(options, grad, saved, name == "x", dtype)
    if not isinstance(grad, Tensor) or grad.is_nested or grad.layout is torch.strided:
        operand(grad, "grad", "values", saved)
    _check(saved, name, dtype)
    arguments = options, grad, saved, name == "x", dtype or saved.dtype, None
    return (_record_backward if records(grad, saved) else gradient)(*arguments)


def normalise(options: SparseOptions, x: Any, dtype: Any, prepared: Entries | None = None) -> Any:
    if prepared is not None:
        _check_preparable(x)
    if dtype is not None and x.dtype in INTEGERS:
        x = x.double()
    _check(x, "x", dtype)
    return (_record if records(x) else result)(x, options, dtype or x.dtype, prepared)


def pattern_of(x: Any) -> Entries:
    _check_preparable(x)
    # Only the pattern matters, but coalescing needs floats.
    floats = x.detach() if x.is_floating_point() else x.float()
    return layouts.coalesced(floats, "x", floats.dtype)[0]


def result(x: Tensor, options: SparseOptions, dtype: Any, prepared: Entries | None) -> Tensor:
    entries, values = layouts.coalesced(x, "x", dtype)
    entries = patterns.with_groups(entries, prepared, layouts.equal)
    y = sparse.run(framework, options, entries, values, dtype_name(dtype))
    return layouts.tensor(entries, y)


def gradient(
    options: SparseOptions,
    grad: Any,
    saved: Tensor,
    from_x: bool,
    dtype: torch.dtype,
    prepared: Entries | None,
) -> Tensor:
    entries, values = layouts.coalesced(saved, "x" if from_x else "y", dtype)
    if prepared is not None:  # the forward call has compared them
        entries = entries._replace(groups=prepared.groups, grouped_dim=prepared.grouped_dim)
    if grad.layout in (torch.sparse_bsr, torch.sparse_bsc):
        grad = grad.to_sparse_coo()
    dense = grad.layout is torch.strided
    where, upstream = (None, readable(grad, "grad")) if dense else layouts.stored(grad, "grad")
    dx = sparse.run(framework, options, entries, values, dtype_name(dtype), from_x, where, upstream)
    return layouts.tensor(entries, dx)


def _check_preparable(x: Any) -> None:
    if x.layout == torch.strided or x.is_nested:
        raise TypeError(f"x has layout {x.layout}; a COO, CSR or CSC tensor can be prepared")


def _check(x: Any, name: str, dtype: Any) -> None:
    if dtype is not None:
        dtype_name(dtype)
    check_floats(x, name)
    # Tracers and transforms cannot see the kernel. PyTorch's sparse softmax lacks rules for them
    # too.
    if private.in_transform() or private.builds_graph():
        raise NotImplementedError(
            "softlight takes no sparse tensor under a tracer or torch.func; "
            "use segment_softmax on its values"
        )


class SoftlightSparse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, options: SparseOptions, dtype: Any, prepared: Any) -> Tensor:
        y = result(x, options, dtype, prepared)
        ctx.set_materialize_grads(False)  # materialised zeros would have the dense shape
        ctx.save_for_backward(y)
        ctx.call = options, x.dtype, prepared
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return None, None, None, None
        (y,), (options, dtype, prepared) = ctx.saved_tensors, ctx.call
        run = _record_backward if torch.is_grad_enabled() else gradient
        return run(options, grad, y, False, dtype, prepared), None, None, None


class SoftlightSparseGradient(torch.autograd.Function):
    """Makes differentiating a gradient an error, rather than a silent zero."""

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
