"""The dense calls as operators, with their rules for autograd and vmap.

A result that a call lacks is an empty tensor.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from softlight._frontends import binding as _operands
from softlight._frontends import torch as _torch
from softlight._frontends.torch import formulas, kernels, saving
from softlight._frontends.torch.batching import Batch, one_by_one
from softlight._frontends.torch.library import define
from softlight._frontends.torch.scores import SCHEMA, SETTINGS_SCHEMA, Scores, Settings, row_axes
from softlight._frontends.torch.tensors import check_dense, check_floats

_SCORES, _SETTINGS = len(Scores._fields), len(Settings._fields)


def gradients(
    grad: Tensor | None,
    saved: Tensor,
    grad_lse: Tensor | None,
    scores: Scores,
    settings: Settings,
    from_y: bool,
    wanted: Sequence[tuple[Sequence[int], torch.dtype] | None],
    sink_probability: Tensor | None = None,
    grad_undropped: Tensor | None = None,
) -> list[Any]:
    """dx, then the gradients of the first four scores; `wanted` has the shape and type of each."""
    if grad_undropped is not None:
        common = from_y, wanted, sink_probability
        whole = settings._replace(seed=None, philox=None, dropout=0.0)
        first = gradients(grad_undropped, saved, grad_lse, scores, whole, *common)
        if grad is None:
            return first
        second = gradients(grad, saved, None, scores, settings, *common)
        return [None if a is None else a + b for a, b in zip(first, second, strict=True)]
    if grad is None:
        grad = saved.new_zeros(()).expand_as(saved)
    arrays = list(scores)
    for at, kind in enumerate(wanted):
        if kind is not None and arrays[at] is None:  # a bias that was not kept, since y holds it
            arrays[at] = saved.new_zeros((), dtype=kind[1]).expand(kind[0])
    flags = [kind is not None for kind in wanted]
    arguments = grad, saved, grad_lse, *arrays, *settings, from_y, flags
    if sink_probability is None:
        dx, *others = softmax_backward(*arguments)
    else:
        dx, *others = softmax_extended_backward(*arguments, sink_probability)
    return [dx, *(other if flag else None for other, flag in zip(others, flags, strict=True))]


def y_is_enough(scores: Scores, settings: Settings, is_undropped: bool) -> bool:
    """For the gradient of x. It says what `Request.needs_x` does."""
    has_sink = scores.sink is not None or scores.row_sink is not None
    return not (
        settings.operation == "logsumexp"
        or (settings.operation == "log_softmax" and has_sink)
        or scores.softcap is not None
        or (settings.dropout != 0 and not is_undropped)
    )


def check_saved(y: Any, x: Any, dropout: float, is_undropped: bool) -> Any:
    """Returns the one of y and x that a backward call was given."""
    if (y is None) == (x is None):
        given = "neither y nor x" if y is None else "y and x"
        raise ValueError(f"got {given}; give either the forward call's output or its input")
    if x is None and dropout != 0 and not is_undropped:
        raise ValueError(
            "y was given with dropout, which has erased part of it; give x or undropped"
        )
    saved, name = (y, "undropped" if is_undropped else "y") if x is None else (x, "x")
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


def _extended_formula(
    x: Tensor, scores: Scores, settings: Settings, *flags: bool
) -> tuple[Tensor | None, ...]:
    return_lse, return_undropped, _ = flags
    undropped = formulas.forward(x, scores, settings, None)[0] if return_undropped else None
    return *_forward_formula(x, scores, settings, False, return_lse), undropped, None


def _backward_formula(*arguments: Any) -> list[Tensor | None]:
    grad, saved, grad_lse, scores, settings, from_y, wanted, *more = _grouped(arguments, 3)
    kept = _kept(saved, settings)
    dx, *others = formulas.backward(grad, saved, grad_lse, scores, settings, from_y, kept, *more)
    return [dx, *(other if wants else None for other, wants in zip(others, wanted, strict=True))]


def _save(ctx: Any, arguments: Sequence[Any], results: Sequence[Tensor]) -> None:
    """It keeps what an eager call does: y where that is enough, and else x."""
    x, scores, settings, *flags = _grouped(arguments, 1)
    given = flags if len(results) == 4 else (flags[1], False, False)
    _, has_undropped, has_sink_probability = given
    differentiable = True, *given[:2], False
    ctx.mark_non_differentiable(
        *(each for at, each in enumerate(results) if not differentiable[at])
    )
    wanted = *_, of_temperature, of_sink = ctx.needs_input_grad[1:5]
    from_y = (
        y_is_enough(scores, settings, has_undropped)
        and not of_temperature
        and (has_sink_probability or not of_sink)
    )
    arrays = (None, None, *scores[2:6]) if from_y else scores[:6]
    saved = results[2 if has_undropped else 0] if from_y else x
    seed = None if from_y and not has_undropped else settings.seed
    saving.save(ctx, saved, results[3] if from_y and of_sink else None, *arrays, seed)
    ctx.numbers, ctx.from_y = scores[6:], from_y
    ctx.settings = settings._replace(seed=None, dtype=x.dtype)
    ctx.wanted = [
        (array.shape, array.dtype) if wants else None
        for array, wants in zip(scores[:4], wanted, strict=True)
    ]


def _backward(
    ctx: Any, grad: Any, grad_lse: Any, grad_undropped: Any = None, _of_constant: Any = None
) -> list[Any]:
    saved, sink_probability, *arrays, seed = saving.saved(ctx)
    scores, settings = Scores._make((*arrays, *ctx.numbers)), ctx.settings._replace(seed=seed)
    more = ctx.from_y, ctx.wanted, sink_probability, grad_undropped
    return gradients(grad, saved, grad_lse, scores, settings, *more)


def _batched(name: str, start: int, info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
    """The rule for vmap of a forward operator, whose scores start at 1, and of a backward one."""
    op = getattr(torch.ops.softlight, name).default
    grouped, grouped_axes = _grouped(arguments, start), _grouped(axes, start)
    leading, (scores, settings, *trailing) = list(grouped[:start]), grouped[start:]
    score_axes, setting_axes, *trailing_axes = grouped_axes[start:]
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
    if name == "softmax_extended_backward":
        trailing[-1] = batch.whole(trailing[-1], trailing_axes[-1])
    results = op(*leading, *batch.scores(scores, score_axes), *settings, *trailing)
    if start == 1:
        return results, (0, *(0 if flag else None for flag in trailing[1 - len(results) :]))
    wanted = trailing[1]
    others = [
        result.reshape(batch.whole(array, axis).shape) if wants else result
        for result, array, axis, wants in zip(results[1:], scores, score_axes, wanted, strict=False)
    ]
    return (results[0], *others), (0, *(0 if wants else None for wants in wanted))


def _draw_mask(like: Tensor, p: float, seed: Tensor | None, philox: Any, packed: bool) -> Any:
    return _torch.dropout_mask(like, p, philox if seed is None else seed, packed)


def _fake_mask(like: Tensor, _p: float, _seed: Any, _philox: Any, packed: bool) -> Tensor:
    shape = _operands.packed_size(like.shape) if packed else like.shape
    return like.new_empty(shape, dtype=torch.uint8 if packed else torch.bool)


def _define_forward(name: str, schema: str, kernel: Any, fake: Any, formula: Any) -> Any:
    return define(
        name,
        f"(Tensor x, {SCHEMA}, {SETTINGS_SCHEMA}, {schema}",
        kernel=_taking_groups(kernel, 1),
        fake=_taking_groups(fake, 1),
        formula=_taking_groups(formula, 1),
        save=_save,
        backward=_backward,
        vmap=functools.partial(_batched, name, 1),
    )


def _define_backward(name: str, more: str = "") -> Any:
    return define(
        name,
        f"(Tensor grad, Tensor saved, Tensor? grad_lse, {SCHEMA}, {SETTINGS_SCHEMA}, bool from_y, "
        f"bool[] wanted{more}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
        kernel=_taking_groups(kernels.backward, 3),
        fake=_taking_groups(kernels.fake_backward, 3),
        formula=_backward_formula,
        vmap=functools.partial(_batched, name, 3),
    )


softmax = _define_forward(
    "softmax",
    "bool keepdim, bool return_lse) -> (Tensor, Tensor)",
    kernels.forward,
    kernels.fake_forward,
    _forward_formula,
)
softmax_backward = _define_backward("softmax_backward")
# Exported programs fix the schemas above, so further results have operators of their own.
softmax_extended = _define_forward(
    "softmax_extended",
    "bool return_lse, bool return_undropped, bool return_sink_probability) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    kernels.extended_forward,
    kernels.fake_extended_forward,
    _extended_formula,
)
softmax_extended_backward = _define_backward(
    "softmax_extended_backward", ", Tensor sink_probability"
)
dropout_mask = define(
    "dropout_mask",
    "(Tensor like, Scalar p, Tensor? seed, SymInt[]? philox, bool packed) -> Tensor",
    kernel=_draw_mask,
    fake=_fake_mask,
    formula=None,
)
