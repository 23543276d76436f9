"""A call on a Projection: a loop over chunks, with its own derivative. See `_frontends.projection`.

Its results have a value for each row, and XLA reduces those. Where it does, every row has the same
upstream gradient, so the forward pass can make the gradients but for that factor.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.custom_derivatives import SymbolicZero

from softlight._frontends import projection
from softlight._frontends.call import Call
from softlight._frontends.jax import ffi, operation, rules
from softlight._frontends.jax.arrays import library
from softlight._frontends.projection import Projection
from softlight._frontends.tables import gradient_of


def stand_in(logits: Projection[Any]) -> ShapedArray:
    return ShapedArray(logits.shape, jnp.result_type(*logits.parts().values()))


def checked(logits: Projection[Any]) -> Projection[Any]:
    parts = [library.operand(each, name, "floats", None) for name, each in logits.parts().items()]
    return Projection(*parts, chunk_bytes=logits.chunk_bytes)


def run(call: Call, sides: Mapping[str, Projection[Any]]) -> list[Any]:
    """`call` has a `stand_in` for each of `sides`."""
    call = projection.along_classes(call)
    ffi.describe(call)
    is_even = call.reduces() and not call.options.get("return_lse")

    def run_rows(rows: Call) -> list[Any]:
        flat = projection.flattened(rows, sides, library, jnp)
        results = _compiled(flat.family, tuple(flat.options.items()), is_even, flat.arrays)
        return projection.unflattened(
            rows, dict(zip(projection.result_names(flat), results, strict=True))
        )

    return rules.forward(call, run_rows)


@functools.partial(jax.jit, static_argnums=(0, 1, 2), inline=True)
def _compiled(family: Any, options: Any, is_even: bool, arrays: dict[str, Any]) -> list[Any]:
    return list(
        _differentiable(Call(family, dict(options), {}), is_even, operation.vary_alike(arrays))
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _differentiable(bare: Call, _is_even: bool, arrays: dict[str, Any]) -> list[Any]:
    flat = bare._replace(arrays=arrays)
    outputs = _run_chunks(flat)
    return [outputs[name] for name in projection.result_names(flat)]


def _forward(bare: Call, is_even: bool, primals: dict[str, Any]) -> tuple[list[Any], Any]:
    arrays = {name: each.value for name, each in primals.items()}
    floats = [name for name, each in arrays.items() if jnp.issubdtype(each.dtype, jnp.floating)]
    moving = {name: arrays[name] for name in floats if primals[name].perturbed}
    rules.check_moving(bare.family, moving)
    flat = bare._replace(arrays=arrays, wanted=tuple(moving))
    if not is_even:
        outputs = _run_chunks(flat)
        state = {"state": outputs["state"]} if moving else {}
        return [outputs[name] for name in projection.result_names(flat)], (arrays, moving, state)
    scale = jnp.ones((), jnp.float32)
    if any(each.dtype == jnp.float16 for each in arrays.values()):
        scale = projection.f16_gradient_scale(flat, jnp, scale).astype(jnp.float32)
    # One for each row, since vmap would take the batch of a 0-d gradient for an axis of rows.
    flat = flat.with_arrays(grad_loss=jnp.broadcast_to(scale, projection.size_of(flat)[:1]))
    made = _run_chunks(flat._replace(backward=True).with_options(with_loss=True))
    return [made.pop("loss")], (dict.fromkeys(arrays), moving, made | {"scale": scale})


def _backward(bare: Call, is_even: bool, residuals: Any, cotangents: list[Any]) -> Any:
    arrays, moving, kept = residuals
    flat = bare._replace(arrays=arrays | kept, backward=True, wanted=tuple(moving))
    pairs = zip(projection.result_names(flat), cotangents, strict=True)
    upstream = {
        gradient_of(name): each for name, each in pairs if not isinstance(each, SymbolicZero)
    }
    if not (upstream and moving):
        return (dict.fromkeys(arrays),)
    found = kept if is_even else _run_chunks(flat.with_arrays(**upstream))
    factor = cotangents[0][:1].sum() / kept["scale"] if is_even else 1
    own = {
        name: (found[gradient_of(name)] * factor).astype(each.dtype)
        for name, each in moving.items()
    }
    return (dict.fromkeys(arrays) | own,)


_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)


def _run_chunks(flat: Call) -> dict[str, Any]:
    """The call's outputs by name. The gradients that are summed over the chunks are wide."""
    count, _ = projection.size_of(flat)
    sizes = {side: _dtype_of(flat, side).itemsize for side in projection.projected_sides(flat)}
    # XLA pads its own products, and keeps no logits that would spare it a sum.
    step, _ = projection.plan_chunks(flat, sizes, jax.default_backend() != "cpu", False)
    summed = {gradient_of(name) for name in flat.wanted if not projection.is_by_row(flat, name)}

    def add_chunk(start: Any, rows: int, outputs: dict[str, Any]) -> dict[str, Any]:
        def joined(name: str, piece: Any) -> Any:
            if name in summed:
                return outputs[name] + piece
            at = start * (len(piece) // rows)
            return jax.lax.dynamic_update_slice_in_dim(outputs[name], piece, at, 0)

        return {name: joined(name, piece) for name, piece in _run_chunk(flat, start, rows).items()}

    def zeros(name: str, piece: Any) -> Any:
        length = len(piece) if name in summed else len(piece) // step * count
        return jnp.zeros_like(piece, shape=(length, *piece.shape[1:]))

    if step >= count:
        outputs = _run_chunk(flat, 0, count)
    else:
        pieces = jax.eval_shape(lambda: _run_chunk(flat, 0, step))
        outputs = {name: zeros(name, each) for name, each in pieces.items()}
        outputs = jax.lax.fori_loop(
            0, count // step, lambda at, own: add_chunk(at * step, step, own), outputs
        )
        if count % step:
            outputs = add_chunk(count - count % step, count % step, outputs)
    stored = {
        gradient_of(side): flat.arrays[side].shape
        for side in projection.SIDES
        if side in flat.wanted
    }
    return {name: each.reshape(stored.get(name, each.shape)) for name, each in outputs.items()}


def _dtype_of(flat: Call, side: str) -> Any:
    return jnp.result_type(
        *(each for name, each in flat.arrays.items() if name.startswith(f"{side}_"))
    )


def _run_chunk(flat: Call, start: Any, rows: int) -> dict[str, Any]:
    count, classes = projection.size_of(flat)
    arrays = {}
    for name, array in flat.arrays.items():
        own = array.reshape(count, classes) if name in projection.SIDES else array
        if projection.is_by_row(flat, name):
            each = len(own) // max(count, 1)
            own = jax.lax.dynamic_slice_in_dim(own, start * each, rows * each)
        arrays[name] = own
    sides = projection.projected_sides(flat)
    for side in sides:
        logits = arrays[f"{side}_hidden"] @ arrays[f"{side}_weight"].T
        arrays[side] = logits + arrays[f"{side}_bias"][None] if f"{side}_bias" in arrays else logits
    found = operation.run(projection.ordinary(flat, arrays, flat.wanted))
    for side in sides if flat.backward else ():
        found |= _pulled_back(flat, side, arrays, found.get(gradient_of(side)))
    wanted = [*map(gradient_of, flat.wanted)]
    return {
        name: each for name, each in found.items() if name in wanted or not name.startswith("grad_")
    }


def _pulled_back(flat: Call, side: str, arrays: Mapping[str, Any], gradient: Any) -> dict[str, Any]:
    if gradient is None:
        return {}
    hidden, weight = arrays[f"{side}_hidden"], arrays[f"{side}_weight"]
    wide = jnp.promote_types(gradient.dtype, jnp.float32)
    # Under a gradient scale, f16 may overflow.
    own = wide if hidden.dtype == jnp.float16 else hidden.dtype
    by_hidden = jnp.matmul(gradient, weight, preferred_element_type=wide)
    return {
        f"grad_{side}_hidden": by_hidden.astype(own),
        f"grad_{side}_weight": jnp.matmul(gradient.T, hidden, preferred_element_type=wide),
        f"grad_{side}_bias": gradient.sum(0, dtype=wide),
    }
