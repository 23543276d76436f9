"""The parts of a loss's backward pass that eager calls and operators share."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from softlight._core import Operation, Request
from softlight._core import loss as extension
from softlight._families.softmax import log_softmax
from softlight._frontends.torch.scores import Scores
from softlight._frontends.torch.tensors import framework
from softlight._loss import shards
from softlight._loss.terms import Terms


def result_dtype(logits: Tensor) -> torch.dtype:
    return torch.float64 if logits.dtype is torch.float64 else torch.float32


def refuse_weight_gradient(weight: Tensor | None) -> None:
    if weight is not None and weight.requires_grad and torch.is_grad_enabled():
        raise ValueError("weight requires grad, but a loss gives it none; give weight.detach()")


def write_gradients(
    request: Request,
    terms: Terms,
    inputs: tuple[Any, ...],
    operands: Sequence[Any],
    state: Tensor,
    grads: tuple[Any, ...],
    wanted: Sequence[bool],
    dx: Tensor,
    shard: shards.Shard | None = None,
) -> list[Tensor | None]:
    """Writes `dx`, and returns the gradients of those among the first four operands in `wanted`."""
    others = [torch.empty_like(operands[at]) if wants else None for at, wants in enumerate(wanted)]
    arrays = (*operands, None, *others) if operands else ()
    extension.backward(framework, request, terms, inputs, arrays, shard, state, grads, dx)
    return others


def soft_target_gradient(
    terms: Terms,
    inputs: Sequence[Any],
    scores: Scores,
    grad: Tensor,
    shard: shards.Shard | None = None,
) -> Tensor:
    """`grad` is that of each row's loss. A class of probability 0 gets 0, not an infinity."""
    logits, target, weight = inputs
    axis, dtype = terms.dim % logits.ndim, result_dtype(logits)

    def per_row(array: Tensor | None, number: Any) -> Any:
        """With every axis: the forward call has warned of a shape that is ambiguous."""
        if array is None:
            return number
        return array.unsqueeze(axis) if array.ndim == logits.ndim - 1 else array

    options: dict[str, Any] = {
        "scale": scores.scale,
        "softcap": scores.softcap,
        "bias": list(scores[:2]),
        "temperature": per_row(scores.row_temperature, scores.temperature),
        "sink": per_row(scores.row_sink, scores.sink),
        "mask": scores.mask,
        "lengths": per_row(scores.lengths, None),
        "causal": scores.causal,
        "window": scores.window,
        "diagonal": scores.diagonal,
    }
    invariant = terms.batch_invariant
    if shard is None:
        logs = log_softmax(logits, axis, dtype=dtype, batch_invariant=invariant, **options)
    else:
        arguments = logits, axis, tuple(options.values()), shard, dtype
        logs, _ = shards.dense(Operation.log_softmax, *arguments, batch_invariant=invariant)
        weight = None if weight is None else weight.narrow(0, shard.start, shard.size)
    gradient: Tensor = logs.masked_fill(logs == -math.inf, 0)
    gradient = gradient * (grad.unsqueeze(axis) * (terms.label_smoothing - 1))
    if weight is not None:
        gradient = gradient * along(weight, axis, logits.ndim)
    return gradient.to(target.dtype)


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """One value for each class, in the form that broadcasts to the logits."""
    return values[(..., *(None,) * (rank - 1 - axis))]
