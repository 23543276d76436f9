"""Rows that are spread over processes: their one collective, and the dense calls on a shard."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from softlight._core import Operation, Request
from softlight._core import loss as extension
from softlight._frontends import binding as _operands
from softlight._frontends.binding import MASK, SEED, SINK, TEMPERATURE
from softlight._frontends.torch import saving
from softlight._frontends.torch.operands import library
from softlight._frontends.torch.scores import arithmetic_type
from softlight._frontends.torch.tensors import framework
from softlight._loss.terms import row_shape


def gather_over(groups: Sequence[Any], message: torch.Tensor) -> torch.Tensor:
    """The flat `message` of every rank as a row, in rank order; `groups` nest, outermost first."""
    size = message.numel()
    for group in reversed(groups):
        gathered = message.new_empty(dist.get_world_size(group) * message.numel())
        dist.all_gather_into_tensor(gathered, message, group)
        message = gathered
    return message.view(-1, size)


class Shard(NamedTuple):
    """This rank holds `size` positions from `start` on, of rows of `total`."""

    start: int
    total: int
    size: int
    groups: tuple[Any, ...]

    def gather(self, partial: torch.Tensor) -> torch.Tensor:
        """The partial results of all ranks.

        One more number travels with each. These add up to a known value only if the shards tile the
        row, which no rank could tell alone.
        """
        own = self._mark(self.start + self.size) - self._mark(self.start)
        gathered = gather_over(self.groups, torch.constant_pad_nd(partial, (0, 1), own))
        tiled = gathered[:, -1].sum() == self._mark(self.total) - self._mark(0)
        if partial.is_cpu and not tiled:
            raise ValueError(
                f"this rank's shard has {self.size} of {self.total} positions, from {self.start}; "
                "the shards must cover the row exactly once, so uneven ones need start and total"
            )
        return torch.where(tiled, gathered[:, :-1], torch.nan).contiguous()

    def _mark(self, position: int) -> int:
        """A hash of 32 bits, so that sums of them are exact in f64."""
        return pow(7, position + 3 * self.total, 2**32 - 5)


class _Call(NamedTuple):
    request: Request
    axis: int
    shard: Shard
    dtype: torch.dtype
    reduces: bool
    return_lse: bool


def dense(
    operation: Operation,
    x: torch.Tensor,
    axis: int,
    score: tuple[Any, ...],
    shard: Shard,
    dtype: torch.dtype,
    *,
    empty: str = "zero",
    batch_invariant: bool = False,
    return_lse: bool = False,
) -> tuple[Any, Any]:
    """(y, lse), with None for what the call does not give. `axis` counts from the front."""
    options = batch_invariant, False, empty, 0.0, None, return_lse
    request = Request(operation, axis, ..., score, *options)
    operands = (_operands.gather(library, request, x) or _operands.NONE)[:SEED]
    call = _Call(request, axis, shard, dtype, operation is Operation.logsumexp, return_lse)
    apply: Any = _OnShard.apply
    y, lse = apply(call, x, *operands)
    return y, lse


def refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():
        raise NotImplementedError(
            "softlight.distributed has no second derivatives; leave out create_graph"
        )


class _OnShard(torch.autograd.Function):
    """It keeps y where that is enough, and else x."""

    @staticmethod
    def forward(ctx: Any, call: _Call, x: torch.Tensor, *operands: Any) -> tuple[Any, Any]:
        rows = row_shape(x.shape, call.axis)
        wanted = ctx.needs_input_grad[2:]
        ctx.keeps_x = call.request.needs_x or wanted[TEMPERATURE]
        y = lse = sink_probability = None
        arrays: tuple[Any, ...]
        if call.reduces:
            lse = x.new_empty(rows, dtype=call.dtype)
            arrays = x, None, None, lse, None, None, None
        else:
            y = torch.empty_like(x, dtype=call.dtype)
            if call.return_lse:
                lse = x.new_empty(rows, dtype=arithmetic_type(x, y))
            if wanted[SINK] and not ctx.keeps_x:
                sink_probability = x.new_empty(rows, dtype=arithmetic_type(x, y, *operands[:MASK]))
            arrays = x, None, None, y, lse, None, sink_probability
        extension.run_on_shard(framework, call.request, arrays, operands, call.shard)

        ctx.call, ctx.x_dtype = call, x.dtype
        ctx.set_materialize_grads(False)
        saving.save(ctx, x if ctx.keeps_x else y, sink_probability, *operands)
        return y, lse

    @staticmethod
    def backward(ctx: Any, grad: Any, grad_lse: Any) -> Any:
        refuse_second_derivatives()
        call, (saved, sink_probability, *operands) = ctx.call, saving.saved(ctx)
        if call.reduces:
            grad, grad_lse = grad_lse, None
        if grad is None:
            zero = saved.new_zeros(())
            grad = zero if call.reduces else zero.expand_as(saved)
        dx = torch.empty_like(saved, dtype=ctx.x_dtype)
        wanted = ctx.needs_input_grad[2:]
        others = [torch.empty_like(operands[at]) if wanted[at] else None for at in range(MASK)]
        if not ctx.keeps_x:  # y has the biases in it
            operands[:TEMPERATURE] = None, None
        source = (saved, None) if ctx.keeps_x else (None, saved)
        arrays = *source, grad, dx, None, grad_lse, None
        extension.run_on_shard(
            framework,
            call.request,
            arrays,
            (*operands, None, *others, sink_probability),
            call.shard,
        )
        return None, dx, *others, None, None
