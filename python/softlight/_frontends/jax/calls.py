"""The way in for a call on JAX arrays."""

import functools
from typing import Any, NoReturn

import jax
import jax.numpy as jnp

from softlight._frontends import projection
from softlight._frontends.binding import bind
from softlight._frontends.call import Call, returned
from softlight._frontends.jax import derivatives, projected, rules
from softlight._frontends.jax.arrays import library, seed_words
from softlight._frontends.signature import Signature
from softlight._frontends.tables import Family


def call(signature: Signature, given: dict[str, Any]) -> Any:
    if given.get("groups") is not None:
        raise TypeError("index is a PreparedIndex; with JAX values it must be an array")
    sides = {
        name: projected.checked(each)
        for name, each in projection.projections(signature, given).items()
    }
    stand_ins = {name: projected.stand_in(each) for name, each in sides.items()}
    bound = bind(library, signature, given | stand_ins, signature.binder.options(given))
    if sides:
        return returned(projected.run(bound, sides))
    options, arrays = dict(bound.options), bound.arrays
    if "philox" in options:  # as an array, so that a new seed does not have XLA compile again
        arrays["seed"] = seed_words(options.pop("philox"))
    if "i32_indices" in bound.family.kinds and jax.dtypes.canonicalize_dtype(int).itemsize == 4:
        options["i32_indices"] = True
    return returned(_run(bound.family, bound.backward, tuple(options.items()), arrays))


def prepare_index(_index: Any, _num_segments: Any) -> NoReturn:
    raise TypeError("index is a JAX array; one of PyTorch, NumPy or CuPy can be prepared")


# An array of which only the shape counts is kept, so that the call runs on its device.
@functools.partial(jax.jit, static_argnums=(0, 1, 2), inline=True, keep_unused=True)
def _run(family: Family, backward: bool, options: Any, arrays: dict[str, Any]) -> Any:
    for name, array in arrays.items():
        if family.arrays[name].holds == "anything":
            arrays[name] = jnp.zeros((*array.shape, 0), bool)
    bound = Call(family, dict(options), arrays, backward)
    return derivatives.run(bound) if backward else rules.forward(bound, derivatives.run)
