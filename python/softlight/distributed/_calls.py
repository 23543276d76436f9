"""Builds each call of `softlight.distributed` from its unsharded counterpart."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch

from softlight._families import loss
from softlight._frontends import projection
from softlight._frontends.call import Call, describe, returned
from softlight._frontends.projection import Projection
from softlight._frontends.signature import Signature
from softlight._frontends.torch import autograd, calls, private, projected
from softlight._frontends.torch.rules.reductions import reduced
from softlight._frontends.torch.rules.rules import Run
from softlight._frontends.torch.tensors import check_dense, check_memory
from softlight.distributed._places import Place, own_shard
from softlight.distributed._shards import gather_over

_Function = TypeVar("_Function", bound=Callable[..., Any])


def sharded(whole: Any, options: Any) -> Callable[[_Function], _Function]:
    """Implements a function that is only a signature as the sharded form of the call `whole`.

    The function also accepts the keys of the TypedDict `options`. `torch.compile` breaks its graph
    at the call.
    """
    signature: Signature = whole.signature

    def decorate(function: _Function) -> _Function:
        known = {*inspect.signature(function).parameters, *options.__annotations__} - {"options"}

        def call(*arguments: Any, **keywords: Any) -> Any:
            function(*arguments, **keywords)  # lets Python raise for bad arguments
            given = dict(zip(signature.positional, arguments, strict=False), **keywords)
            where = [given.pop(name, None) for name in ("group", "start", "total")]
            if unknown := given.keys() - known:
                raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
            _refuse_transforms()
            sides = _take_projection(signature, given)
            return _call(signature, _locate(signature, given, *where), given, sides)

        return cast(_Function, functools.wraps(function)(private.hidden_from_dynamo(call)))

    return decorate


def _is_dtensor(x: Any) -> bool:
    # The module is slow to import, and is already loaded if any DTensor exists.
    return isinstance(x, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def _take_projection(signature: Signature, given: dict[str, Any]) -> dict[str, Projection[Any]]:
    """Returns this rank's part of any Projection, and leaves a stand-in for it in `given`."""
    sides = projection.projections(signature, given)
    for name, logits in sides.items():
        if any(map(_is_dtensor, logits.parts().values())):
            from softlight.distributed._dtensor import local_projection

            given[name], sides[name] = local_projection(logits)
        else:
            given[name] = projected.stand_in(logits)
        if given.get("dim") is None and given.get("axis", ...) in (..., None):
            given["dim"] = -1
            given.pop("axis", None)
    return sides


def _locate(
    signature: Signature, given: dict[str, Any], group: Any, start: Any, total: Any
) -> Place:
    name = signature.lead
    x = given.pop(name)
    if not _is_dtensor(x):
        check_dense(x, name)
        check_memory(x, name)
        axis = _row_axis(signature, x, given)
        return Place(x, axis, own_shard(x.shape[axis], group, start, total))
    if not (group is None and start is None and total is None):
        raise ValueError(
            f"{name} is a DTensor, which knows its place; leave out group, start, total"
        )
    from softlight.distributed._dtensor import OnMesh

    return OnMesh(x, _row_axis(signature, x, given))


def _row_axis(signature: Signature, x: Any, given: dict[str, Any]) -> int:
    """Pops `dim` and `axis` from `given`, and resolves them to one axis as a loss does."""
    like: Any = loss.cross_entropy if "target" in signature.arrays else loss.log_probs
    named = {name: given.pop(name) for name in ("dim", "axis") if name in given}
    call = Call(like.signature.family, like.signature.binder.options(named), {})
    names = ["logits", "target"] if like is loss.cross_entropy else ["logits"]
    return describe(call, dict.fromkeys(names, (x.shape, "f32", ""))).row_axes[0]


def _call(
    signature: Signature, place: Place, given: dict[str, Any], sides: dict[str, Projection[Any]]
) -> Any:
    local = {signature.lead: place.x, "dim": place.axis, **place.local(given)}
    call = calls.bound_call(signature, local, signature.binder.options(local))
    call = call._replace(shard=place.shard)
    if call.options.get("inplace_backward"):
        place.announce_overwrite()

    def by_rows(whole: Call, run: Run) -> Sequence[Any]:
        if not whole.reduces():
            return run(whole)
        losses, *others = run(whole.with_options(reduction="none"))
        apply: Any = _SumOverRanks.apply
        return [reduced(whole, losses, lambda sums: apply(sums, place.row_groups)), *others]

    if sides:
        results = projected.run(call, sides, by_rows)
    else:
        results = by_rows(call, autograd.run) if place.row_groups else autograd.run(call)
    first = place.everywhere if call.reduces() else place.per_row
    if call.option("operation") in ("softmax", "log_softmax"):
        first = place.elements
    return returned([first(results[0]), *map(place.per_row, results[1:])])


def _refuse_transforms() -> None:
    """These transforms cannot see the kernels, so they would silently give wrong results."""
    if private.in_transform():
        culprit = "torch.func"
    elif private.in_forward_mode():
        culprit = "forward-mode differentiation"
    elif private.builds_graph():
        culprit = "tracing"
    else:
        return
    raise NotImplementedError(f"softlight.distributed does not run under {culprit}")


class _SumOverRanks(torch.autograd.Function):
    """Sums in rank order, so that every rank gets the same bits.

    The backward pass needs no collective, since all ranks have the same upstream gradient.
    """

    @staticmethod
    def forward(ctx: Any, sums: torch.Tensor, groups: tuple[Any, ...]) -> torch.Tensor:
        return gather_over(groups, sums).sum(0)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        return grad, None
