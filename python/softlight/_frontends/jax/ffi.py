"""Calls a handler of the extension (extension/jax/call.hpp) through XLA's FFI."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from softlight._core import jax as extension

Attribute: TypeAlias = bool | int | float | tuple[int, ...]
# The shape and the dtype of an output.
Output: TypeAlias = tuple[Sequence[int], Any]


def call(
    handler: str,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Output | None],
    attributes: Mapping[str, Attribute | None],
) -> dict[str, Any]:
    """Returns the outputs by name. Whatever is None is left out, in the result too.

    It works under `jit` and `vmap`, and raises at once what the handler would refuse.
    """
    given = dict(zip(inputs, vary_alike(*inputs.values()), strict=True))
    given = {name: array for name, array in given.items() if array is not None}
    results = {name: _result(*output, given) for name, output in outputs.items() if output}
    known = {name: value for name, value in attributes.items() if value is not None}
    extension.check(handler, given | results, known)
    values = jax.ffi.ffi_call(
        f"softlight_{handler}", [*results.values()], vmap_method="expand_dims"
    )(
        *given.values(),
        handler=handler,
        arrays=" ".join([*given, *results]),
        last_rank=np.int64([*results.values()][-1].ndim),
        **{name: _exactly(value) for name, value in known.items()},
    )
    return dict(zip(results, values, strict=True))


def vary_alike(*arrays: Any) -> tuple[Any, ...]:
    """Under `shard_map`, marks each array as varying along every mesh axis that any of them does.

    Do this before a `custom_vjp`, so that JAX sums the gradient of a shared array over devices.
    """
    own = [None if each is None else jax.typeof(each).manual_axis_type.varying for each in arrays]
    everyone = frozenset().union(*filter(None, own))
    return tuple(
        array
        if axes in (None, everyone)
        else jax.lax.pcast(array, (*everyone - axes,), to="varying")
        for array, axes in zip(arrays, own, strict=True)
    )


def _result(shape: Sequence[int], dtype: Any, inputs: Mapping[str, Any]) -> Any:
    """Typed as an input of the same shape is, since a gradient must be sharded as its array."""
    types = [jax.typeof(array) for array in inputs.values()]
    mesh = types[0].sharding.mesh
    if mesh.empty:
        return jax.ShapeDtypeStruct(shape, dtype)
    whole = jax.NamedSharding(mesh, jax.P())
    sharding = next((each.sharding for each in types if each.shape == tuple(shape)), whole)
    manual = types[0].manual_axis_type
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding, manual_axis_type=manual)


def _exactly(value: Attribute) -> Any:
    """JAX would narrow a Python number to 32 bits."""
    if isinstance(value, tuple):
        return np.array(value, np.int64)
    return np.float64(value) if isinstance(value, float) else np.int64(value)


def _register() -> None:
    if not extension.entry_points:
        raise RuntimeError(
            "softlight was built without XLA's headers; build it again beside jaxlib"
        )
    if jax.__version_info__ < (0, 10):
        raise RuntimeError(f"JAX is {jax.__version__}; softlight needs 0.10 or later")
    for name in extension.handler_names():
        for platform, entry_point in extension.entry_points.items():
            jax.ffi.register_ffi_target(f"softlight_{name}", entry_point, platform)


_register()
