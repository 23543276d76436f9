"""The derivatives of a call of any family.

Reverse mode runs the family's backward call. Forward mode transposes that call's formula, and the
derivative of a backward call is that of its formula.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
from jax.core import ShapedArray
from jax.interpreters import ad

from softlight._frontends.call import Call, backward_calls
from softlight._frontends.jax import ffi, formulas, linear, operation, rules
from softlight._frontends.jax.layout import Layout
from softlight._frontends.numpy import TYPE_NAMES

_Arrays: TypeAlias = dict[str, Any]


def run(call: Call) -> list[Any]:
    """The outputs of a forward or a backward call."""
    return [*operation.run(call).values()]


def _rule(arrays: Any, tangents: Any, *, layout: Layout, **_: Any) -> tuple[list[Any], list[Any]]:
    """The primitive's own JVP rule. In a `scan`, JAX would drop a `custom_jvp` after one use."""
    moving = {
        each.name: tangent
        for each, tangent in zip(layout.inputs, tangents, strict=True)
        if not isinstance(tangent, ad.Zero)
        and tangent.dtype != jax.dtypes.float0
        and layout.family.arrays[each.name].gradient != "none"
    }
    rules.check_moving(layout.family, moving)
    outputs, found = _with_tangents(layout, layout.call(arrays).arrays, moving)
    zeros = {name: ad.Zero(jax.typeof(each).to_tangent_aval()) for name, each in outputs.items()}
    names = [each.name for each in layout.outputs]
    return [outputs[name] for name in names], [found.get(name, zeros[name]) for name in names]


def _with_tangents(layout: Layout, arrays: _Arrays, moving: _Arrays) -> tuple[_Arrays, _Arrays]:
    """The outputs, and the tangents that are not zero."""
    if layout.example is None:
        call = layout.call([arrays[each.name] for each in layout.inputs])
        call = call.with_arrays(**dict(layout.stand_ins))
        if not moving:
            return operation.run(call), {}
        return (_backward if call.backward else _forward)(call, moving)
    axes = {each.name: each.axes[0] for each in layout.inputs}
    given = [
        {name: each[0] if axes[name] is None else each for name, each in own.items()}
        for own in (arrays, moving)
    ]
    mapped = axes, {name: axes[name] for name in moving}
    outputs, found = jax.vmap(functools.partial(_with_tangents, layout.example), mapped)(*given)
    return outputs, found


def _backward(call: Call, moving: _Arrays) -> tuple[_Arrays, _Arrays]:
    def formula(arrays: _Arrays) -> _Arrays:
        return formulas.backward(call.with_arrays(**arrays))

    outputs = operation.run(call)
    _, found = jax.jvp(formula, ({name: call.arrays[name] for name in moving},), (moving,))
    return outputs, {name: _sharded_as(jax.typeof(outputs[name]), found[name]) for name in found}


def _forward(call: Call, moving: _Arrays) -> tuple[_Arrays, _Arrays]:
    fields = call.family.arrays
    # Keep the gradients that an enclosing derivative wants, since it needs their hidden results.
    forward = call._replace(wanted=tuple(dict.fromkeys([*call.wanted, *moving])))
    outputs = operation.run(forward)
    known = call.arrays | outputs
    saved = {name: known[name] for name in ffi.describe(forward).saved}
    types = {name: jax.typeof(each) for name, each in known.items()}
    results = [
        name
        for name in outputs
        if fields[name].role == "result" and fields[name].holds != "integers"
    ]
    names = tuple(saved), tuple(results), tuple(moving)
    by_kernel, by_formula = (
        functools.partial(_pull_back, forward._replace(arrays={}), types, names, backward)
        for backward in (operation.run, formulas.backward)
    )
    found = linear.apply(
        linear.Transposes(by_kernel, by_formula),
        [types[name] for name in results],
        [*saved.values()],
        [*moving.values()],
    )
    asked = {each.name: outputs[each.name] for each in ffi.describe(call).outputs}
    return asked, dict(zip(results, found, strict=True))


def _pull_back(
    call: Call,
    types: _Arrays,
    names: tuple[Sequence[str], Sequence[str], Sequence[str]],
    run_backward: Callable[[Call], _Arrays],
    residuals: Sequence[Any],
    cotangents: Sequence[Any],
) -> list[Any]:
    first, (saved, results, moving) = call.family.first, names
    stand_ins = {name: types[name] for name in call.wanted if name != first}
    forward = call._replace(arrays=stand_ins | dict(zip(saved, residuals, strict=True)))
    found: _Arrays = {}
    for backward in backward_calls(
        forward,
        TYPE_NAMES[types[first].dtype.name],
        dict(zip(results, cotangents, strict=True)),
        lambda name: linear.zeros(types[name]),
    ):
        outputs = run_backward(backward)
        own = {name.removeprefix("grad_"): each for name, each in outputs.items()}
        for name, gradient in (own | rules.gradients(backward, run)).items():
            each = _sharded_as(types[name], gradient)
            found[name] = found[name] + each if name in found else each
    return [found.get(name) for name in moving]


def _sharded_as(like: ShapedArray, array: Any) -> Any:
    """On a mesh with explicit axes, a derivative must be sharded as its array."""
    own = jax.typeof(array).sharding
    if own.spec == like.sharding.spec:
        return array
    mesh = like.sharding.mesh if own.mesh.empty else own.mesh
    return jax.reshard(array, jax.NamedSharding(mesh, like.sharding.spec))


ad.primitive_jvps[operation.primitive] = _rule
