"""Has each device run a call on its own rows, once XLA has chosen how the arrays are sharded."""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.experimental.xla_metadata import set_xla_metadata

from softlight._frontends.call import Call
from softlight._frontends.jax import ffi, scores
from softlight._frontends.jax.layout import Layout, Operand, Rows
from softlight._frontends.tables import FAMILIES

# For each axis of a layout that is split, the axes of the mesh that split it, the slowest first.
_Splits: TypeAlias = dict[int | None, tuple[str, ...]]


def whole_axes(call: Call, rows: Rows, folds: bool) -> frozenset[int]:
    """The axes that must not be split between devices."""
    if "seed" in call.arrays and not folds and "dropout" not in call.family.kinds:
        return frozenset(range(len(rows.shape)))  # the kernel counts the rows from 0 for its draw
    return frozenset(rows.row_axes)


def whole(layout: Layout, *arrays: Any) -> list[Any]:
    return ffi.run(layout.call(arrays), layout.outputs, layout.depth)


def without_mesh() -> Any:
    """A context for code that runs on one device's block."""
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))


@functools.lru_cache(maxsize=1024)
def partitioned(layout: Layout) -> Any:
    """The call as a jaxpr that XLA can partition."""
    function: Any = custom_partitioning(lambda *arrays: whole(layout, *arrays))
    function.def_partition(
        functools.partial(_partition, layout), decode_shardings=False, sharding_rule=_rule(layout)
    )
    types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in layout.inputs]
    # The program must name the options, or JAX's disk cache could take one call for another.
    with without_mesh(), set_xla_metadata(softlight=repr(layout)):
        return jax.make_jaxpr(lambda *arrays: function(*arrays))(*types)


def _rule(layout: Layout) -> Any:
    """Tells XLA which axes are the same, so that a sharding spreads from one array to the rest."""

    def factors(operand: Operand) -> Any:
        axes = enumerate(operand.axes)
        return ArrayMapping(*(f"{operand.name}{at}" if a is None else f"a{a}" for at, a in axes))

    return SdyShardingRule((*map(factors, layout.inputs),), (*map(factors, layout.outputs),))


def _partition(layout: Layout, _mesh: Any, inputs: Any, outputs: Any) -> Any:
    """Shards the call like its most finely split array. XLA reshards the others to match."""
    pairs = zip((*layout.inputs, *layout.outputs), (*inputs, *outputs), strict=True)
    choices = [_splits(layout, operand, given.sharding) for operand, given in pairs]
    mesh, splits = max(choices, key=lambda each: _count(each[0], sum(each[1].values(), ())))

    def shardings(operands: Sequence[Operand]) -> list[Any]:
        return [jax.NamedSharding(mesh, jax.P(*map(splits.get, each.axes))) for each in operands]

    def run_block(*arrays: Any) -> list[Any]:
        with without_mesh():
            return _run_block(layout, mesh, splits, layout.call(arrays))

    return mesh, run_block, shardings(layout.outputs), tuple(shardings(layout.inputs))


def _count(mesh: Any, names: Sequence[str]) -> int:
    return math.prod(int(mesh.shape[name]) for name in names)


def _splits(layout: Layout, operand: Operand, sharding: Any) -> tuple[Any, _Splits]:
    """The splits of `sharding` that give each device an equal block of whole rows."""
    mesh, steps = _mesh_of(sharding, len(operand.shape))
    splits: _Splits = {}
    for at, axis in enumerate(operand.axes):
        names = sorted((n for n in steps if steps[n][at]), key=lambda n: -steps[n][at])
        while operand.shape[at] % _count(mesh, names):
            names.pop()
        if names and axis is not None and axis not in layout.whole:
            splits[axis] = tuple(names)
    return mesh, splits


def _mesh_of(sharding: Any, rank: int) -> tuple[Any, dict[str, Any]]:
    """A mesh for `sharding`, and how far a step along each of its axes moves a device's block.

    The caller's own mesh will not do: after a reshape, XLA may shard by part of one of its axes.
    """
    count = sharding.num_devices
    blocks = sharding.devices_indices_map((count,) * rank)
    starts = np.array([[each.start or 0 for each in block] for block in blocks.values()], int)
    sizes: list[int] = []
    steps = {}
    while (stride := math.prod(sizes)) < count:
        line = starts[::stride] - starts[0]
        divisors = [size for size in range(2, len(line) + 1) if len(line) % size == 0]
        even = [n for n in divisors if (line[:n] == np.outer(range(n), line[1])).all()]
        steps[f"m{len(sizes)}"] = line[1] * (np.count_nonzero(line[1]) == 1)
        sizes.append(max(even, default=divisors[0]))
    devices = np.array([*blocks]).reshape(sizes[::-1])
    return jax.sharding.Mesh(devices, [*steps][::-1]), steps


def _run_block(layout: Layout, mesh: Any, splits: _Splits, call: Call) -> list[Any]:
    def block(shape: Sequence[int], axes: Sequence[int | None]) -> tuple[int, ...]:
        counts = (_count(mesh, splits.get(axis, ())) for axis in axes)
        return tuple(size // count for size, count in zip(shape, counts, strict=True))

    axes = range(layout.depth, len(layout.shape))
    sizes = block(layout.shape[layout.depth :], axes)
    starts = [
        jax.lax.axis_index(splits[axis]) * size if axis in splits else np.int32(0)
        for axis, size in zip(axes, sizes, strict=True)
    ]
    if any(axis in splits for axis in axes):
        call = _with_own_dropout(layout, call, starts, sizes)
    if scores.has_band(call) and axes[-2] in splits:
        call = _with_own_band(layout, call, starts[-2], sizes[-2])

    # The gradient of an array that devices share is summed over them, and then rounded.
    outputs, sharers = [], []
    for each in layout.outputs:
        names = sum((names for axis, names in splits.items() if axis not in each.axes), ())
        dtype = np.dtype(np.float32) if names and each.dtype.itemsize < 4 else each.dtype
        outputs.append(each._replace(shape=block(each.shape, each.axes), dtype=dtype))
        sharers.append(names)
    values = ffi.run(call, outputs, layout.depth)
    return [
        jax.lax.psum(value, names).astype(each.dtype) if names else value
        for value, names, each in zip(values, sharers, layout.outputs, strict=True)
    ]


def _with_own_dropout(layout: Layout, call: Call, starts: Any, sizes: tuple[int, ...]) -> Call:
    """An element's draw depends on its place in the whole, so a block takes a ready mask."""
    seed, shape = call.arrays.get("seed"), layout.shape[layout.depth :]
    if seed is None or not call.options.get("dropout") or seed.dtype == np.bool_:
        return call
    batch, count = seed.shape[: layout.depth], math.prod(shape)
    if seed.dtype != np.uint8:
        like = jnp.zeros((*(1 for _ in batch), *shape, 0), bool)
        options = {"p": call.option("dropout"), "packed": True}
        draw = Call(FAMILIES["dropout_mask"], options, {"like": like, "seed": seed})
        packed = Operand("mask", (*batch, -(-count // 8)), np.dtype(np.uint8), ())
        (seed,) = ffi.run(draw, [packed], layout.depth)
    kept = scores.unpacked(seed, batch, shape)
    starts = [*(np.int32(0) for _ in batch), *starts]
    return call.with_arrays(seed=jax.lax.dynamic_slice(kept, starts, (*batch, *sizes)))


def _with_own_band(layout: Layout, call: Call, start: Any, queries: int) -> Call:
    """`diagonal` is one number for all devices, so a block of the queries takes a mask."""
    band = scores.band(call, layout.shape, start + jnp.arange(queries, dtype=np.int32))
    mask = call.arrays.get("mask", jnp.ones((1,) * layout.depth, bool))
    mask = jnp.expand_dims(mask, [layout.depth + at for at in range(len(layout.shape) - mask.ndim)])
    options = {name: each for name, each in call.options.items() if name not in scores.BAND}
    mask &= jax.lax.broadcast_to_rank(band, mask.ndim)
    return call._replace(options=options).with_arrays(mask=mask)
