"""What the tables leave to JAX's own operations: a loss's reduction, a soft target's gradient."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from softlight._frontends.call import Call, log_softmax_of
from softlight._frontends.numpy import TYPE_NAMES
from softlight._frontends.tables import Family

_Run: TypeAlias = Callable[[Call], list[Any]]


def forward(call: Call, run: _Run) -> list[Any]:
    return _reduced(call, run) if call.reduces() else run(call)


def check_moving(family: Family, names: Iterable[str]) -> None:
    """Refuses an input that has a tangent and no gradient."""
    for name in names:
        if family.arrays[name].gradient == "refused":
            own = family.arrays[name].keyword
            raise ValueError(f"{own} has no gradient; give jax.lax.stop_gradient({own})")


def gradients(call: Call, run: _Run) -> dict[str, Any]:
    """For a backward call: the wanted gradients that the table leaves to the front end."""
    own = [name for name in call.wanted if call.family.arrays[name].gradient == "by_front_end"]
    found = {name: _GRADIENTS[call.family.name, name](call, run) for name in own}
    return {name: each for name, each in found.items() if each is not None}


def _reduced(call: Call, run: _Run) -> list[Any]:
    """The handler gives a loss for each row and XLA reduces them, so a vmap is still one call."""
    losses, *others = run(call.with_options(reduction="none"))
    total = losses.sum()
    if call.option("reduction") == "mean":
        counted = _denominator(call, losses)
        divisor = jnp.where(counted == 0, 1, counted)
        # Dividing first would flush tiny losses to 0, so it is only for a sum that overflows.
        mean = jnp.where(jnp.isinf(total), (losses / divisor).sum(), total / divisor)
        total = jnp.where(counted == 0, total * 0, mean)
    return [total, *others]


def _denominator(call: Call, losses: Any) -> Any:
    target, weight = call.arrays.get("target", losses), call.arrays.get("weight")
    limits = np.iinfo(target.dtype) if jnp.issubdtype(target.dtype, jnp.integer) else None
    counted = jnp.ones(losses.shape, bool)
    if limits and limits.min <= call.option("ignore_index") <= limits.max:
        counted = (target != call.option("ignore_index")).reshape(losses.shape)
    if "row_mask" in call.arrays:
        counted &= _kept_rows(call, losses.ndim)
    if limits is None or weight is None or weight.size == 0:
        return counted.sum().astype(losses.dtype)
    classes = target.reshape(losses.shape)
    sharding = jax.typeof(classes).sharding
    shares = weight.at[classes].get(
        mode="clip", out_sharding=sharding if any(sharding.spec) else None
    )
    return jnp.where(counted, shares, 0).sum(dtype=losses.dtype)


def _kept_rows(call: Call, rank: int) -> Any:
    """`row_mask`, with the `rank` of a result that has a value for each row."""
    kept = call.arrays["row_mask"]
    return kept.squeeze(call.option("dim")) if kept.ndim > rank else kept


def _soft_target_gradient(call: Call, run: _Run) -> Any:
    """A class of probability 0 gets 0, not an infinity."""
    if "grad_loss" not in call.arrays:
        return None
    grad, weight = call.arrays["grad_loss"], call.arrays.get("weight")
    (logs,) = run(log_softmax_of(call, TYPE_NAMES[grad.dtype.name]))
    axis = call.option("dim") % logs.ndim
    factor = jnp.expand_dims(grad, axis) * (call.option("label_smoothing") - 1)
    if weight is not None:
        along = [-1 if at == axis else 1 for at in range(logs.ndim)]
        factor = factor * weight.astype(factor.dtype).reshape(along)
    gradient = jnp.where(logs == -jnp.inf, 0, logs) * factor
    if "row_mask" in call.arrays:
        kept = jnp.broadcast_to(_kept_rows(call, grad.ndim), grad.shape)
        gradient = jnp.where(jnp.expand_dims(kept, axis), gradient, 0)
    return gradient.astype(call.arrays["target"].dtype)


_GRADIENTS = {("loss", "target"): _soft_target_gradient}
