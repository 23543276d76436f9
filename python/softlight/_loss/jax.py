"""The losses as JAX functions, with their gradients.

The handler gives a loss for each row and XLA reduces them, so that a vmap is still one call.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from softlight._core import Operation
from softlight._core import jax as jax_extension
from softlight._core import loss as extension
from softlight._frontends import binding as _operands
from softlight._frontends.binding import SEED, TEMPERATURE
from softlight._frontends.jax import ffi
from softlight._frontends.jax.arrays import GRADIENTS, OPERANDS, arithmetic_type, library, readable
from softlight._loss.terms import (
    Results,
    Terms,
    gather_inputs,
    make_request,
    pick_count,
    resolve_axis,
    row_shape,
)

_INPUTS = ("logits", "target", "weight", *OPERANDS[:SEED])
_GRADIENTS = dict(zip(OPERANDS, GRADIENTS, strict=False)) | {"logits": "dx"}


class _Call(NamedTuple):
    """All of a call but its arrays, in a form that `jit` can take as a static argument."""

    terms: Terms
    scores: tuple[tuple[str, ffi.Attribute], ...]
    row_state_size: int

    @property
    def attributes(self) -> dict[str, ffi.Attribute]:
        return dict(
            self.scores,
            is_cross_entropy=self.terms.is_cross_entropy,
            ignore_index=int(self.terms.ignore_index),
            label_smoothing=float(self.terms.label_smoothing),
            z_loss=float(self.terms.z_loss),
            entropy=bool(self.terms.entropy),
        )


def run(terms: Terms, logits: Any, target: Any, weight: Any, score: tuple[Any, ...]) -> Results:
    logits = readable(logits, "logits")
    terms = terms._replace(dim=resolve_axis(terms.dim, logits.ndim))
    request = make_request(terms, score)
    extension.check_terms(terms)
    inputs = gather_inputs(library, terms, logits, target, weight)
    given = _operands.gather(library, request, logits, target is not None)
    operands = (given or _operands.NONE)[:SEED]
    soft = _is_soft(inputs[1])
    size = extension.row_state_size(terms, soft, operands[TEMPERATURE] is not None)
    call = _Call(
        terms,
        tuple(jax_extension.describe(request, logits.shape)["attributes"].items()),
        size + pick_count(terms, logits, inputs[1], soft),
    )
    results: Results = _reduced(call, *inputs, *operands)
    return results


def _is_soft(target: Any) -> bool:
    return target is not None and not jnp.issubdtype(target.dtype, jnp.integer)


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _reduced(call: _Call, *arrays: Any) -> Results:
    out, entropy, lse = _differentiable(call, *ffi.vary_alike(*arrays))
    if call.terms.reduction == "none":
        return out, entropy, lse
    total = out.sum()
    if call.terms.reduction == "mean":
        counted = _denominator(call.terms, out, *arrays[1:3])
        divisor = jnp.where(counted == 0, 1, counted)
        # Dividing first would flush tiny losses to 0, so it is only for a sum that overflows.
        mean = jnp.where(jnp.isinf(total), (out / divisor).sum(), total / divisor)
        total = jnp.where(counted == 0, total * 0, mean)
    return total, entropy, lse


def _denominator(terms: Terms, losses: Any, target: Any, weight: Any) -> Any:
    limits = None if _is_soft(target) else np.iinfo(target.dtype)
    counted = jnp.ones(losses.shape, bool)
    if limits and limits.min <= terms.ignore_index <= limits.max:
        counted = (target != terms.ignore_index).reshape(losses.shape)
    if limits is None or weight is None or weight.size == 0:
        return counted.sum().astype(losses.dtype)
    classes = target.reshape(losses.shape)
    sharding = jax.typeof(classes).sharding
    shares = weight.at[classes].get(
        mode="clip", out_sharding=sharding if any(sharding.spec) else None
    )
    return jnp.where(counted, shares, 0).sum(dtype=losses.dtype)


def _forward(call: _Call, *arrays: Any) -> tuple[Results, Any]:
    terms, logits, target = call.terms, *arrays[:2]
    real = arithmetic_type(logits.dtype)
    rows = row_shape(logits.shape, terms.dim)
    outputs: dict[str, ffi.Output | None] = {
        "out": None if target is None else (rows if terms.is_cross_entropy else target.shape, real),
        "entropy": (rows, real) if terms.entropy else None,
        "lse": (rows, real) if terms.return_lse else None,
        # Two words for each f64, which JAX allows only on request.
        "state": ((2 * math.prod(rows) * call.row_state_size,), np.uint32),
    }
    found = ffi.call("loss", dict(zip(_INPUTS, arrays, strict=True)), outputs, call.attributes)
    return (found.get("out"), found.get("entropy"), found.get("lse")), found["state"]


@jax.tree_util.register_static
class _Perturbed(frozenset[str]):
    """The names of the inputs whose gradients are asked for."""


def _forward_and_save(call: _Call, *given: Any) -> tuple[Results, Any]:
    arrays = [None if each is None else each.value for each in given]
    named = zip(_INPUTS, given, strict=True)
    perturbed = _Perturbed(name for name, each in named if each is not None and each.perturbed)
    if "weight" in perturbed:
        raise ValueError("weight has no gradient; give jax.lax.stop_gradient(weight)")
    results, state = _forward(call, *arrays)
    return results, (arrays, state, perturbed)


def _pull_back(call: _Call, residuals: Any, upstream: Results) -> tuple[Any, ...]:
    arrays, state, perturbed = residuals
    inputs = dict(zip(_INPUTS, arrays, strict=True))
    grad, grad_entropy, grad_lse = (None if type(g) is SymbolicZero else g for g in upstream)
    outputs = {
        gradient: (inputs[name].shape, inputs[name].dtype)
        for name, gradient in _GRADIENTS.items()
        if name in perturbed or name == "logits"
    }
    more = {"state": state, "grad": grad, "grad_entropy": grad_entropy, "grad_lse": grad_lse}
    found = ffi.call("loss", inputs | more, outputs, call.attributes)
    gradients = {name: found.get(_GRADIENTS[name]) for name in perturbed - {"target"}}
    if "target" in perturbed and _is_soft(inputs["target"]) and grad is not None:
        gradients["target"] = _soft_target_gradient(call, inputs, grad)
    return tuple(map(gradients.get, _INPUTS))


def _soft_target_gradient(call: _Call, inputs: dict[str, Any], grad: Any) -> Any:
    logits, weight, axis = inputs["logits"], inputs["weight"], call.terms.dim
    arrays = {"x": logits} | {name: inputs[name] for name in OPERANDS[:SEED]}
    attributes = dict(call.scores, operation=Operation.log_softmax.value)
    logs = ffi.call("dense", arrays, {"out": (logits.shape, grad.dtype)}, attributes)["out"]
    factor = jnp.expand_dims(grad, axis) * (call.terms.label_smoothing - 1)
    if weight is not None:
        along = [-1 if at == axis else 1 for at in range(logits.ndim)]
        factor = factor * weight.astype(factor.dtype).reshape(along)
    return (jnp.where(logs == -jnp.inf, 0, logs) * factor).astype(inputs["target"].dtype)


def _results(call: _Call, *arrays: Any) -> Results:
    return _forward(call, *arrays)[0]


_differentiable = jax.custom_vjp(_results, nondiff_argnums=(0,))
_differentiable.defvjp(_forward_and_save, _pull_back, symbolic_zeros=True)
