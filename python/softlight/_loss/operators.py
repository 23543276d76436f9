"""The losses as operators, with their rules for autograd and vmap. They take no reduction.

A result that a call lacks is an empty tensor. The state travels as int64, since it is only bits to
PyTorch, whose checks would take its markers for stray NaNs.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from softlight._core import loss as extension
from softlight._frontends.binding import MASK, SEED
from softlight._frontends.torch import kernels as dense
from softlight._frontends.torch import saving
from softlight._frontends.torch.batching import Batch, one_by_one
from softlight._frontends.torch.library import define
from softlight._frontends.torch.tensors import check_device, framework
from softlight._loss import formulas, kernels
from softlight._loss.arguments import SCHEMA, Arguments, grouped
from softlight._loss.terms import make_request, pick_count, require_target, row_shape

_TENSORS = 3 + SEED


def gradients(
    call: Arguments, state: Tensor, grads: Sequence[Any], wanted: Sequence[bool]
) -> list[Any]:
    """One for each of the call's nine tensors. `wanted` says which are needed; it may be short."""
    summed = [*wanted[3 : 3 + MASK], *[False] * MASK][:MASK]
    dx, *others = loss_backward(*grads, state, summed, *call.flat())
    by_target = None
    if wanted[1] and grads[0] is not None:
        by_target = kernels.soft_target_gradient(call.terms, call[:3], call.scores, grads[0])
    return [dx, by_target, None, *_only(others, summed), None, None]


def _only(values: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    return [value if flag else None for value, flag in zip(values, flags, strict=True)]


def _filled(values: Sequence[Any], like: Tensor) -> tuple[Tensor, ...]:
    return tuple(like.new_empty(0) if value is None else value for value in values)


def _has_results(call: Arguments) -> tuple[bool, bool, bool]:
    return call.target is not None, call.terms.entropy, call.terms.return_lse


def _forward(*flat: Any) -> tuple[Tensor, ...]:
    call = grouped(flat)
    request = make_request(call.terms, call.scores.numbers())
    results = extension.forward(framework, request, call.terms, call[:3], call.scores[:SEED], None)
    return *_filled(results[:3], call.logits), results[3].view(torch.int64)


def _check(call: Arguments) -> None:
    """Refuses now what the kernel would. It alone can judge sizes that are symbolic."""
    logits, terms = call.logits, call.terms
    same_temperatures = "logsumexp" if terms.is_cross_entropy else "softmax"
    dense.fake_forward(logits, call.scores, call.dense(same_temperatures), False, False)
    check_device(call.target, require_target(terms, call.target), logits)
    check_device(call.weight, "weight", logits)
    shapes = [None if tensor is None else tuple(tensor.shape) for tensor in call[:3]]
    if not all(isinstance(size, int) for shape in shapes for size in shape or ()):
        shapes = [shape and (1,) * len(shape) for shape in shapes]
    extension.check_shapes(terms, call.is_soft, tuple(shapes))


def _fake_forward(*flat: Any) -> tuple[Tensor, ...]:
    logits, target, _, scores, terms = call = grouped(flat)
    _check(call)
    rows = row_shape(logits.shape, terms.dim)
    shapes = (rows if terms.is_cross_entropy or target is None else target.shape), rows, rows
    results = [logits.new_empty(shape, dtype=kernels.result_dtype(logits)) for shape in shapes]
    size = extension.row_state_size(terms, call.is_soft, scores.row_temperature is not None)
    size += pick_count(terms, logits, target, call.is_soft)
    state = logits.new_empty(math.prod(rows) * size, dtype=torch.int64)
    return _filled([*_only(results, _has_results(call)), state], logits)


def _save(ctx: Any, flat: Sequence[Any], results: Sequence[Tensor]) -> None:
    absent = [not has for has in _has_results(grouped(flat))]
    unused = _only(results[:3], absent)
    ctx.mark_non_differentiable(*(result for result in unused if result is not None))
    saving.save(ctx, results[3], *flat[:_TENSORS])
    ctx.numbers = flat[_TENSORS:]


def _pull_back(ctx: Any, *grads: Any) -> list[Any]:
    state, *tensors = saving.saved(ctx)
    call = grouped((*tensors, *ctx.numbers))
    return gradients(call, state, _only(grads[:3], _has_results(call)), ctx.needs_input_grad)


def _backward(*given: Any) -> tuple[Tensor, ...]:
    grads, state, wanted, call = given[:3], given[3], given[4], grouped(given[5:])
    request = make_request(call.terms, call.scores.numbers())
    dx, state = torch.empty_like(call.logits), state.contiguous().view(torch.float64)
    others = kernels.write_gradients(
        request, call.terms, call[:3], call.scores[:SEED], state, grads, wanted, dx
    )
    return _filled([dx, *others], dx)


def _fake_backward(*given: Any) -> tuple[Tensor, ...]:
    wanted, call = given[4], grouped(given[5:])
    arrays = call.logits, *_only(call.scores[:MASK], wanted)
    return _filled([None if each is None else torch.empty_like(each) for each in arrays], arrays[0])


def _backward_formula(*given: Any) -> list[Any]:
    dx, *others = formulas.backward(grouped(given[5:]), *given[:3])
    return [dx, *_only(others, given[4])]


def _batched(size: int, axes: Sequence[Any], flat: Sequence[Any]) -> tuple[Batch, Arguments] | None:
    """None if each example needs a call: for its own weights, or to fail as it would alone."""
    call = grouped(flat)
    batch = Batch(size, call.logits.ndim - (axes[0] is not None))
    has_band = call.scores.causal or call.scores.window is not None
    if axes[2] is not None or (has_band and batch.rank < 2):
        return None
    logits, target = map(batch.whole, call[:2], axes)
    terms = call.terms._replace(dim=call.terms.dim + 1)
    return batch, Arguments(logits, target, call.weight, batch.scores(call.scores, axes[3:]), terms)


def _vmap_forward(info: Any, axes: Sequence[Any], *flat: Any) -> Any:
    if (found := _batched(info.batch_size, axes, flat)) is None:
        return one_by_one(loss, info, axes, *flat)
    batch, call = found
    *results, state = loss(*call.flat())
    # The state holds its rows in order, so each example's is one piece of it.
    states = state.reshape(batch.size, state.numel() // max(batch.size, 1))
    return (*results, states), (*(0 if has else None for has in _has_results(call)), 0)


def _vmap_backward(info: Any, axes: Sequence[Any], *given: Any) -> Any:
    if (found := _batched(info.batch_size, axes[5:], given[5:])) is None:
        return one_by_one(loss_backward, info, axes, *given)
    (batch, call), wanted = found, given[4]
    *grads, states = map(batch.whole, given[:4], axes)
    dx, *others = loss_backward(*grads, states.flatten(), wanted, *call.flat())
    for at in range(MASK):
        if wanted[at]:
            others[at] = others[at].reshape(batch.whole(given[8 + at], axes[8 + at]).shape)
    return (dx, *others), (0, *(0 if wants else None for wants in wanted))


loss = define(
    "loss",
    f"({SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor)",
    kernel=_forward,
    fake=_fake_forward,
    formula=lambda *flat: (*formulas.forward(grouped(flat)), None),
    save=_save,
    backward=_pull_back,
    vmap=_vmap_forward,
)
loss_backward = define(
    "loss_backward",
    "(Tensor? grad, Tensor? grad_entropy, Tensor? grad_lse, Tensor state, bool[] wanted, "
    f"{SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    kernel=_backward,
    fake=_fake_backward,
    formula=_backward_formula,
    vmap=_vmap_backward,
)
