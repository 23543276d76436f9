"""The dense calls as operators, with their rules for autograd and vmap.

A result that a call lacks is an empty tensor.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from softlight import _operands, _torch
from softlight._torch import formulas, kernels
from softlight._torch.batching import Batch, one_by_one
from softlight._torch.library import define
from softlight._torch.scores import SCHEMA, SETTINGS_SCHEMA, Scores, Settings, row_axes
from softlight._torch.tensors import check_dense, check_floats

_SCORES, _SETTINGS = len(Scores._fields), len(Settings._fields)


def gradients(
    grad: Tensor,
    saved: Tensor,
    grad_lse: Tensor | None,
    scores: Scores,
    settings: Settings,
    from_y: bool,
    wanted: Sequence[tuple[Sequence[int], torch.dtype] | None],
) -> list[Any]:
    """dx, then the gradients of the first four scores; `wanted` has the shape and type of each."""
    arrays = list(scores)
    for at, kind in enumerate(wanted):
        if kind is not None and arrays[at] is None:  # a bias that was not kept, since y holds it
            arrays[at] = saved.new_zeros((), dtype=kind[1]).expand(kind[0])
    flags = [kind is not None for kind in wanted]
    dx, *others = softmax_backward(grad, saved, grad_lse, *arrays, *settings, from_y, flags)
    return [dx, *(other if flag else None for other, flag in zip(others, flags, strict=True))]


def check_saved(y: Any, x: Any, dropout: float) -> Any:
    """Returns the one of y and x that a backward call was given."""
    if (y is None) == (x is None):
        given = "neither y nor x" if y is None else "y and x"
        raise ValueError(f"got {given}; give either the forward call's output or its input")
    if x is None and dropout != 0:
        raise ValueError("y was given with dropout, which has erased part of it; give x")
    saved, name = (y, "y") if x is None else (x, "x")
    check_dense(saved, name)
    check_floats(saved, name)
    return saved


def _grouped(arguments: Sequence[Any], start: int) -> tuple[Any, ...]:
    """With the scores, which begin at `start`, and the settings as one item each."""
    middle, end = start + _SCORES, start + _SCORES + _SETTINGS
    scores, settings = Scores._make(arguments[start:middle]), Settings._make(arguments[middle:end])
    return *arguments[:start], scores, settings, *arguments[end:]


def _taking_groups(function: Callable[..., Any], start: int) -> Callable[..., Any]:
    return lambda *arguments: function(*_grouped(arguments, start))


def _kept(x: Tensor, settings: Settings) -> Any:
    seed = settings.seed
    if settings.dropout == 0:
        return None
    if seed is None or seed.dtype is torch.int64:
        return dropout_mask(x.detach(), settings.dropout, seed, settings.philox, False)
    if seed.dtype is torch.bool:
        return seed
    element = torch.arange(x.numel(), device=x.device).reshape(x.shape)
    return (seed.reshape(-1)[element // 8] >> (element % 8)) % 2 == 1


def _forward_formula(
    x: Tensor, scores: Scores, settings: Settings, keepdim: bool, return_lse: bool
) -> tuple[Tensor, Tensor | None]:
    y, lse = formulas.forward(x, scores, settings, _kept(x, settings))
    lse = lse if keepdim else lse.squeeze(row_axes(settings.dim, x.ndim))
    return (lse, None) if settings.operation == "logsumexp" else (y, lse if return_lse else None)


def _backward_formula(*arguments: Any) -> list[Tensor | None]:
    grad, saved, grad_lse, scores, settings, from_y, wanted = _grouped(arguments, 3)
    kept = _kept(saved, settings)
    dx, *others = formulas.backward(grad, saved, grad_lse, scores, settings, from_y, kept)
    return [dx, *(other if wants else None for other, wants in zip(others, wanted, strict=True))]


def _save(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    """It keeps what an eager call does: y where that is enough, and else x."""
    x, scores, settings, _, return_lse = _grouped(arguments, 1)
    if not return_lse:
        ctx.mark_non_differentiable(results[1])
    wanted = ctx.needs_input_grad[1:5]
    has_sink = scores.sink is not None or scores.row_sink is not None
    from_y = not (
        settings.operation == "logsumexp"
        or (settings.operation == "log_softmax" and has_sink)
        or scores.softcap is not None
        or settings.dropout != 0
        or any(wanted[2:])
    )
    arrays = (None, None, *scores[2:6]) if from_y else scores[:6]
    ctx.save_for_backward(results[0] if from_y else x, *arrays, settings.seed)
    ctx.numbers, ctx.from_y = scores[6:], from_y
    ctx.settings = settings._replace(seed=None, dtype=x.dtype)
    ctx.wanted = [
        (array.shape, array.dtype) if wants else None
        for array, wants in zip(scores[:4], wanted, strict=True)
    ]


def _backward(ctx: Any, grad: Tensor | None, grad_lse: Tensor | None) -> list[Any]:
    saved, *arrays, seed = ctx.saved_tensors
    if grad is None:
        grad = saved.new_zeros(()).expand_as(saved)
    scores, settings = Scores._make((*arrays, *ctx.numbers)), ctx.settings._replace(seed=seed)
    return gradients(grad, saved, grad_lse, scores, settings, ctx.from_y, ctx.wanted)


def _batched(start: int, info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
    """The rule for vmap of the forward operator, whose scores start at 1, and of the backward."""
    op = softmax if start == 1 else softmax_backward
    *leading, scores, settings, first_flag, second_flag = _grouped(arguments, start)
    *_, score_axes, setting_axes, _, _ = _grouped(axes, start)
    source = 0 if start == 1 else 1
    rank = leading[source].ndim - (axes[source] is not None)
    has_mask = settings.seed is not None and settings.seed.dtype is torch.bool
    # Dropout counts the elements of one example. The others are calls that one example would fail.
    if (
        (settings.dropout != 0 and not has_mask)
        or rank < (2 if scores.causal or scores.window is not None else 1)
        or not all(-rank <= axis < rank for axis in settings.dim or ())
    ):
        return one_by_one(op, info, axes, *arguments)
    batch = Batch(info.batch_size, rank)
    settings = settings._replace(
        seed=batch.broadcast(settings.seed, setting_axes.seed) if has_mask else None,
        dim=[axis + 1 for axis in row_axes(settings.dim, rank)],
    )
    leading = list(map(batch.whole, leading, axes))
    results = op(*leading, *batch.scores(scores, score_axes), *settings, first_flag, second_flag)
    if start == 1:
        return results, (0, 0 if second_flag else None)
    others = [
        result.reshape(batch.whole(array, axis).shape) if wants else result
        for result, array, axis, wants in zip(
            results[1:], scores, score_axes, second_flag, strict=False
        )
    ]
    return (results[0], *others), (0, *(0 if wants else None for wants in second_flag))


def _draw_mask(like: Tensor, p: float, seed: Tensor | None, philox: Any, packed: bool) -> Any:
    return _torch.dropout_mask(like, p, philox if seed is None else seed, packed)


def _fake_mask(like: Tensor, _p: float, _seed: Any, _philox: Any, packed: bool) -> Tensor:
    shape = _operands.packed_size(like.shape) if packed else like.shape
    return like.new_empty(shape, dtype=torch.uint8 if packed else torch.bool)


softmax = define(
    "softmax",
    f"(Tensor x, {SCHEMA}, {SETTINGS_SCHEMA}, bool keepdim, bool return_lse) -> (Tensor, Tensor)",
    kernel=_taking_groups(kernels.forward, 1),
    fake=_taking_groups(kernels.fake_forward, 1),
    formula=_taking_groups(_forward_formula, 1),
    save=_save,
    backward=_backward,
    vmap=functools.partial(_batched, 1),
)
softmax_backward = define(
    "softmax_backward",
    f"(Tensor grad, Tensor saved, Tensor? grad_lse, {SCHEMA}, {SETTINGS_SCHEMA}, bool from_y, "
    "bool[] wanted) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    kernel=_taking_groups(kernels.backward, 3),
    fake=_taking_groups(kernels.fake_backward, 3),
    formula=_backward_formula,
    vmap=functools.partial(_batched, 3),
)
dropout_mask = define(
    "dropout_mask",
    "(Tensor like, Scalar p, Tensor? seed, SymInt[]? philox, bool packed) -> Tensor",
    kernel=_draw_mask,
    fake=_fake_mask,
    formula=None,
)
