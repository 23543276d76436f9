"""The calls of `softlight.distributed`, once their arguments are gathered."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad

from softlight._core import Operation
from softlight._core.loss import check_terms
from softlight._frontends.torch.operands import library
from softlight._frontends.torch.tensors import (
    DTYPES,
    INTEGERS,
    autocast_type,
    check_kind,
    result_type,
)
from softlight._loss import shards
from softlight._loss import torch as losses
from softlight._loss.reductions import numerator_and_denominator, reduce_sums
from softlight._loss.terms import Results, Terms, gather_inputs, resolve_axis
from softlight.distributed._places import Place, own_shard

_Call = TypeVar("_Call", bound=Callable[..., Any])


def eager(function: _Call) -> _Call:
    """Has `torch.compile` break its graph at the call. That imports Dynamo, which is slow."""
    disabled = _disable_dynamo(function)

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        return (disabled if "torch._dynamo" in sys.modules else function)(*arguments, **options)

    return cast(_Call, call)


def locate(x: Any, name: str, dim: int, group: Any, start: Any, total: Any) -> Place:
    _refuse_transforms()
    # Whoever holds a DTensor has imported its module, which is slow to import.
    module = sys.modules.get("torch.distributed.tensor")
    if module is None or not isinstance(x, module.DTensor):
        check_kind(x, name)
        axis = resolve_axis(dim, x.ndim)
        return Place(x, axis, own_shard(x.shape[axis], group, start, total))
    if not (group is None and start is None and total is None):
        raise ValueError(
            f"{name} is a DTensor, which knows its place; leave out group, start, total"
        )
    from softlight.distributed._dtensor import OnMesh

    return OnMesh(x, resolve_axis(dim, x.ndim))


def dense(
    operation: Operation, place: Place, score: tuple[Any, ...], dtype: Any, **options: Any
) -> tuple[Any, Any]:
    """This rank's (y, lse)."""
    x = place.x
    dtype = autocast_type(x) if dtype is None else dtype
    if dtype is not None:
        result_type(dtype)
        x = x.double() if x.dtype in INTEGERS else x
    if x.dtype not in DTYPES:
        raise TypeError(f"x has dtype {x.dtype}; it must hold floats, or integers beside a dtype")
    score = place.local_score(score)
    return shards.dense(operation, x, place.axis, score, place.shard, dtype or x.dtype, **options)


def loss(terms: Terms, place: Place, target: Any, weight: Any, score: tuple[Any, ...]) -> Results:
    target = place.local_target(target, "target" if terms.is_cross_entropy else "index")
    inputs = gather_inputs(library, terms, place.x, target, place.local_weight(weight))
    score = place.local_score(score)
    if terms.inplace_backward:
        place.announce_overwrite()
    if terms.reduction != "none" and place.row_groups:
        check_terms(terms)
        out, entropy, lse = losses.run(
            terms._replace(reduction="none"), *inputs, score, place.shard
        )
        sums = torch.stack(numerator_and_denominator(terms, out, *inputs[1:]))
        apply: Any = _SumOverRanks.apply
        out = reduce_sums(terms, *apply(sums, place.row_groups)).to(out.dtype)
    else:
        out, entropy, lse = losses.run(terms, *inputs, score, place.shard)
    if out is not None:
        out = place.per_row(out) if terms.reduction == "none" else place.everywhere(out)
    entropy, lse = (None if each is None else place.per_row(each) for each in (entropy, lse))
    return out, entropy, lse


def _refuse_transforms() -> None:
    """None of these sees the kernels, so each would quietly compute something else."""
    proxy_mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    if torch._C._are_functorch_transforms_active():
        culprit = "torch.func"
    elif forward_ad._current_level >= 0:
        culprit = "forward-mode differentiation"
    elif proxy_mode is not None or torch._C._get_tracing_state():
        culprit = "tracing"
    else:
        return
    raise NotImplementedError(f"softlight.distributed does not run under {culprit}")


class _SumOverRanks(torch.autograd.Function):
    """In rank order, for the same bits everywhere. All ranks have the same upstream gradient."""

    @staticmethod
    def forward(ctx: Any, sums: torch.Tensor, groups: tuple[Any, ...]) -> torch.Tensor:
        return shards.gather_over(groups, sums).sum(0)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        return grad, None
