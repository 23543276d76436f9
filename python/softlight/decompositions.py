"""softlight's operators in PyTorch's own, for ONNX and whatever else cannot run them.

Importing this module imports PyTorch.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import softlight.torch
from softlight._frontends import projection
from softlight._frontends.call import Call, Output
from softlight._frontends.packed import unpack
from softlight._frontends.tables import FAMILIES, Family
from softlight._frontends.torch import chunks, private
from softlight._frontends.torch.operators import empty_output
from softlight._frontends.torch.rules import RULES
from softlight._frontends.torch.symbols import describe_traced

__all__ = ["table"]


def table() -> dict[Any, Callable[..., Any]]:
    """A new table for `ExportedProgram.run_decompositions`, with all of softlight's operators.

    A call that draws random numbers raises `NotImplementedError` there, since no other
    implementation would draw the same ones.
    """
    softlight.torch.define_operators()
    operators, composites = torch.ops.softlight, torch.export.default_decompositions()
    found: dict[Any, Callable[..., Any]] = {
        operators.projection.default: lambda *given: _of_projection(*given[:5]),
        operators.projection_chunks.default: _of_projection,
    }
    # The ONNX exporter fails on these where it has to promote their types.
    where = torch.ops.aten.where
    found |= {op: composites[op] for op in (where.Scalar, where.ScalarSelf, where.ScalarOther)}
    for family in FAMILIES.values():
        for backward, name in enumerate((family.operator, family.operator + "_backward")):
            packet = getattr(operators, name, None)
            for overload in () if packet is None else packet.overloads():
                op = getattr(packet, overload)
                packed = functools.partial(_of_packed, family, bool(backward))
                found[op] = composites[op] if overload == "default" else packed
    return found


def _of_packed(family: Family, backward: bool, *packed: Any) -> list[Tensor]:
    return _outputs(unpack(family, backward, packed))


def _of_projection(*given: Any) -> list[Tensor]:
    """The logits are stored whole. `given` is a packed call, its family, and perhaps `backward`."""
    if any(given[5:]):
        raise NotImplementedError(
            "the backward pass of a call on a Projection has no decomposition; decompose the "
            "forward call, and differentiate that"
        )
    flat = unpack(projection.FLAT[given[4]], False, given[:4])
    arrays = dict(flat.arrays)
    for side in projection.SIDES:
        if f"{side}_hidden" in arrays:
            dtype = chunks.product_dtype(flat, side)
            parts = (arrays.get(f"{side}_{part}") for part in ("hidden", "weight", "bias"))
            given_parts = (each.to(dtype) for each in parts if each is not None)
            arrays[side] = torch.nn.functional.linear(*given_parts)
        elif side in arrays:
            arrays[side] = arrays[side].reshape(projection.size_of(flat))
    return _outputs(projection.ordinary(flat, arrays, flat.wanted))


def _outputs(call: Call) -> list[Tensor]:
    _refuse_draws(call)
    results = RULES[call.family.name].decomposed(call)
    return [_as_output(results, output, call) for output in describe_traced(call).outputs]


def _refuse_draws(call: Call) -> None:
    if call.family.name in ("sample", "dropout_mask"):
        raise NotImplementedError(
            f"softlight's {call.family.operator} draws random numbers, so it has no "
            "decomposition; leave it out of the exported model"
        )
    seed = call.arrays.get("seed")
    if call.options.get("dropout", 0) != 0 and (seed is None or seed.dtype is torch.int64):
        raise NotImplementedError(
            f"softlight's {call.option('operation')} has dropout={call.option('dropout')}, which "
            "draws random numbers, so it has no decomposition; export the model after eval(), or "
            "give a ready mask as the seed"
        )


def _as_output(results: dict[str, Tensor], output: Output, call: Call) -> Tensor:
    """With the operator's type, shape and strides, on which a later `view` may rely."""
    like = empty_output(output, call)
    if output.name == "state":  # a decomposed backward call works from the inputs
        return torch.zeros_like(like)
    result = results[output.name].to(like.dtype).reshape(like.shape)
    if private.is_contiguous_or_false(like):
        return result.contiguous()
    order = like.dim_order()
    return result.permute(order).contiguous().permute([*map(order.index, range(like.ndim))])
