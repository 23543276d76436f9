"""Makes a call of any family through XLA's FFI; extension/jax/xla.cpp is the other side.

JAX allows 64 bits only on request, so a seed or a record of int64 is held as pairs of uint32.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray

from softlight import _core
from softlight._frontends import call as calls
from softlight._frontends.call import Call, Description, Facts, Output
from softlight._frontends.numpy import TYPE_NAMES
from softlight._frontends.packed import pack
from softlight._frontends.tables import FAMILIES

_DTYPES = {short: name for name, short in TYPE_NAMES.items()}


def describe(call: Call) -> Description:
    return calls.describe(call, {name: _facts(call, name) for name in call.arrays})


def run(call: Call) -> dict[str, Any]:
    """Returns the outputs by name. It raises at once what the handler would refuse.

    An array that the call does not read may be only a type.
    """
    outputs = describe(call).outputs
    given = {name: each for name, each in call.arrays.items() if not isinstance(each, ShapedArray)}
    given = vary_alike(given)
    types = [_type_of(output, call.with_arrays(**given)) for output in outputs]
    arrays, text, numbers, integers = pack(call._replace(arrays=given))
    lists = {
        "numbers": np.array(numbers, np.float64),
        "integers": np.array(integers, np.int64),
        "last_shape": np.array(types[-1].shape, np.int64),
    }
    names = [output.name for output in outputs]
    values = jax.ffi.ffi_call(f"softlight_{call.family.name}", types, vmap_method="expand_dims")(
        *arrays,
        family=call.family.name,
        direction="backward" if call.backward else "forward",
        text=text,
        results=" ".join(names),
        **{name: each for name, each in lists.items() if each.size},
    )
    return dict(zip(names, values, strict=True))


def vary_alike(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Under `shard_map`, marks each array as varying along every mesh axis that any does."""
    own = {name: jax.typeof(each).manual_axis_type.varying for name, each in arrays.items()}
    everyone = frozenset().union(*own.values())
    return {
        name: jax.lax.pcast(array, (*everyone - own[name],), to="varying")
        if own[name] != everyone
        else array
        for name, array in arrays.items()
    }


def _facts(call: Call, name: str) -> Facts:
    shape, dtype = call.arrays[name].shape, call.arrays[name].dtype.name
    if dtype == "uint32":
        shape, dtype = (*shape[:-1], shape[-1] // 2), "int64"
    if call.family.arrays[name].holds == "anything":
        shape = shape[:-1]
    return shape, TYPE_NAMES[dtype], "any"  # JAX itself sees that the devices agree


def _type_of(output: Output, call: Call) -> Any:
    """Sharded as an input of the same shape is, since a gradient must be sharded as its array."""
    shape = output.shape({name: _facts(call, name)[0] for name in call.arrays})
    dtype = np.dtype(_DTYPES[output.dtype])
    if output.dtype == "i64" and call.family.arrays[output.name].holds == "opaque":
        shape, dtype = (2 * shape[0],), np.dtype(np.uint32)
    whole = (name for name in call.arrays if call.family.arrays[name].extent == "whole")
    arrays = (call.arrays[name] for name in (output.like, *whole, *call.arrays))
    types = [each if isinstance(each, ShapedArray) else jax.typeof(each) for each in arrays]
    mesh = types[0].sharding.mesh
    if mesh.empty:
        return jax.ShapeDtypeStruct(shape, dtype)
    unsharded = jax.NamedSharding(mesh, jax.P())
    sharding = next((each.sharding for each in types if each.shape == shape), unsharded)
    manual = types[0].manual_axis_type
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding, manual_axis_type=manual)


def _register() -> None:
    if not hasattr(_core, "jax"):
        raise RuntimeError(
            "softlight was built without XLA's headers; build it again beside jaxlib"
        )
    if jax.__version_info__ < (0, 10):
        raise RuntimeError(f"JAX is {jax.__version__}; softlight needs 0.10 or later")
    for name in FAMILIES:
        jax.ffi.register_ffi_target(f"softlight_{name}", _core.jax.cpu_handler(), "cpu")
        jax.ffi.register_ffi_target(f"softlight_{name}", _core.jax.gpu_handler(), "CUDA")


_register()
