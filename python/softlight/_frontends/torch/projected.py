"""A call on a Projection, and its autograd node. Dynamo can trace `run`.

The node returns a value for each row, and PyTorch does the reduction. Under a mean or a sum every
row has the same upstream gradient (`is_even`), so the forward pass can compute the gradients up to
that factor.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from softlight._frontends import projection
from softlight._frontends.call import Call
from softlight._frontends.packed import pack, unpack
from softlight._frontends.projection import FLAT, Projection
from softlight._frontends.tables import FAMILIES, gradient_of
from softlight._frontends.torch import chunks, private, saving
from softlight._frontends.torch.overloads import is_constant, library
from softlight._frontends.torch.rules import RULES
from softlight._frontends.torch.symbols import describe_traced, example_shapes
from softlight._frontends.torch.tensors import (
    DTYPES,
    TYPE_NAMES,
    check_dense,
    check_floats,
    is_concrete,
    records,
)
from softlight._frontends.torch.tensors import library as tensors


def stand_in(logits: Projection[Any]) -> Tensor:
    """A tensor with the shape, type and device of the logits, but only one element of memory."""
    hidden: Tensor = logits.hidden
    for name, tensor in logits.parts().items():
        check_dense(tensor, name)
        check_floats(tensor, name)
        if tensor.device != hidden.device:
            raise ValueError(f"{name} is on {tensor.device}, but hidden is on {hidden.device}")
        if product_dtype(tensor) != product_dtype(hidden):
            raise TypeError(
                f"{name} has dtype {tensor.dtype}, but hidden has {hidden.dtype}; give them one "
                "type, or use torch.autocast"
            )
    return torch.empty((), dtype=product_dtype(hidden), device=hidden.device).expand(logits.shape)


def product_dtype(tensor: Tensor) -> torch.dtype:
    return tensor.dtype if tensor.dtype is torch.float64 else _autocast(tensor) or tensor.dtype


def _autocast(tensor: Tensor) -> torch.dtype | None:
    kind = tensor.device.type
    is_on = kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_on else None


def run(
    call: Call,
    sides: Mapping[str, Projection[Any]],
    by_rows: Callable[[Call, Any], Sequence[Tensor]] | None = None,
) -> Sequence[Tensor]:
    """`call` holds a `stand_in` for each of `sides`. `by_rows` overrides `Rules.row_by_row`."""
    call = projection.along_classes(call)
    if private.in_transform() or private.in_forward_mode():
        raise NotImplementedError(
            "a Projection has only the first derivative in reverse mode, and does not run under "
            "torch.func or forward mode; give the call stored logits"
        )
    if torch.compiler.is_dynamo_compiling():
        torch.ops.softlight.projection_check(*pack(call, is_constant), call.family.name)
    else:
        _check(call)
    is_even = call.reduces() and not call.options.get("return_lse")

    def run_rows(rows: Call) -> Sequence[Tensor]:
        flat = projection.flattened(rows, sides, tensors, torch)
        if (dtype := _autocast(call.arrays["logits"])) is not None:
            flat = flat.with_options(product=TYPE_NAMES[dtype])
        if all(is_concrete(each) and not each.is_meta for each in flat.arrays.values()):
            results = _apply(flat, is_even, True)
        else:
            results = torch.ops.softlight.projection(
                *pack(flat, is_constant), flat.family.name, is_even
            )
        return projection.unflattened(rows, dict(zip(projection.result_names(flat), results)))  # noqa: B905

    return (by_rows or RULES[call.family.name].row_by_row)(call, run_rows)


@private.hidden_from_dynamo
def _check(call: Call) -> None:
    """Checks the whole call, since the chunks see neither its reduction nor its shapes."""
    if call.shard is not None:  # class weights are not sharded, unlike the logits
        call = call._replace(arrays={key: a for key, a in call.arrays.items() if key != "weight"})
    describe_traced(call, by_example=True)


@private.hidden_from_dynamo
def _apply(flat: Call, is_even: bool, is_eager: bool) -> Sequence[Tensor]:
    wanted = tuple(name for name, each in flat.arrays.items() if records(each))
    apply: Any = _Projected.apply
    bare = flat._replace(arrays=dict.fromkeys(flat.arrays), wanted=wanted)
    return list(apply((bare, is_even, is_eager), *flat.arrays.values()))


class _Projected(torch.autograd.Function):
    """The node of a flattened call. It keeps one of three things for the backward pass:

    - The logits, if they are one chunk.
    - The gradients, if every row will have the same upstream one.
    - Otherwise the rows' state, from which the backward pass recomputes each chunk.

    A backward pass consumes kept logits or gradients, so a second one recomputes them.
    """

    @staticmethod
    def forward(ctx: Any, how: tuple[Call, bool, bool], *arrays: Tensor) -> Any:
        bare, is_even, is_eager = how
        flat = bare._replace(arrays=dict(zip(bare.arrays, arrays, strict=True)))
        # Keep nothing under a checkpoint, which should save memory and would repeat the products.
        hooks = private.top_saving_hooks(False) if is_eager else None
        may_keep = bool(flat.wanted) and hooks is None
        # All ranks must use the same chunks, whichever gradients each one needs.
        sizes = chunks.plan(flat, may_keep and flat.shard is None) if is_eager else None
        is_one = sizes is not None and sizes[0] >= projection.size_of(flat)[0]
        ctx.bare, ctx.sizes = bare, sizes
        ctx.kept = {} if may_keep and is_one else None
        ctx.is_even = may_keep and is_even and not is_one
        if ctx.is_even:
            ctx.made = outputs = _made(flat, sizes)
            results, state = [outputs.pop("loss")], []
        else:
            outputs = _outputs(flat, sizes, ctx.kept)
            results = [outputs[name] for name in projection.result_names(flat)]
            state = [outputs["state"]] if flat.wanted else []
        ctx.save_for_backward(*arrays, *state)
        ctx.notes = hooks and flat.wanted and saving.take_notes([*arrays, *state], hooks)
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    @private.hidden_from_dynamo  # compiled autograd would trace the loop
    def backward(ctx: Any, *grads: Any) -> Any:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "a Projection has no second derivatives; leave out create_graph, or give the call "
                "stored logits"
            )
        saved, bare = ctx.saved_tensors, ctx.bare
        if ctx.notes:
            saving.check(saved, ctx.notes)
        flat = bare._replace(arrays=dict(zip([*bare.arrays, "state"], saved, strict=False)))
        names = map(gradient_of, projection.result_names(flat))
        upstream = {name: grad for name, grad in zip(names, grads, strict=True) if grad is not None}
        if not upstream:
            found = {}
        elif ctx.is_even:
            made = dict(ctx.made) or _made(flat, ctx.sizes)
            ctx.made.clear()  # under compiled autograd, `ctx` is a stand-in
            found = _scaled(flat, made, grads[0][:1].sum(), in_place=ctx.sizes is not None)
        else:
            found = _outputs(
                flat._replace(backward=True).with_arrays(**upstream), ctx.sizes, ctx.kept
            )
        if flat.shard is not None and "grad_logits_hidden" in found:
            flat.shard.add_up(found["grad_logits_hidden"])
        return None, *(found.get(gradient_of(name)) for name in bare.arrays)


def _made(flat: Call, sizes: tuple[int, int] | None) -> dict[str, Tensor]:
    """The rows' losses, and the gradients of their sum, multiplied by the returned `scale`."""
    sides = projection.projected_sides(flat)
    dtypes = [chunks.product_dtype(flat, side) for side in sides]
    dtypes += [flat.arrays[side].dtype for side in projection.SIDES if side in flat.wanted]
    scale = flat.arrays[f"{sides[0]}_hidden"].new_ones((), dtype=torch.float32)
    if torch.float16 in dtypes:
        scale = projection.f16_gradient_scale(flat, torch, scale).float()
    both_ways = flat._replace(backward=True).with_options(with_loss=True)
    return _outputs(both_ways.with_arrays(grad_loss=scale), sizes) | {"scale": scale}


def _scaled(
    flat: Call, made: dict[str, Tensor], upstream: Tensor, in_place: bool
) -> dict[str, Tensor]:
    """Applies the upstream gradient to what `_made` gave, freeing each sum once it is rounded."""
    factor, found = upstream / made["scale"], {}
    for name in flat.wanted:
        total, dtype = made.pop(gradient_of(name)), flat.arrays[name].dtype
        if not in_place:
            found[gradient_of(name)] = (total * factor.reshape(1)).to(dtype).reshape(total.shape)
        else:
            out = total if total.dtype == dtype else torch.empty_like(total, dtype=dtype)
            # With an axis, the factor is not rounded to the type of a 16-bit gradient.
            found[gradient_of(name)] = torch.mul(total, factor.reshape(1), out=out)
    return found


def _outputs(flat: Call, sizes: tuple[int, int] | None, kept: Any = None) -> dict[str, Tensor]:
    """Runs the chunks. Under a tracer `sizes` is None, and the loop is a single operator."""
    if sizes is not None:
        return chunks.run(flat, sizes, kept)
    outputs = torch.ops.softlight.projection_chunks(
        *pack(flat, is_constant), flat.family.name, flat.backward
    )
    return dict(zip(_output_names(flat), outputs, strict=True))


def _output_names(flat: Call) -> list[str]:
    if not flat.backward:
        return projection.result_names(flat) + ["state"] * bool(flat.wanted)
    return ["loss"] * bool(flat.options.get("with_loss")) + [*map(gradient_of, flat.wanted)]


def _run_operator(flat: Call) -> list[Tensor]:
    outputs = chunks.run(flat, chunks.plan(flat, False))
    return [outputs[name] for name in _output_names(flat)]


def _fake(flat: Call) -> list[Tensor]:
    like = next(iter(flat.arrays.values()))
    arrays = {name: each for name, each in flat.arrays.items() if name in flat.family.inputs}
    for side in projection.SIDES:
        if side in arrays or f"{side}_hidden" in arrays:
            dtype = arrays[side].dtype if side in arrays else chunks.product_dtype(flat, side)
            arrays[side] = like.new_empty((), dtype=dtype).expand(projection.size_of(flat))
    whole = projection.ordinary(flat, arrays, flat.wanted)._replace(backward=False)
    found = {
        output.name: like.new_empty(output.shape(example_shapes(whole)), dtype=DTYPES[output.dtype])
        for output in describe_traced(whole).outputs
    }
    for name in flat.wanted:
        dtype = chunks.gradient_dtype(flat, name)
        found[gradient_of(name)] = like.new_empty(flat.arrays[name].shape, dtype=dtype)
    return [found[name] for name in _output_names(flat)]


def _refuse_gradient(*_given: Any) -> NoReturn:
    raise NotImplementedError(
        "a call on a Projection has no gradient once it is decomposed; trace the backward pass "
        "with it, or differentiate the program from before the decomposition"
    )


@functools.cache
def define_operators() -> None:
    """Defines `projection`, a whole flattened call, which decomposes into `projection_chunks`.

    `projection_check` runs the checks while Dynamo traces, and leaves nothing in a compiled graph.
    """
    packed = "Tensor[] arrays, str text, Scalar[] numbers, SymInt[]? integers, str family"
    tags = torch.Tag.pt2_compliant_tag
    library.define(f"projection({packed}, bool is_even) -> Tensor[]", tags=tags)
    library.define(f"projection_chunks({packed}, bool backward) -> Tensor[]", tags=tags)
    library.define(f"projection_check({packed}) -> ()", tags=tags)

    def check(*given: Any) -> None:
        _check(unpack(FAMILIES[given[4]], False, given[:4]))

    def whole(*given: Any) -> Any:
        return _apply(unpack(FLAT[given[4]], False, given[:4]), given[5], False)

    def of_call(rule: Callable[[Call], list[Tensor]]) -> Any:
        return private.hidden_from_dynamo(
            lambda *given: rule(unpack(FLAT[given[4]], given[5], given[:4]))
        )

    library.impl("projection_check", private.hidden_from_dynamo(check), "CompositeImplicitAutograd")
    library.impl("projection", private.hidden_from_dynamo(whole), "CompositeImplicitAutograd")
    library.impl("projection_chunks", of_call(_run_operator), "CompositeExplicitAutograd")
    torch.library.register_fake("softlight::projection_chunks", of_call(_fake), lib=library)
    torch.library.register_autograd("softlight::projection_chunks", _refuse_gradient, lib=library)
