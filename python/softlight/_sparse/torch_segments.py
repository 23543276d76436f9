"""Segments of PyTorch tensors, where nothing traces the call."""

from typing import Any

import torch

from softlight._core import sparse
from softlight._frontends.patterns import Call, Segments
from softlight._frontends.torch.operands import library
from softlight._frontends.torch.saving import saves_through_hooks
from softlight._frontends.torch.tensors import autocast_type, check_kind, framework, recorder
from softlight._sparse import operators
from softlight._tracing import is_traced


class SoftlightSegments(torch.autograd.Function):
    """The operator's gradient at a quarter of its host time."""

    @staticmethod
    def forward(ctx: Any, values: Any, call: Call, segments: Segments, dtype: Any) -> Any:
        y = operators.run_forward(call, segments, values, dtype)
        ctx.save_for_backward(y, segments.offsets, segments.ids, segments.groups)
        ctx.call = call, segments.number, values.dtype
        return y

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        (y, offsets, ids, groups), (call, number, dtype) = ctx.saved_tensors, ctx.call
        followed = torch.is_grad_enabled() or is_traced(grad)
        run = operators.backward if followed else operators.run_backward
        return run(call, Segments(offsets, ids, number, groups), grad, y, dtype), None, None, None


_record = recorder(SoftlightSegments)


def forward(call: Call, segments: Segments, values: Any, dtype: Any = None) -> Any:
    check_kind(values, "values")
    recorded = values.requires_grad and torch.is_grad_enabled()
    if recorded and saves_through_hooks():
        # Its node notices changes in place, and a checkpoint's other run may have to take it.
        return operators.forward(call, segments, values, dtype)
    segments, dtype = operators.readable(segments, values), dtype or autocast_type(values)
    if recorded:
        return _record(values, call, segments, dtype)
    return operators.run_forward(call, segments, values, dtype)


def backward(call: Call, segments: Segments, grad: Any, y: Any) -> Any:
    check_kind(grad, "grad")
    check_kind(y, "y")
    if (grad.requires_grad or y.requires_grad) and torch.is_grad_enabled():
        return operators.backward(call, segments, grad, y)
    return operators.run_backward(call, operators.readable(segments, y), grad, y, None)


@torch.inference_mode(False)  # autograd could not save what an evaluation step had prepared
def prepare(segments: Segments) -> Segments:
    if is_traced(segments.ids):
        raise NotImplementedError("an index cannot be prepared under a tracer; do it beforehand")
    own = segments._replace(ids=library.operand(segments.ids, "index", segments.ids).clone())

    def allocate(size: int) -> Any:
        return own.ids.new_empty(size, dtype=torch.uint8)

    return own._replace(groups=sparse.group(framework, own.entries(), own.ids, 0, allocate))
