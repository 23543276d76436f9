"""Calls on sharded arrays, beside the same on one device. test_jax_sharding.py runs this.

It needs XLA_FLAGS=--xla_force_host_platform_device_count=4, and so a process of its own.
Its arguments are names of `CHECKS`, and by default it runs them all.
"""

import contextlib
import functools
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import P
from jax.sharding import AxisType

import softlight as sl

RANDOM = np.random.default_rng(0)
ROWS, SUM = P("a", "b"), {"all-reduce"}
MESHES = {
    kind.name: jax.make_mesh((2, 2), ("a", "b"), (kind, kind))
    for kind in (AxisType.Auto, AxisType.Explicit)
}


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def collectives(compiled):
    kinds = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"
    return set(re.findall(rf" ({kinds})(?:-start)?\(", compiled.as_text()))


def with_gradients(call):
    """The results, and the gradients of the arrays of floats that it is given."""

    def both(*arrays):
        def loss(*arrays):
            results = jax.tree.leaves(call(*arrays))
            return sum(jnp.sin(each).sum() for each in results if each.dtype.kind == "f"), results

        floats = [at for at, each in enumerate(arrays) if each.dtype == np.float32]
        gradients, results = jax.grad(loss, floats, has_aux=True)(*arrays)
        return *results, *gradients

    return both


def check(mesh, function, given, allowed=(), specs=None, is_set=True):
    """`given` has (array, spec). With `allowed` None, XLA may move what it likes."""
    expected = jax.tree.leaves(jax.jit(function)(*(array for array, _ in given)))
    arrays = [jax.device_put(array, jax.NamedSharding(mesh, spec)) for array, spec in given]
    with jax.set_mesh(mesh) if is_set else contextlib.nullcontext():
        compiled = jax.jit(function).lower(*arrays).compile()
        found = jax.tree.leaves(compiled(*arrays))
    for own, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, right, rtol=2e-5, atol=2e-5, strict=True)
    if allowed is not None:
        assert collectives(compiled) == set(allowed), collectives(compiled)
    for own, spec in zip(found, specs, strict=True) if specs else ():
        assert own.sharding.is_equivalent_to(jax.NamedSharding(mesh, spec), own.ndim), own.sharding


X = normal(4, 6, 13)
WIDE = normal(4, 6, 260)  # rows that are long enough for a loss to keep records
CLASSES = RANDOM.integers(5, size=(4, 6), dtype=np.int32)


def plain(mesh):
    call = functools.partial(sl.softmax, return_lse=True)
    check(mesh, with_gradients(call), [(X, ROWS)], specs=[ROWS] * 3, is_set=False)


def broadcast_options(mesh):
    def call(x, bias, second, temperature, sink, mask, lengths):
        options = {"temperature": temperature, "sink": sink, "mask": mask, "lengths": lengths}
        return sl.log_softmax(x, bias=[bias, second], softcap=3.0, **options)

    specs = [ROWS, P("b"), P(), P("a"), P(None, "b")]
    floats = [X, normal(6, 13), normal(13), 1 + normal(4, 1) ** 2, normal(1, 6, 1)]
    others = [(np.ones((4, 1, 13), bool), P("a")), (np.full((4, 6), 13, np.int32), ROWS)]
    check(
        mesh, with_gradients(call), [*zip(floats, specs, strict=True), *others], SUM, [ROWS, *specs]
    )


def attention(mesh):
    """The band and dropout both depend on an element's place in the whole."""

    def call(x, bias, mask, key):
        options = {"causal": True, "window": (4, 2), "dropout": 0.3, "seed": key}
        return sl.softmax(x, bias=bias, mask=mask, return_undropped=True, **options)

    given = [(X, ROWS), (normal(13), P()), (normal(13) > -1, P()), (jax.random.PRNGKey(3), P())]
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        check(mesh, with_gradients(call), given, SUM, [ROWS, ROWS, ROWS, P()])


def vmap(mesh):
    def call(x, bias, key):
        return sl.softmax(x, 0, bias=bias, dropout=0.5, seed=key)

    keys = jax.random.split(jax.random.PRNGKey(0), 4)
    given = [(X.mT, P("a", None, "b")), (normal(13, 1), P()), (keys, P("a"))]
    specs = [given[0][1], given[0][1], P()]
    check(mesh, with_gradients(jax.vmap(call, (0, None, 0))), given, SUM, specs)


def along_the_row(mesh):
    given = [(WIDE, P("a", None, "b")), (normal(260), P("b"))]
    call = with_gradients(lambda x, bias: sl.softmax(x, bias=bias))
    check(mesh, call, given, None, [given[0][1], given[0][1], P("b")])


def losses(mesh):
    def call(x, teacher, target, kept):
        weight = np.linspace(1, 2, 260, dtype=np.float32)
        return (
            sl.cross_entropy(x, target, dim=-1, weight=weight, label_smoothing=0.1, row_mask=kept),
            sl.js_divergence(x, teacher, row_mask=kept),
            *sl.log_probs(x.transpose(0, 2, 1), target, dim=1, entropy=True),
        )

    given = [(WIDE, ROWS), (normal(*WIDE.shape), ROWS), (CLASSES, ROWS), (CLASSES > 0, ROWS)]
    check(mesh, with_gradients(call), given, SUM, [P(), P(), *[ROWS] * 4])


def selections_and_segments(mesh):
    def call(x, top_k, seeds):
        return (
            sl.sample(x, top_k=top_k, seed=seeds),
            sl.truncated_softmax(x, top_k=top_k),
            *sl.topk_softmax(x, 3, return_lse=True),
            sl.segment_softmax(x, index=np.arange(13) % 3, dim=2),
            sl.log_probs(x, top_k),
        )

    seeds = jax.random.split(jax.random.PRNGKey(0), (4, 6))
    given = [(X, ROWS), (CLASSES + 1, ROWS), (seeds, ROWS)]
    check(mesh, with_gradients(call), given, specs=[ROWS] * 8)


def a_narrow_gradient_is_rounded_once(mesh):
    gradient = jax.jit(jax.grad(lambda bias, x: jnp.square(sl.softmax(x, bias=bias)).sum()))
    bias, x = jnp.ones(13, jnp.bfloat16), jax.device_put(X, jax.NamedSharding(mesh, ROWS))
    np.testing.assert_array_equal(gradient(bias, x), gradient(bias, X))


def one_seed(mesh):
    check(mesh, lambda x: sl.sample(x, seed=5), [(X, ROWS)], None, [ROWS])


def higher_derivatives():
    mesh = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Explicit, AxisType.Auto))

    def call(x, target):
        def loss(x):
            y = sl.softmax(x, causal=True) + sl.segment_softmax(x, index=np.arange(13) % 3, dim=2)
            return sl.log_probs(y, target).sum()

        return jax.jvp(jax.value_and_grad(loss), (x,), (jnp.cos(x),))[1]

    check(mesh, call, [(X, ROWS), (CLASSES, ROWS)], SUM, [P(), ROWS])


def forward_mode_with_no_mesh_set(mesh):
    def tangent(x):
        return jax.jvp(jax.vmap(sl.softmax), (x,), (x,))[1]

    check(mesh, tangent, [(X, ROWS)], specs=[ROWS], is_set=False)


def after_a_reshape():
    """XLA splits the mesh's one axis over two of the array's. Three rows cannot be split."""
    mesh = jax.sharding.Mesh(jax.devices()[::-1], "a")

    def call(x, bias):
        return sl.softmax(x.reshape(2, 2, 6, 13), bias=bias).reshape(x.shape)

    check(mesh, with_gradients(call), [(X, P("a")), (normal(13), P())], SUM, [P("a")] * 2 + [P()])

    def uneven(x, bias):
        rows = jax.lax.with_sharding_constraint(x[:3], jax.NamedSharding(mesh, P("a")))
        return sl.softmax(rows, bias=bias)

    check(mesh, with_gradients(uneven), [(X, P("a")), (normal(13), P())], None)


def in_part_of_a_shard_map(mesh):
    def call(x):
        if jax.sharding.get_abstract_mesh().empty:
            return sl.softmax(x)
        return jax.shard_map(sl.softmax, in_specs=P("a"), out_specs=P("a"), axis_names={"a"})(x)

    check(mesh, with_gradients(call), [(X, ROWS)], None)


def outside_jit(mesh):
    x = jax.device_put(X, jax.NamedSharding(mesh, ROWS))
    y = sl.softmax(x)
    assert y.sharding.is_equivalent_to(x.sharding, 3)
    np.testing.assert_allclose(y, sl.softmax(X), rtol=1e-6)


ON_BOTH = [plain, broadcast_options, attention, vmap, along_the_row, losses]
ON_BOTH += [selections_and_segments, one_seed, in_part_of_a_shard_map, outside_jit]
ON_BOTH += [a_narrow_gradient_is_rounded_once, forward_mode_with_no_mesh_set]
CHECKS = {
    f"{each.__name__}-{kind}": functools.partial(each, mesh)
    for each in ON_BOTH
    for kind, mesh in MESHES.items()
} | {"higher_derivatives": higher_derivatives, "after_a_reshape": after_a_reshape}

if __name__ == "__main__":
    for name in sys.argv[1:] or CHECKS:
        print(name, flush=True)
        CHECKS[name]()
