"""The losses for eager calls on PyTorch tensors, as one node of the autograd graph."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from softlight._core import Request
from softlight._core import loss as extension
from softlight._core.torch import fused_loss_pays, numbers_of
from softlight._frontends import binding as _operands
from softlight._frontends.binding import MASK, SEED
from softlight._frontends.torch import grad_buffer as room
from softlight._frontends.torch import saving
from softlight._frontends.torch.operands import library
from softlight._frontends.torch.scores import Scores
from softlight._frontends.torch.tensors import framework, recorder, records
from softlight._loss import kernels
from softlight._loss.arguments import for_operator
from softlight._loss.reductions import over
from softlight._loss.shards import Shard, refuse_second_derivatives
from softlight._loss.terms import Reduction, Results, Terms, gather_inputs, make_request, row_shape
from softlight._tracing import is_traced

_PLAIN_SCORE = 1.0, None, None, 1.0, None, None, None, False, None, None
_ATEN_REDUCTIONS: dict[int, Reduction] = {0: "none", 1: "mean", 2: "sum"}


class _Call(NamedTuple):
    request: Request
    terms: Terms
    shard: Shard | None
    hooked: bool
    # With the special values and the strides of PyTorch's own cross-entropy.
    like_aten: bool
    # The forward pass is the operator, for a dispatch mode to see.
    visible: bool


def run(
    terms: Terms,
    logits: Tensor,
    target: Any,
    weight: Any,
    score: tuple[Any, ...],
    shard: Shard | None = None,
    like_aten: bool = False,
    visible: bool = False,
) -> Results:
    request = make_request(terms, score, "nan" if like_aten else "zero")
    inputs = gather_inputs(library, terms, logits, target, weight)
    operands = _operands.gather(library, request, logits, target is not None)[:SEED]
    if not (visible or records(*inputs, *operands)):
        return extension.forward(framework, request, terms, inputs, operands, shard)[:3]
    kernels.refuse_weight_gradient(inputs[2])
    hooked = saving.saves_through_hooks()
    whole = None if hooked or like_aten else room.sliced_from(logits)
    call = _Call(request, terms, shard, hooked, like_aten, visible)
    results: Results = _record(call, whole, *inputs, *operands)
    return results


def aten_cross_entropy(
    logits: Tensor, target: Tensor, weight: Any, reduction: int, ignore_index: int, smoothing: float
) -> Any:
    """`aten::cross_entropy_loss`, or NotImplemented for what must be left to PyTorch."""
    axis = min(logits.ndim - 1, 1)
    # The CPU's autocast has widened the logits by now, while CUDA's would widen a later step.
    widens = logits.is_cuda and torch.is_autocast_enabled("cuda")
    alike = {logits.dtype}
    if widens and logits.dtype is not torch.float64:
        alike = {torch.float16, torch.bfloat16, torch.float32}
    if target.shape == logits.shape:
        fits = target.dtype in alike and ignore_index < 0
    else:
        fits = target.dtype is torch.int64 and target.shape == row_shape(logits.shape, axis)
    if (
        not fits
        or logits.numel() == 0
        or not _pays(logits, axis)
        or reduction not in _ATEN_REDUCTIONS
        or (weight is not None and weight.dtype not in alike)
        or records(target)
        # PyTorch's does not keep the logits, so a program may change them, and hooks hide that.
        or (records(logits) and saving.saves_through_hooks())
    ):
        return NotImplemented
    terms = Terms(True, axis, ignore_index, smoothing, reduction=_ATEN_REDUCTIONS[reduction])
    try:
        loss = run(terms, logits, target, weight, _PLAIN_SCORE, like_aten=True)[0]
    except (TypeError, ValueError, IndexError):
        return NotImplemented
    return loss if widens else loss.to(logits.dtype)


def _pays(logits: Tensor, axis: int) -> bool:
    classes = logits.shape[axis] if logits.ndim else 1
    return fused_loss_pays(logits.numel() // classes, classes, logits.is_cuda)


class SoftlightLoss(torch.autograd.Function):
    """It keeps the call's arrays, and a few numbers for each row.

    If the logits are a slice of `whole`, their gradient goes to either of the two.
    """

    @staticmethod
    def forward(ctx: Any, call: _Call, whole: Tensor | None, *arrays: Any) -> Results:
        request, terms, shard, _, _, visible = ctx.call = call
        if visible:
            results = _forward_by_operator(call, arrays)
        else:
            results = extension.forward(framework, request, terms, arrays[:3], arrays[3:], shard)
        ctx.whole_shape = None if whole is None else whole.shape
        ctx.set_materialize_grads(False)
        saving.save(ctx, results[3], *arrays)
        return results[:3]

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        call, saved, needed = ctx.call, saving.saved(ctx), ctx.needs_input_grad
        state, inputs, operands, wanted = saved[0], saved[1:4], saved[4:], needed[2:]
        given = [grad for grad in grads if grad is not None]
        if not given:
            return (None,) * len(needed)
        by_whole = room.no_gradient(ctx.whole_shape, inputs[0])
        if call.shard is not None:
            refuse_second_derivatives()
        elif torch.is_grad_enabled() or is_traced(*given):
            dx, *others = _by_operator(call, state, saved[1:], grads, wanted)[: len(wanted)]
            return None, by_whole, _laid_out(call, dx), *others

        logits, by_target = inputs[0], None
        if wanted[1] and grads[0] is not None:
            grad, _ = _unreduced(call.terms, logits, state, grads[0])
            scores = _scores(call, operands)
            by_target = kernels.soft_target_gradient(call.terms, inputs, scores, grad, call.shard)
        into_whole = needed[1] and not room.is_watched(logits)
        if into_whole:
            dx, by_whole = room.within_whole(logits)
        elif call.terms.inplace_backward:
            dx = room.in_place(logits, saved[2:], call.hooked)
        else:
            dx = torch.empty_like(logits)
        summed = wanted[3 : 3 + MASK]
        others = kernels.write_gradients(
            call.request, call.terms, inputs, operands, state, grads, summed, dx, call.shard
        )
        by_logits = None if into_whole else _laid_out(call, dx)
        return (None, by_whole, by_logits, by_target, None, *others, None, None)[: len(needed)]


def _laid_out(call: _Call, dx: Tensor) -> Tensor:
    return dx.contiguous() if call.like_aten else dx


def _scores(call: _Call, operands: Sequence[Any]) -> Scores:
    return Scores._make((*(operands or _operands.NONE[:SEED]), *numbers_of(call.request)[0]))


def _unreduced(terms: Terms, logits: Tensor, state: Tensor, grad: Any) -> tuple[Any, Tensor]:
    """The upstream gradient and the state that the same call would have with no reduction."""
    if terms.reduction == "mean":
        state, denominator = state[:-1], state[-1]
        grad = None if grad is None else over(grad, denominator).to(grad.dtype)
    if terms.reduction != "none" and grad is not None:
        grad = grad.expand(row_shape(logits.shape, terms.dim % logits.ndim))
    return grad, state


def _forward_by_operator(call: _Call, arrays: Sequence[Any]) -> tuple[Any, Any, Any, Any]:
    from softlight._loss import traced

    arguments = for_operator(call.terms, arrays[:3], _scores(call, arrays[3:]))
    results, bits, denominator = traced.by_operator(call.terms, arguments)
    state = bits.view(torch.float64)
    if call.terms.reduction == "mean":
        state = torch.cat([state, denominator[None]])
    return *results, state


def _by_operator(
    call: _Call, state: Tensor, arrays: Sequence[Any], grads: Sequence[Any], wanted: Sequence[bool]
) -> list[Any]:
    """For a backward pass that is itself differentiated or traced."""
    # Most programs never need the operators, which take a while to define.
    from softlight._loss import operators

    grad, state = _unreduced(call.terms, arrays[0], state, grads[0])
    arguments = for_operator(call.terms, arrays[:3], _scores(call, arrays[3:]))
    return operators.gradients(arguments, state.view(torch.int64), (grad, *grads[1:]), wanted)


_record = recorder(SoftlightLoss)
