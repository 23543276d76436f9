"""The derivative of a forward call of any family."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from softlight._frontends.call import Call, backward_calls
from softlight._frontends.jax import ffi, linear, rules
from softlight._frontends.numpy import TYPE_NAMES


def run(call: Call) -> list[Any]:
    # Here, so that JAX sums the gradient of an array that devices share.
    return list(_differentiable(call._replace(arrays={}), ffi.vary_alike(call.arrays)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(call: Call, arrays: dict[str, Any]) -> list[Any]:
    return [*ffi.run(call._replace(arrays=arrays)).values()]


def _with_tangents(call: Call, primals: Any, tangents: Any) -> tuple[list[Any], list[Any]]:
    (arrays,), fields = primals, call.family.arrays
    moving = {
        name: tangent
        for name, tangent in tangents[0].items()
        if not isinstance(tangent, SymbolicZero)
        and tangent.dtype != jax.dtypes.float0
        and fields[name].gradient != "none"
    }
    rules.check_moving(call.family, moving)
    forward = call._replace(arrays=arrays, wanted=tuple(moving))
    outputs = ffi.run(forward)
    results = {name: each for name, each in outputs.items() if fields[name].role == "result"}
    found = zero_from_primal(results, symbolic_zeros=True)
    if not moving:
        return [*results.values()], [found[name] for name in results]

    known = arrays | outputs
    saved = {name: known[name] for name in ffi.describe(forward).saved}
    types = {name: jax.typeof(each) for name, each in known.items()}
    floats = tuple(name for name in results if fields[name].holds != "integers")
    call = call._replace(wanted=forward.wanted)
    pull_back = functools.partial(_pull_back, call, types, tuple(saved), floats)
    own = linear.apply(
        pull_back, [types[name] for name in floats], [*saved.values()], [*moving.values()]
    )
    found |= zip(floats, own, strict=True)
    return [*results.values()], [found[name] for name in results]


def _pull_back(
    call: Call,
    types: dict[str, Any],
    saved: Sequence[str],
    results: Sequence[str],
    residuals: Sequence[Any],
    cotangents: Sequence[Any],
) -> list[Any]:
    first = call.family.first
    stand_ins = {name: types[name] for name in call.wanted if name != first}
    forward = call._replace(arrays=stand_ins | dict(zip(saved, residuals, strict=True)))
    found: dict[str, Any] = {}
    for backward in backward_calls(
        forward,
        TYPE_NAMES[types[first].dtype.name],
        dict(zip(results, cotangents, strict=True)),
        lambda name: jnp.zeros(types[name].shape, types[name].dtype),
    ):
        own = dict(zip(backward.gradient_names(), ffi.run(backward).values(), strict=True))
        own |= rules.gradients(backward)
        found |= {name: found[name] + each if name in found else each for name, each in own.items()}
    return [found.get(name) for name in call.wanted]


_differentiable.defjvp(_with_tangents, symbolic_zeros=True)
