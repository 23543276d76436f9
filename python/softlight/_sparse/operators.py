"""Segment softmax as PyTorch operators, which compile, export and the transforms can follow."""

import math
from typing import Any

import torch
from torch import Tensor

from softlight._core import sparse
from softlight._frontends.patterns import Call, Segments
from softlight._frontends.torch import saving, scores
from softlight._frontends.torch.batching import Batch, one_by_one
from softlight._frontends.torch.kernels import concrete
from softlight._frontends.torch.library import define
from softlight._frontends.torch.operands import library, traced_operand
from softlight._frontends.torch.tensors import (
    autocast_type,
    check_dense,
    check_device,
    check_floats,
    framework,
    result_type,
)

# After the arrays: the fields of Segments, the first four of Call, and the result's type.
_OTHERS = (
    "Tensor? offsets, Tensor? index, SymInt? num_segments, Tensor? groups, "
    "int dim, bool log, Scalar scale, Scalar temperature, ScalarType? dtype"
)


def forward(call: Call, segments: Segments, values: Any, dtype: Any = None) -> Any:
    check_dense(values, "values")
    dtype = dtype or autocast_type(values)
    return _forward(values, *_as_arguments(call, segments, values), dtype)


def backward(call: Call, segments: Segments, grad: Any, y: Any, dtype: Any = None) -> Any:
    check_dense(grad, "grad")
    check_dense(y, "y")
    return _backward(grad, y, *_as_arguments(call, segments, y), dtype)


def readable(segments: Segments, like: Tensor) -> Segments:
    segments = segments.readable(library.operand, like)
    _, ids, number, groups = segments
    if ids is None or number is not None or groups is not None or not ids.is_cuda:
        return segments
    with torch.cuda.device(ids.device):
        return counted(ids, may_wait=not torch.cuda.is_current_stream_capturing())


def counted(ids: Tensor, may_wait: bool) -> Segments:
    """With so few segments that a GPU takes its tables, whose bits do not depend on the names of
    the segments. So a captured call, which cannot wait for a count, agrees with an eager one."""
    if ids.ndim != 1 or len(ids) == 0:
        return Segments(None, ids)
    if may_wait and (largest := int(ids.max())) < 2 * len(ids):
        return Segments(None, ids, max(largest, 0) + 1)
    return Segments(None, _first_places(ids).masked_fill_(ids < 0, -1), len(ids))


def _first_places(ids: Tensor) -> Tensor:
    """Names each segment by its first place in sorted order, so the entries bound the names."""
    return torch.searchsorted(ids.sort().values, ids.contiguous())


def run_forward(call: Call, segments: Segments, values: Any, dtype: Any) -> Any:
    wanted = None if dtype is None else result_type(dtype)
    return sparse.forward(framework, call, segments.entries(), values, wanted)


def run_backward(call: Call, segments: Segments, grad: Any, y: Any, dtype: Any) -> Any:
    wanted, entries = None if dtype is None else result_type(dtype), segments.entries()
    return sparse.backward(framework, call, entries, y, False, entries, grad, wanted)


def _as_arguments(call: Call, segments: Segments, like: Tensor) -> tuple[Any, ...]:
    offsets, ids, count, groups = segments.readable(traced_operand, like)
    if not torch.compiler.is_dynamo_compiling():  # there, the operator's schema has to do
        sparse.describe(Call(*concrete(tuple(call))), concrete(count), False)  # checks the types
    count = None if count is None else scores.integer(count)
    numbers = scores.number(call.scale, "scale"), scores.number(call.temperature, "temperature")
    return offsets, ids, count, groups, scores.integer(call.dim), bool(call.log), *numbers


def _parsed(like: Tensor, others: tuple[Any, ...]) -> tuple[Call, Segments]:
    return Call(*others[4:8]), readable(Segments(*others[:4]), like)


def _forward_kernel(values: Tensor, *others: Any) -> Any:
    return run_forward(*_parsed(values, others), values, others[-1])


def _backward_kernel(grad: Tensor, y: Tensor, *others: Any) -> Any:
    return run_backward(*_parsed(y, others), grad, y, others[-1])


def _fake(grad: Tensor | None, source: Tensor, *others: Any) -> Tensor:
    """Refuses now what the kernel would. It alone can judge sizes that are symbolic."""
    check_floats(source, "values" if grad is None else "y")
    if grad is not None:
        check_floats(grad, "grad")
    offsets, index, count, _ = Segments(*others[:4]).readable(traced_operand, source)
    for name, tensor in (("grad", grad), ("offsets", offsets), ("index", index)):
        check_device(tensor, name, source)
    shapes = [
        None if each is None else tuple(each.shape) for each in (source, grad, offsets, index)
    ]
    if not all(isinstance(size, int) for shape in shapes for size in shape or ()):
        shapes = [shape and (1,) * len(shape) for shape in shapes]
    sparse.check_shapes(Call(*concrete(others[4:8])), concrete(count), tuple(shapes))
    return torch.empty_like(source, dtype=others[-1])


class _Formulas:
    """The maths in plain PyTorch, for derivatives that no kernel gives."""

    def __init__(self, like: Tensor, others: tuple[Any, ...]) -> None:
        offsets, index, _, _, self.dim, self.log, scale, temperature, dtype = others
        self.slope = scale / temperature if temperature != 0 else 0.0
        self.dtype = dtype or like.dtype
        self.wide = torch.float64 if torch.float64 in (like.dtype, self.dtype) else torch.float32
        if offsets is not None:
            places = torch.arange(like.shape[self.dim], device=like.device)
            self.names = offsets[torch.searchsorted(offsets, places, right=True) - 1].long()
        else:
            self.names = _first_places(index)

    def reduce(self, terms: Tensor, how: str = "sum") -> Tensor:
        """For each entry, the reduction of its segment."""
        last = terms.movedim(self.dim, -1)
        names = self.names.expand_as(last)
        results = torch.zeros_like(last)
        if how == "sum":
            results = results.scatter_add(-1, names, last)
        else:
            results = results.scatter_reduce(-1, names, last, how, include_self=False)
        return results.gather(-1, names).movedim(-1, self.dim)


def _forward_formula(values: Tensor, *others: Any) -> Tensor:
    maths = _Formulas(values, others)
    z = values.to(maths.wide) * maths.slope if maths.slope != 0 else torch.zeros_like(values)
    top = maths.reduce(z.detach(), "amax")
    empty = top == -math.inf
    shifted = (z - top).masked_fill(empty, 0)
    logarithms = (shifted - maths.reduce(shifted.exp()).log()).masked_fill(empty, -math.inf)
    return (logarithms if maths.log else logarithms.exp()).to(maths.dtype)


def _backward_formula(grad: Tensor, y: Tensor, *others: Any) -> Tensor:
    maths = _Formulas(y, others)
    grad, y = grad.to(maths.wide), y.to(maths.wide)
    if maths.log:
        empty = maths.reduce(y.detach(), "amax") == -math.inf
        dz = (grad - y.exp() * maths.reduce(grad)).masked_fill(empty, 0)
    else:
        dz = y * (grad - maths.reduce(grad * y))
    result: Tensor = (dz * maths.slope).to(maths.dtype)
    return result


def _save(ctx: Any, arguments: tuple[Any, ...], y: Any) -> None:
    values, offsets, index, number, groups, *call, _ = arguments
    saving.save(ctx, y, offsets, index, groups)
    ctx.options = number, call, values.dtype


def _gradient(ctx: Any, grad: Tensor | None) -> tuple[Any, ...]:
    (y, offsets, index, groups), (number, call, dtype) = saving.saved(ctx), ctx.options
    return (
        () if grad is None else (_backward(grad, y, offsets, index, number, groups, *call, dtype),)
    )


def _batched(op: Any, arrays: int, info: Any, axes: tuple[Any, ...], *arguments: Any) -> Any:
    """Examples on the same segments are one more axis of heads."""
    others = arguments[arrays:]
    dim, rank = others[4], arguments[0].ndim - (axes[0] is not None)
    if any(axis is not None for axis in axes[arrays:]) or not -rank <= dim < rank:
        return one_by_one(op, info, axes, *arguments)
    whole = map(Batch(info.batch_size, rank).whole, arguments[:arrays], axes)
    return op(*whole, *others[:4], dim % rank + 1, *others[5:]), 0


_forward: Any = define(
    "segment_softmax",
    f"(Tensor values, {_OTHERS}) -> Tensor",
    kernel=_forward_kernel,
    fake=lambda *arguments: _fake(None, *arguments),
    formula=_forward_formula,
    save=_save,
    backward=_gradient,
    vmap=lambda *arguments: _batched(_forward, 1, *arguments),
)
_backward: Any = define(
    "segment_softmax_backward",
    f"(Tensor grad, Tensor y, {_OTHERS}) -> Tensor",
    kernel=_backward_kernel,
    fake=_fake,
    formula=_backward_formula,
    vmap=lambda *arguments: _batched(_backward, 2, *arguments),
)
