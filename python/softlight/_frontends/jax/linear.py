"""The linear map from the tangents of a call's inputs to those of its results, by its transpose.

Reverse mode only ever transposes it. Forward mode would evaluate it, which is refused.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

# From the residuals and the results' cotangents to the inputs' cotangents. None stands for zeros.
PullBack: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], list[Any]]


def apply(
    pull_back: PullBack, types: Sequence[Any], residuals: Sequence[Any], tangents: Sequence[Any]
) -> list[Any]:
    """Returns tangents of `types`."""
    params = {"pull_back": pull_back, "types": tuple(types), "count": len(residuals)}
    return list(_tangent.bind(*residuals, *tangents, **params))


def _transpose(cotangents: Any, *arrays: Any, pull_back: PullBack, count: int, **_: Any) -> Any:
    given = [None if isinstance(each, ad.Zero) else each for each in cotangents]
    found = zip(arrays[count:], pull_back(arrays[:count], given), strict=True)
    return [None] * count + [each if ad.is_undefined_primal(own) else None for own, each in found]


def _batch(arrays: Any, axes: Any, *, pull_back: PullBack, types: Any, count: int) -> Any:
    """Every tangent gets the batch's axis, so JAX sums the gradient of an array that is shared."""
    arrays = [*map(_gathered, arrays, axes)]

    def mapped(function: Callable[..., Any]) -> Any:
        return jax.vmap(function, tuple(axes))

    tangents = mapped(lambda *each: each[count:])(*arrays)
    zeros = jax.make_jaxpr(mapped(lambda *_: [*map(ad.zeros_like_aval, types)]))(*arrays)
    pull_all = jax.vmap(pull_back, (tuple(axes[:count]), 0), axis_size=len(tangents[0]))
    return apply(pull_all, zeros.out_avals, arrays[:count], tangents), [0] * len(types)


def _gathered(array: Any, axis: int | None) -> Any:
    """An FFI call's results are not sharded along a vmap's axis, and vmap wants all alike."""
    sharding = jax.typeof(array).sharding
    if axis is None or sharding.spec[axis] is None:
        return array
    spec = (None if at == axis else each for at, each in enumerate(sharding.spec))
    return jax.reshard(array, jax.NamedSharding(sharding.mesh, jax.P(*spec)))


def _refuse(*_arrays: Any, **_params: Any) -> NoReturn:
    raise TypeError("softlight has no forward-mode derivative in JAX; use jax.grad or jax.vjp")


_tangent = Primitive("softlight_tangent")
_tangent.multiple_results = True
_tangent.def_abstract_eval(lambda *_arrays, types, **_: types)
_tangent.def_impl(_refuse)
mlir.register_lowering(_tangent, _refuse)
ad.primitive_transposes[_tangent] = _transpose
batching.primitive_batchers[_tangent] = _batch
