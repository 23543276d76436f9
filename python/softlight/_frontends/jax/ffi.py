"""Makes a call of any family through XLA's FFI; extension/jax/xla.cpp is the other side.

JAX allows 64 bits only on request, so a seed or a record of int64 is held as pairs of uint32.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from softlight import _core
from softlight._frontends import call as calls
from softlight._frontends.call import Call, Description, Facts, Output
from softlight._frontends.jax.layout import Operand
from softlight._frontends.numpy import TYPE_NAMES
from softlight._frontends.packed import pack
from softlight._frontends.tables import FAMILIES

_DTYPES = {short: name for name, short in TYPE_NAMES.items()}


def describe(call: Call) -> Description:
    return calls.describe(call, {name: _facts(call, name) for name in call.arrays})


def output_type(output: Output, call: Call) -> tuple[tuple[int, ...], Any]:
    """Its shape and dtype in JAX."""
    shape = output.shape({name: _facts(call, name)[0] for name in call.arrays})
    if output.dtype == "i64" and call.family.arrays[output.name].holds == "opaque":
        return (2 * shape[0],), np.dtype(np.uint32)
    return shape, np.dtype(_DTYPES[output.dtype])


def run(call: Call, outputs: Sequence[Operand], depth: int) -> list[Any]:
    """On one device. The first `depth` axes of every array are those of vmaps."""

    def for_handler(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        is_flat = call.family.arrays[name].extent == "records"
        return (*shape[:depth], math.prod(shape[depth:])) if is_flat else shape

    given = {
        name: each.reshape(for_handler(name, each.shape)) for name, each in call.arrays.items()
    }
    types = [
        jax.ShapeDtypeStruct(for_handler(each.name, each.shape), each.dtype) for each in outputs
    ]
    arrays, text, numbers, integers = pack(call._replace(arrays=given))
    lists = {
        "numbers": np.array(numbers, np.float64),
        "integers": np.array(integers, np.int64),
        "last_shape": np.array(types[-1].shape[depth:], np.int64),
    }
    values = jax.ffi.ffi_call(f"softlight_{call.family.name}", types)(
        *arrays,
        family=call.family.name,
        direction="backward" if call.backward else "forward",
        text=text,
        results=" ".join(each.name for each in outputs),
        **{name: each for name, each in lists.items() if each.size},
    )
    return [value.reshape(each.shape) for value, each in zip(values, outputs, strict=True)]


def source_shape(call: Call) -> tuple[int, ...]:
    return tuple(
        call._replace(arrays={name: _facts(call, name)[0] for name in call.arrays}).source()
    )


def _facts(call: Call, name: str) -> Facts:
    shape, dtype = call.arrays[name].shape, call.arrays[name].dtype.name
    if call.family.arrays[name].extent == "records":
        shape = (math.prod(shape),)
    if dtype == "uint32":
        shape, dtype = (*shape[:-1], shape[-1] // 2), "int64"
    if call.family.arrays[name].holds == "anything":
        shape = shape[:-1]
    return shape, TYPE_NAMES[dtype], "any"  # JAX itself sees that the devices agree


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
