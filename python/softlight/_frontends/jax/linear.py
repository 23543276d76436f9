"""The linear map from the tangents of a call's inputs to those of its results, by its transpose.

It is a primitive so that reverse mode, which only transposes it, finds the backward kernel.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

# From the residuals and the results' cotangents to the inputs' cotangents. None stands for zeros.
PullBack: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], list[Any]]


class Transposes(NamedTuple):
    """The same function twice."""

    by_kernel: PullBack
    # In operations that JAX can transpose back.
    by_formula: PullBack


def apply(
    transposes: Transposes, types: Sequence[Any], residuals: Sequence[Any], tangents: Sequence[Any]
) -> list[Any]:
    """Returns tangents of `types`."""
    params = {"transposes": transposes, "types": tuple(types), "count": len(residuals)}
    return list(_tangent.bind(*residuals, *tangents, **params))


def zeros(like: Any) -> Any:
    """Of that type, and so with its sharding."""
    if not like.sharding.mesh.explicit_axes:
        return ad.zeros_like_aval(like)
    with jax.sharding.use_abstract_mesh(like.sharding.mesh):  # the caller need not have set it
        return ad.zeros_like_aval(like)


def _evaluate(*arrays: Any, transposes: Transposes, types: Any, count: int) -> list[Any]:
    pull_back = functools.partial(transposes.by_formula, arrays[:count])
    _, push_forward = jax.vjp(pull_back, [*map(zeros, types)])
    return list(push_forward([*arrays[count:]])[0])


def _with_tangents(arrays: Any, tangents: Any, **params: Any) -> Any:
    moving = {at: each for at, each in enumerate(tangents) if not isinstance(each, ad.Zero)}

    def evaluate(own: dict[int, Any]) -> list[Any]:
        return _evaluate(*(own.get(at, each) for at, each in enumerate(arrays)), **params)

    _, found = jax.jvp(evaluate, ({at: arrays[at] for at in moving},), (moving,))
    return _tangent.bind(*arrays, **params), found


def _transpose(cotangents: Any, *arrays: Any, transposes: Transposes, count: int, **_: Any) -> Any:
    given = [None if isinstance(each, ad.Zero) else each for each in cotangents]
    found = zip(arrays[count:], transposes.by_kernel(arrays[:count], given), strict=True)
    return [None] * count + [each if ad.is_undefined_primal(own) else None for own, each in found]


def _batch(arrays: Any, axes: Any, *, transposes: Transposes, types: Any, count: int) -> Any:
    """Every tangent gets the batch's axis, so JAX sums the gradient of an array that is shared."""

    def mapped(function: Callable[..., Any]) -> Any:
        return jax.vmap(function, tuple(axes))

    tangents = mapped(lambda *each: each[count:])(*arrays)
    results = jax.make_jaxpr(mapped(lambda *_: [*map(zeros, types)]))(*arrays)
    size = len(tangents[0])
    both = (jax.vmap(each, (tuple(axes[:count]), 0), axis_size=size) for each in transposes)
    return apply(Transposes(*both), results.out_avals, arrays[:count], tangents), [0] * len(types)


_tangent = Primitive("softlight_tangent")
_tangent.multiple_results = True
_tangent.def_abstract_eval(lambda *_arrays, types, **_: types)
_tangent.def_impl(_evaluate)
mlir.register_lowering(_tangent, mlir.lower_fun(_evaluate))
ad.primitive_jvps[_tangent] = _with_tangents
ad.primitive_transposes[_tangent] = _transpose
batching.primitive_batchers[_tangent] = _batch
