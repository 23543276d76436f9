"""The dense calls as JAX functions, with their gradients."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from softlight._frontends.binding import MASK, SINK, TEMPERATURE, packed_size
from softlight._frontends.jax import ffi
from softlight._frontends.jax.arrays import GRADIENTS, OPERANDS, arithmetic_type


class Call(NamedTuple):
    """All of a call but its arrays, in a form that `jit` can take as a static argument."""

    attributes: tuple[tuple[str, ffi.Attribute], ...]
    forward: int
    backward: int
    result_shape: tuple[int, ...]
    row_shape: tuple[int, ...]
    return_lse: bool
    return_undropped: bool
    needs_x: bool
    source_type: Any
    result_type: Any


@functools.partial(jax.jit, static_argnums=0, inline=True)
def forward(call: Call, x: Any, *operands: Any) -> Any:
    return _differentiable(call, *ffi.vary_alike(x, *operands))


@functools.partial(jax.jit, static_argnums=0, inline=True)
def backward(call: Call, arrays: Mapping[str, Any], *operands: Any) -> Any:
    return _gradients(call, arrays, operands, call.result_type, ())["out"]


# It keeps `like`, which it does not read, so as to run on that array's device.
@functools.partial(jax.jit, static_argnums=(0, 1), inline=True, keep_unused=True)
def dropout_mask(dropout: float, packed: bool, like: Any, seed: Any) -> Any:
    out = (packed_size(like.shape), jnp.uint8) if packed else (like.shape, jnp.bool_)
    attributes = {"shape": like.shape or None, "dropout": dropout}
    return ffi.call("dropout_mask", {"seed": seed}, {"out": out}, attributes)["out"]


def _forward(call: Call, x: Any, *operands: Any) -> Any:
    return _returned(_results(call, x, operands))


def _results(
    call: Call, x: Any, operands: Sequence[Any], keeps_sink: bool = False
) -> dict[str, Any]:
    outputs: dict[str, ffi.Output] = {"out": (call.result_shape, call.result_type)}
    if call.return_lse:
        outputs["lse"] = call.row_shape, arithmetic_type(x.dtype, call.result_type)
    if call.return_undropped:
        outputs["undropped"] = outputs["out"]
    if keeps_sink:
        types = (each.dtype for each in (x, *operands[:MASK]) if each is not None)
        outputs["sink_probability"] = call.row_shape, arithmetic_type(call.result_type, *types)
    inputs = {"x": x, **dict(zip(OPERANDS, operands, strict=True))}
    return ffi.call("dense", inputs, outputs, dict(call.attributes, operation=call.forward))


def _returned(results: Mapping[str, Any]) -> Any:
    return tuple(results.values()) if len(results) > 1 else results["out"]


def _gradients(
    call: Call,
    arrays: Mapping[str, Any],
    operands: Sequence[Any],
    dtype: Any,
    wanted: Sequence[tuple[str, ffi.Output]],
) -> dict[str, Any]:
    inputs = {**arrays, **dict(zip(OPERANDS, operands, strict=True))}
    outputs = {"out": (arrays["x" if "x" in arrays else "y"].shape, dtype), **dict(wanted)}
    return ffi.call("dense", inputs, outputs, dict(call.attributes, operation=call.backward))


@jax.tree_util.register_static
class _Wanted(tuple[tuple[str, ffi.Output], ...]):
    """The name, shape and dtype of each operand's gradient that is asked for."""


def _forward_and_save(call: Call, x: Any, *given: Any) -> tuple[Any, Any]:
    """Keeps y where that is enough, and else x."""
    operands = [None if each is None else each.value for each in given]
    perturbed = [at for at in range(MASK) if given[at] is not None and given[at].perturbed]
    wanted = _Wanted(
        (GRADIENTS[at], (given[at].value.shape, given[at].value.dtype)) for at in perturbed
    )
    if call.needs_x or TEMPERATURE in perturbed:
        return _forward(call, x.value, *operands), ({"x": x.value}, operands, wanted)
    results = _results(call, x.value, operands, SINK in perturbed)
    saved = {
        "y": results.get("undropped", results["out"]),
        "saved_sink_probability": results.pop("sink_probability", None),
    }
    # y has the biases in it.
    return _returned(results), (saved, [None, None, *operands[TEMPERATURE:]], wanted)


def _pull_back(call: Call, residuals: Any, upstream: Any) -> tuple[Any, ...]:
    saved, operands, wanted = residuals
    upstream = upstream if call.return_lse or call.return_undropped else [upstream]
    grads = [None if isinstance(each, SymbolicZero) else each for each in upstream]
    grad_lse = grads[1] if call.return_lse else None
    grad_undropped = grads[-1] if call.return_undropped else None

    def pulled(call: Call, grad: Any, grad_lse: Any) -> dict[str, Any]:
        arrays = {**saved, "grad": grad, "grad_lse": grad_lse}
        return _gradients(call, arrays, operands, call.source_type, wanted)

    if grad_undropped is None:
        grad = jnp.zeros(upstream[0].shape, upstream[0].dtype) if grads[0] is None else grads[0]
        found = pulled(call, grad, grad_lse)
    else:
        whole = call._replace(attributes=tuple(dict(call.attributes, dropout=0.0).items()))
        found = pulled(whole, grad_undropped, grad_lse)
        if grads[0] is not None:
            found = jax.tree.map(jnp.add, found, pulled(call, grads[0], None))
    return found["out"], *map(found.get, GRADIENTS), *(None for _ in OPERANDS[MASK:])


_differentiable = jax.custom_vjp(_forward, nondiff_argnums=(0,))
_differentiable.defvjp(_forward_and_save, _pull_back, symbolic_zeros=True)
