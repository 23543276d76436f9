"""Eager calls as nodes of PyTorch's autograd graph. They cost far less than an operator's."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from softlight._core import DType, Request, dense_strides
from softlight._core.torch import forward_and_save, numbers_of
from softlight._frontends import binding as _operands
from softlight._frontends.binding import MASK, SEED, SINK, TEMPERATURE
from softlight._frontends.torch import saving
from softlight._frontends.torch.tensors import DTYPES, check_dense, framework, recorder
from softlight._tracing import is_traced

# The shape, strides and dtype of an operand's gradient, or None if that is not wanted.
_Layout: TypeAlias = tuple[Sequence[int], Sequence[int], torch.dtype] | None


class Softlight(torch.autograd.Function):
    """Any forward call. It keeps y where that is enough, and else x."""

    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, request: Request, dtype: DType | None, *operands: Any
    ) -> Any:
        wanted = ctx.needs_input_grad[3:] or (False,) * MASK
        keeps_x = request.needs_x or wanted[TEMPERATURE]
        keeps_sink = wanted[SINK] and not keeps_x
        found = framework.forward(request, x, dtype, None, operands or None, keeps_sink)
        results = list(found) if type(found) is tuple else [found]
        sink_probability = results.pop() if keeps_sink else None
        layouts: Sequence[_Layout] = ()
        if operands:
            layouts = [_layout(operands[at]) if wanted[at] else None for at in range(MASK)]
            if not keeps_x:  # y has the biases in it
                seed = operands[SEED] if request.return_undropped else None
                operands = (None, None, *operands[TEMPERATURE:SEED], seed)
        ctx.call = request, x.dtype, keeps_x, layouts
        y = results[-1 if request.return_undropped else 0]
        saving.save(ctx, x if keeps_x else y, sink_probability, *operands)
        if len(results) == 1:
            return y
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, grad: Any, *more: Any) -> Any:
        request, x_dtype, keeps_x, layouts = ctx.call
        saved, sink_probability, *operands = saving.saved(ctx)
        grad_lse = more[0] if len(more) > request.return_undropped else None
        grad_undropped = more[-1] if request.return_undropped else None
        if grad is None and grad_lse is None and grad_undropped is None:
            return (None,) * (3 + len(operands))
        if grad is None and grad_undropped is None:
            grad = saved.new_zeros(()).expand_as(saved)
        if grad_undropped is not None or torch.is_grad_enabled() or is_traced(grad, grad_lse):
            wanted = [layout and (layout[0], layout[2]) for layout in layouts]
            rest = grad_lse, x_dtype, operands, wanted, sink_probability, grad_undropped
            dx, *others = _by_operator(request, grad, saved, not keeps_x, *rest)
        else:
            others = [
                layout and grad.new_empty_strided(layout[0], layout[1], dtype=layout[2])
                for layout in layouts
            ]
            y, x = (None, saved) if keeps_x else (saved, None)
            arrays = *operands, *others, sink_probability
            dx = framework.backward(request, grad, y, x, grad_lse, DTYPES[x_dtype], None, arrays)
        return dx, None, None, *(*others, None, None, None)[: len(operands)]


class SoftlightPlain(torch.autograd.Function):
    """A forward call with one array in and one of the same type out, spared a Python frame."""

    forward = staticmethod(forward_and_save(framework))

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        request, (saved,) = ctx.request, ctx.saved_tensors
        if torch.is_grad_enabled() or is_traced(grad):
            return _by_operator(request, grad, saved, not request.needs_x)[0], None
        y, x = (None, saved) if request.needs_x else (saved, None)
        return framework.backward(request, grad, y, x, None, None, None, None), None


def record_backward(
    request: Request, grad: Any, y: Any, x: Any, dtype: Any, operands: Sequence[Any]
) -> Any:
    """A backward call whose result autograd can differentiate."""
    from softlight._frontends.torch.operators import check_saved

    saved = check_saved(y, x, numbers_of(request)[1][1], request.return_undropped)
    check_dense(grad, "grad")
    return _by_operator(request, grad, saved, x is None, None, dtype, operands)[0]


def _by_operator(
    request: Request,
    grad: torch.Tensor | None,
    saved: torch.Tensor,
    from_y: bool,
    grad_lse: Any = None,
    dtype: Any = None,
    operands: Sequence[Any] = (),
    wanted: Sequence[Any] = (),
    sink_probability: Any = None,
    grad_undropped: Any = None,
) -> list[Any]:
    # Most programs never need the operators, which take a while to define.
    from softlight._frontends.torch.operators import gradients
    from softlight._frontends.torch.scores import Scores, Settings

    *arrays, seed = operands or _operands.NONE
    numbers, others = numbers_of(request)
    scores, settings = Scores._make((*arrays, *numbers)), Settings._make((seed, *others, dtype))
    more = wanted or [None] * MASK, sink_probability, grad_undropped
    return gradients(grad, saved, grad_lse, scores, settings, from_y, *more)


def _layout(tensor: torch.Tensor) -> _Layout:
    """In the tensor's own order, which spares autograd a copy when it sets `.grad`."""
    return tensor.shape, dense_strides(tensor.shape, tensor.stride()), tensor.dtype


record_forward = recorder(Softlight)
_record_plain = recorder(SoftlightPlain)


def record_plain(x: torch.Tensor, request: Request) -> Any:
    if saving.saves_through_hooks():
        return record_forward(x, request, None)
    return _record_plain(x, request)
