"""Each family's backward call in JAX's own operations, for forward mode and higher derivatives.

For a call that saved its input, JAX differentiates a formula for the results; their values still
come from the kernels. The kernels also decide what dropout and a cut keep, which has no derivative.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from softlight._frontends.call import Call, log_softmax_of
from softlight._frontends.jax import ffi, operation
from softlight._frontends.jax.scores import Scores, arithmetic_type, unpacked
from softlight._frontends.tables import FAMILIES, gradient_of

_Arrays: TypeAlias = dict[str, Any]


def backward(call: Call) -> _Arrays:
    """What `operation.run` gives for a backward call."""
    outputs = ffi.describe(call).outputs
    types = {name: each for name, each in call.arrays.items() if isinstance(each, ShapedArray)}
    arrays = {name: each for name, each in call.arrays.items() if name not in types}

    def run(arrays: _Arrays) -> _Arrays:
        own = call.with_arrays(**arrays)
        formula = _from_inputs if call.family.first in arrays else _FROM_RESULTS[call.family.name]
        # The caller's settings are not meant for these.
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            found = formula(own)
        wanted = {each.name: ffi.output_type(each, own) for each in outputs}
        return {name: found[name].reshape(shape).astype(t) for name, (shape, t) in wanted.items()}

    mesh = jax.typeof(call.source()).sharding.mesh
    if not mesh.explicit_axes:
        return run(arrays)
    # With explicit axes, JAX would ask how to shard the result of each gather and scatter.
    likes = {each.name: types.get(each.like) or jax.typeof(arrays[each.like]) for each in outputs}
    shardings = {}
    for each in outputs:
        spec = enumerate(likes[each.name].sharding.spec)
        kept = (entry for axis, entry in spec if axis not in each.without)
        shardings[each.name] = jax.NamedSharding(mesh, jax.P(*kept))
    automatic = jax.sharding.auto_axes(run, axes=mesh.explicit_axes, out_sharding=shardings)
    return dict(automatic(arrays))


def _from_inputs(call: Call) -> _Arrays:
    def results(moving: _Arrays) -> _Arrays:
        found = _RESULTS[call.family.name](call.with_arrays(**moving))
        return {name: each for name, each in found.items() if gradient_of(name) in call.arrays}

    found, pull_back = jax.vjp(results, {name: call.arrays[name] for name in call.gradient_names()})
    upstream = {
        name: call.arrays[gradient_of(name)].reshape(each.shape).astype(each.dtype)
        for name, each in found.items()
    }
    # A backward call `with_loss` gives a result too.
    return {**found, **{gradient_of(name): each for name, each in pull_back(upstream)[0].items()}}


def _dense(call: Call) -> _Arrays:
    logs, lse = Scores(call, call.arrays["x"]).normalised()
    y = logs if call.option("operation") == "log_softmax" else jnp.exp(logs)
    return {"y": _dropped(call, y), "lse": lse, "undropped": y}


def _dense_from_y(call: Call) -> _Arrays:
    arrays, is_log = call.arrays, call.option("operation") == "log_softmax"
    scores, nothing = Scores(call, call.source()), -math.inf if is_log else 0
    y = jnp.where(scores.included, call.source(), nothing).astype(scores.real)
    counted = scores.counted(scores.sum(y != nothing) > 0)
    y = jnp.exp(y) if is_log else y
    grad = arrays["grad_y" if "grad_y" in arrays else "grad_undropped"].astype(scores.real)
    # The gradient of a score is its own term, plus y times a weight that its row shares.
    own = jnp.where(counted, _dropped(call, grad) if "grad_y" in arrays else grad, 0)
    own = own if is_log else own * y
    weight = -scores.sum(own) + (scores.aligned(arrays["grad_lse"]) if "grad_lse" in arrays else 0)
    by_bias = jnp.where(counted, own + y * weight, 0) * scores.coldness
    found = {"grad_x": by_bias * scores.scale}
    for name in {"bias", "second_bias"} & {*call.wanted}:
        found[gradient_of(name)] = _summed(by_bias, arrays[name].shape)
    if "row_sink" in call.wanted:
        # The sink's share is 1 - sum(y). Its saved value is more exact, so y gives only its slope.
        mass, sink = scores.sum(y), arrays["row_sink"]
        share = scores.aligned(arrays["sink_probability"]) - (mass - jax.lax.stop_gradient(mass))
        by_sink = jnp.where(scores.greedy, 0, weight * share)
        found["grad_row_sink"] = _summed(by_sink, scores.aligned(sink).shape).reshape(sink.shape)
    return found


def _summed(terms: Any, shape: tuple[int, ...]) -> Any:
    """Over the axes that an array of that shape broadcasts along."""
    padded = (1,) * (terms.ndim - len(shape)) + shape
    return terms.sum([axis for axis, size in enumerate(padded) if size == 1]).reshape(shape)


def _dropped(call: Call, values: Any) -> Any:
    chance, kept = call.option("dropout"), call.arrays.get("seed")
    if kept is None or chance == 0:
        return values
    if kept.dtype == np.uint8:
        kept = unpacked(kept, (), values.shape)
    elif kept.dtype != np.bool_:
        arrays = {"like": jnp.zeros((*values.shape, 0), bool), "seed": kept}
        kept = operation.run(Call(FAMILIES["dropout_mask"], {"p": chance}, arrays))["mask"]
    return jnp.where(kept, values, 0) * (1 / (1 - chance) if chance < 1 else 0)


def _loss(call: Call) -> _Arrays:
    arrays, logits = call.arrays, call.arrays["logits"]
    axis, target = call.option("dim") % logits.ndim, arrays.get("target", arrays.get("index"))
    counted = kept = is_read = _kept_rows(call)
    if target is not None and jnp.issubdtype(target.dtype, jnp.integer):
        target = target if target.ndim == logits.ndim else jnp.expand_dims(target, axis)
        if np.iinfo(target.dtype).min <= call.option("ignore_index") <= np.iinfo(target.dtype).max:
            counted = kept & (target != call.option("ignore_index"))
        counted = jnp.broadcast_to(counted, target.shape)
        # A row that is not read may hold anything, so it is excluded.
        if not (call.option("return_entropy") or call.option("return_lse")):
            is_read = counted.any(axis, keepdims=True)
    scores = Scores(_within(call, is_read).with_options(empty="zero"), logits)
    logs, lse = scores.normalised()
    found = {
        "entropy": -scores.sum(jnp.exp(logs) * _finite(logs)),
        "lse": jnp.where(kept, lse, 0),
    }
    if "target" in arrays:
        shares = jnp.where(scores.included & counted, _shares(call, scores, target), 0)
        penalty = call.option("z_loss") * jnp.where(counted, _finite(lse), 0) ** 2
        found["loss"] = penalty - scores.sum(shares * logs)
    elif "index" in arrays:
        found["loss"] = jnp.where(counted, jnp.take_along_axis(logs, target, axis, mode="clip"), 0)
    return found


def _shares(call: Call, scores: Scores, target: Any) -> Any:
    """The factor of each log-probability in its row's cross-entropy."""
    (axis,), shape, smoothing = scores.axes, scores.included.shape, call.option("label_smoothing")
    if jnp.issubdtype(target.dtype, jnp.integer):
        target = target == jax.lax.broadcasted_iota(target.dtype, shape, axis)
    count = jnp.maximum(scores.sum(scores.included), 1).astype(scores.real)
    shares = (1 - smoothing) * target.astype(scores.real) + smoothing / count
    if "weight" in call.arrays:
        shares *= jax.lax.broadcast_in_dim(call.arrays["weight"], shape, (axis,))
    return shares


def _divergence(call: Call) -> _Arrays:
    beta = call.option("beta") if call.option("operation") == "js" else int(call.option("reverse"))
    is_kl = beta in (0, 1)
    share = 1 - beta if is_kl else beta  # the teacher's
    call = _within(call, _kept_rows(call))
    own = call.with_options(
        scale=call.option("target_scale"), softcap=call.option("target_softcap")
    )
    student, _ = Scores(call, call.arrays["logits"]).normalised()
    teacher, _ = Scores(own, call.arrays["target_logits"]).normalised()

    def part(logs: Any, others: Any, share: float) -> Any:
        """What the side with those logarithms adds to the divergence."""
        is_live = (others != -math.inf).any(call.option("dim"), keepdims=True)
        lead = _finite(logs) - _finite(others)
        if not is_kl:
            excess = jax.nn.softplus(math.log((1 - share) / share) - lead)
            lead = -math.log(share) - jnp.where(others == -math.inf, 0, excess)
        return share * jnp.where(is_live, jnp.exp(logs), 0) * lead

    terms = part(teacher, student, share) + part(student, teacher, 1 - share)
    return {"loss": terms.sum(call.option("dim"))}


def _truncated(call: Call) -> _Arrays:
    logs, _ = _after_cut(call)
    return {"y": logs if call.option("log") else jnp.exp(logs)}


def _topk(call: Call) -> _Arrays:
    logs, lse = _after_cut(call)
    if call.option("renormalize"):
        logs, _ = _after_cut(call, top_k=call.option("k"))
    logs = jnp.take_along_axis(logs, call.arrays["indices"], call.option("dim"))
    return {"values": logs if call.option("log") else jnp.exp(logs), "lse": lse}


def _after_cut(call: Call, **cut: Any) -> tuple[Any, Any]:
    family, given = FAMILIES["truncated"], {"logits": call.source(), **call.arrays}
    arrays = {name: jax.lax.stop_gradient(given[name]) for name in family.inputs if name in given}
    options = {name: each for name, each in call.options.items() if name in family.kinds}
    # In the arithmetic of the forward call, since scores that tie in f32 may not in f64.
    dtype = "f64" if arithmetic_type(call) is np.float64 else "f32"
    logs = operation.run(Call(family, options | cut | {"log": True, "dtype": dtype}, arrays))["y"]
    kept = log_softmax_of(call, dtype).with_arrays(mask=logs != -math.inf)
    return Scores(kept, call.source()).normalised()


def _segments_from_y(call: Call) -> _Arrays:
    dim, temperature = call.option("dim"), call.option("temperature")
    grad, y = (
        jnp.moveaxis(call.arrays[name], dim, 0).astype(arithmetic_type(call))
        for name in ("grad_y", "y")
    )
    # A segment is named by its first place in sorted order, so every name is below len(y).
    if (offsets := call.arrays.get("offsets")) is not None:
        names = offsets[jnp.searchsorted(offsets, jnp.arange(len(y)), side="right") - 1]
    else:
        names = jnp.searchsorted(jnp.sort(call.arrays["index"]), call.arrays["index"])

    def total(terms: Any) -> Any:
        return jnp.zeros_like(terms).at[names].add(terms)[names]

    if call.option("log"):
        is_live = total((y != -math.inf).astype(y.dtype)) > 0
        by_score = jnp.where(is_live, grad - jnp.exp(y) * total(grad), 0)
    else:
        by_score = y * (grad - total(grad * y))
    slope = call.option("scale") / temperature if temperature != 0 else 0
    return {"grad_values": jnp.moveaxis(by_score * slope, 0, dim)}


def _kept_rows(call: Call) -> Any:
    """`row_mask`, in a form that broadcasts to the logits."""
    kept = jnp.asarray(call.arrays.get("row_mask", True))
    has_all = kept.ndim in (0, call.source().ndim)
    return kept if has_all else jnp.expand_dims(kept, call.option("dim"))


def _within(call: Call, rows: Any) -> Call:
    return call.with_arrays(mask=rows & call.arrays.get("mask", True))


def _finite(values: Any) -> Any:
    return jnp.where(values == -math.inf, 0, values)


_RESULTS: dict[str, Callable[[Call], _Arrays]] = {
    "dense": _dense,
    "loss": _loss,
    "divergence": _divergence,
    "truncated": _truncated,
    "topk": _topk,
}
_FROM_RESULTS = {"dense": _dense_from_y, "segments": _segments_from_y}
