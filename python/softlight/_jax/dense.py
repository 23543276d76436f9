"""The dense calls as JAX functions, with their gradients."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from softlight._jax import ffi
from softlight._jax.arrays import GRADIENTS, OPERANDS, arithmetic_type
from softlight._operands import MASK, SEED, SINK, TEMPERATURE, packed_size


class Call(NamedTuple):
    """All of a call but its arrays, in a form that `jit` can take as a static argument."""

    attributes: tuple[tuple[str, ffi.Attribute], ...]
    forward: int
    backward: int
    result_shape: tuple[int, ...]
    lse_shape: tuple[int, ...] | None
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
    outputs: dict[str, ffi.Output] = {"out": (call.result_shape, call.result_type)}
    if call.lse_shape is not None:
        outputs["lse"] = call.lse_shape, arithmetic_type(x.dtype, call.result_type)
    inputs = {"x": x, **dict(zip(OPERANDS, operands, strict=True))}
    results = ffi.call("dense", inputs, outputs, dict(call.attributes, operation=call.forward))
    return (results["out"], results["lse"]) if "lse" in results else results["out"]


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
    result = _forward(call, x.value, *operands)
    perturbed = [at for at in range(MASK) if given[at] is not None and given[at].perturbed]
    wanted = _Wanted(
        (GRADIENTS[at], (given[at].value.shape, given[at].value.dtype)) for at in perturbed
    )
    if call.needs_x or TEMPERATURE in perturbed or SINK in perturbed:
        return result, ({"x": x.value}, operands, wanted)
    y = result if call.lse_shape is None else result[0]
    # y has the biases in it, and there was no dropout.
    return result, ({"y": y}, [None, None, *operands[TEMPERATURE:SEED], None], wanted)


def _pull_back(call: Call, residuals: Any, upstream: Any) -> tuple[Any, ...]:
    saved, operands, wanted = residuals
    grad, grad_lse = (upstream, None) if call.lse_shape is None else upstream
    if isinstance(grad, SymbolicZero):
        grad = jnp.zeros(grad.shape, grad.dtype)
    if isinstance(grad_lse, SymbolicZero):
        grad_lse = None
    arrays = {**saved, "grad": grad, "grad_lse": grad_lse}
    found = _gradients(call, arrays, operands, call.source_type, wanted)
    return found["out"], *map(found.get, GRADIENTS), *(None for _ in OPERANDS[MASK:])


_differentiable = jax.custom_vjp(_forward, nondiff_argnums=(0,))
_differentiable.defvjp(_forward_and_save, _pull_back, symbolic_zeros=True)
