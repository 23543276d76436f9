"""A call of any family as one primitive of JAX's: its types, its vmap and its lowering.

`derivatives` gives it its derivative.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.extend.mlir import lower_with_sharding_in_types
from jax.interpreters import batching, mlir

from softlight._frontends.call import Call
from softlight._frontends.jax import ffi, sharding
from softlight._frontends.jax.layout import Layout, Rows


def run(call: Call) -> dict[str, Any]:
    """Returns the outputs by name. It raises at once what the handler would refuse.

    An array that the call does not read may be only a type.
    """
    description = ffi.describe(call)
    given = {name: each for name, each in call.arrays.items() if not isinstance(each, ShapedArray)}
    rows = Rows(call.family, ffi.source_shape(call), description.row_axes)
    outputs = []
    for output in description.outputs:
        shape, dtype = ffi.output_type(output, call)
        is_records = call.family.arrays[output.name].extent == "records"
        outputs.append(
            rows.operand(output.name, rows.records(*shape) if is_records else shape, dtype)
        )
    layout = Layout(
        call.family,
        tuple(call.options.items()),
        call.backward,
        call.wanted,
        tuple(rows.operand(name, each.shape, each.dtype) for name, each in given.items()),
        tuple(outputs),
        tuple((name, each) for name, each in call.arrays.items() if name not in given),
        rows.shape,
        sharding.whole_axes(call, rows, description.folds),
    )
    # Outside the primitive, so that JAX sums the gradient of an array that devices share.
    values = _bind(layout, [*vary_alike(given).values()])
    return {each.name: value for each, value in zip(outputs, values, strict=True)}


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


def _bind(layout: Layout, arrays: Sequence[Any]) -> list[Any]:
    # JAX tells a lowering of the devices only if it sees custom_partitioning in the program.
    return list(primitive.bind(*arrays, layout=layout, program=sharding.partitioned(layout)))


def _types(*arrays: Any, layout: Layout, **_: Any) -> list[Any]:
    """On a mesh with explicit axes, each axis is sharded as in the first input that shards it."""
    meshes = (each.sharding.mesh for each in arrays if not each.sharding.mesh.empty)
    mesh = next(meshes, jax.sharding.get_abstract_mesh())
    found: dict[int | None, tuple[str, ...]] = {None: ()}
    for operand, array in zip(layout.inputs, arrays, strict=True):
        for axis, entry in zip(operand.axes, array.sharding.spec, strict=True):
            names = (entry,) if isinstance(entry, str) else entry
            if names and not any(name in taken for taken in found.values() for name in names):
                found.setdefault(axis, names)
    return [
        ShapedArray(
            each.shape,
            each.dtype,
            sharding=jax.NamedSharding(mesh, jax.P(*(found.get(at) or None for at in each.axes))),
            manual_axis_type=arrays[0].manual_axis_type,
        )
        for each in layout.outputs
    ]


def _batch(arrays: Any, axes: Any, *, layout: Layout, **_: Any) -> Any:
    pairs = [*zip(arrays, axes, strict=True)]
    size = next(each.shape[axis] for each, axis in pairs if axis is not None)
    arrays = [each[None] if axis is None else jnp.moveaxis(each, axis, 0) for each, axis in pairs]
    layout = layout.batched(size, [axis is not None for axis in axes])
    return _bind(layout, arrays), [0] * len(layout.outputs)


def _lower(context: Any, *values: Any, layout: Layout, program: Any) -> list[Any]:
    module = context.module_context
    # XLA's Shardy calls back into Python to partition a call. It cannot from an exported program,
    # nor for the axes that a shard_map leaves it.
    can_partition = (
        isinstance(module.axis_context, mlir.ShardingContext)
        and module.axis_context.device_assignment is not None
        and not module.lowering_parameters.for_export
        and jax.config.jax_use_shardy_partitioner
    )
    function = jaxpr_as_fun(program) if can_partition else functools.partial(sharding.whole, layout)
    plain = [ShapedArray(each.shape, each.dtype) for each in layout.inputs]
    with sharding.without_mesh():
        results = mlir.lower_fun(function)(context.replace(avals_in=plain), *values)
    pairs = zip(results, context.avals_out, strict=True)
    return [lower_with_sharding_in_types(context, *pair) for pair in pairs]


@functools.partial(jax.jit, static_argnames=("layout", "program"))
def _compiled(*arrays: Any, layout: Layout, program: Any) -> Any:
    return primitive.bind(*arrays, layout=layout, program=program)


def _run_now(*arrays: Any, **params: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(*arrays, **params)


primitive = Primitive("softlight")
primitive.multiple_results = True
primitive.def_abstract_eval(_types)
primitive.def_impl(_run_now)
mlir.register_lowering(primitive, _lower)
batching.primitive_batchers[primitive] = _batch
