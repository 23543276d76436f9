"""The calls as nodes of PyTorch's autograd graph."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import torch

from softlight._core import DType, Request, dense_strides
from softlight._core.torch import forward_and_save
from softlight._operands import MASK, SEED, SINK, TEMPERATURE
from softlight._torch.tensors import DTYPES, framework

# The shape, strides and dtype of an operand's gradient, or None if that is not wanted.
_Layout: TypeAlias = tuple[Sequence[int], Sequence[int], torch.dtype] | None


class Softlight(torch.autograd.Function):
    """Any forward call. It keeps y where that is enough, and else x."""

    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, request: Request, dtype: DType | None, *operands: Any
    ) -> Any:
        result = y = framework.forward(request, x, dtype, None, operands or None)
        if type(result) is tuple:
            ctx.set_materialize_grads(False)
            y = result[0]
        keeps_x = request.needs_x
        layouts: Sequence[_Layout] = ()
        if operands:
            wanted = ctx.needs_input_grad[3:]
            keeps_x = keeps_x or wanted[TEMPERATURE] or wanted[SINK]
            layouts = [_layout(operands[at]) if wanted[at] else None for at in range(MASK)]
            if not keeps_x:  # y has the biases in it, and there was no dropout
                operands = (None, None, *operands[TEMPERATURE:SEED], None)
        ctx.call = request, x.dtype, keeps_x, layouts
        ctx.save_for_backward(x if keeps_x else y, *operands)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Any, grad_lse: Any = None) -> Any:
        request, x_dtype, keeps_x, layouts = ctx.call
        saved, *operands = ctx.saved_tensors
        y, x = (None, saved) if keeps_x else (saved, None)
        if grad is None:
            grad = saved.new_zeros(()).expand_as(saved)
        call = record_backward if torch.is_grad_enabled() else _gradients
        dx, *others = call(layouts, request, grad, y, x, grad_lse, DTYPES[x_dtype], *operands)
        return dx, None, None, *others, *(None,) * (len(operands) - len(others))


class SoftlightPlain(torch.autograd.Function):
    """A forward call with one array in and one of the same type out, spared a Python frame."""

    forward = staticmethod(forward_and_save(framework))

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        request, (saved,) = ctx.request, ctx.saved_tensors
        y, x = (None, saved) if request.needs_x else (saved, None)
        if torch.is_grad_enabled():
            return record_backward((), request, grad, y, x, None, None)[0], None
        return framework.backward(request, grad, y, x, None, None, None, None), None


class SoftlightGradient(torch.autograd.Function):
    """Any backward call, so that differentiating its results is an error.

    `once_differentiable` looks only at the incoming gradient: with a constant one it would drop
    the dependence on y without a word.
    """

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        return _gradients(*arguments)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> NoReturn:
        raise NotImplementedError("softlight has no second derivatives; use PyTorch's own call")


def _layout(tensor: torch.Tensor) -> _Layout:
    """In the tensor's own order, which spares autograd a copy when it sets `.grad`."""
    return tensor.shape, dense_strides(tensor.shape, tensor.stride()), tensor.dtype


def _gradients(
    layouts: Sequence[_Layout],
    request: Request,
    grad: torch.Tensor,
    y: Any,
    x: Any,
    grad_lse: Any,
    dtype: DType | None,
    *operands: Any,
) -> tuple[Any, ...]:
    """dx, and then a gradient or None for each of `layouts`."""
    others = [
        layout and grad.new_empty_strided(layout[0], layout[1], dtype=layout[2])
        for layout in layouts
    ]
    dx = framework.backward(request, grad, y, x, grad_lse, dtype, None, (*operands, *others))
    return dx, *others


def _apply(function: Any) -> Callable[..., Any]:
    """`function.apply`, less the Python half that serves torch.func and doubles its cost."""
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply
    return apply


record_forward = _apply(Softlight)
record_plain = _apply(SoftlightPlain)
record_backward = _apply(SoftlightGradient)
