"""The softmax of a call's scores in JAX's own operations, for its derivatives only.

What must have no effect is replaced before any arithmetic: a zero derivative times NaN is NaN.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from softlight._frontends.call import Call

BAND = ("causal", "window", "diagonal")


class Scores:
    """The scores of `source`, which is x or a saved y, under the score options of `call`."""

    def __init__(self, call: Call, source: Any) -> None:
        self._call, self._source = call, source
        dim, rank = call.option("dim"), source.ndim
        listed = range(rank) if dim is None or rank == 0 else np.atleast_1d(dim).tolist()
        self.axes = tuple(sorted(axis % rank for axis in listed))
        self.real = arithmetic_type(call)
        self.included = self._inclusion()
        self.scale = call.option("scale") * (-1 if call.option("operation") == "softmin" else 1)
        temperature = self._per_row("temperature")
        # Every derivative of a greedy row is 0.
        self.greedy = temperature == 0
        self.coldness = jnp.where(self.greedy, 0, 1 / jnp.where(self.greedy, 1, temperature))

    def normalised(self) -> tuple[Any, Any]:
        """The logarithms, with a constant -inf where excluded, and the lse with its axes kept."""
        z, sink = self._z(), self._per_row("sink")
        sink = -math.inf if sink is None else jnp.where(self.greedy, stop_gradient(sink), sink)
        top = stop_gradient(jnp.maximum(z.max(self.axes, keepdims=True, initial=-math.inf), sink))
        empty = top == -math.inf
        top = jnp.where(empty, 0, top)
        total = self.sum(jnp.exp(z - top)) + jnp.exp(sink - top)
        is_nan = self._call.option("empty") == "nan"
        log = jnp.log(total + jnp.where(empty, math.nan if is_nan else 1, 0))
        logs = jnp.where(self.counted(self.sum(z != -math.inf) > 0), z - top - log, -math.inf)
        return logs, jnp.where(empty, -math.inf, top + log)

    def counted(self, live: Any) -> Any:
        """The elements that have a derivative, if the rows with some weight are `live`."""
        return self.included & live if self._call.option("empty") == "zero" else self.included

    def sum(self, values: Any) -> Any:
        return values.sum(self.axes, keepdims=True)

    def aligned(self, per_row: Any) -> Any:
        """A per-row array in the form that broadcasts to the source."""
        has_all = per_row.ndim in (0, self._source.ndim)
        return per_row if has_all else jnp.expand_dims(per_row, self.axes)

    def _z(self) -> Any:
        call = self._call
        score = jnp.where(self.included, self._source, 0).astype(self.real) * self.scale
        if (softcap := call.option("softcap")) is not None:
            score = jnp.tanh(score / softcap) * softcap
        for name in ("bias", "second_bias"):
            if name in call.arrays:
                score += jnp.where(self.included, call.arrays[name], 0).astype(self.real)
        # A score of -inf has a derivative, but adds nothing to the temperature's.
        lowest = score == -math.inf
        z = jnp.where(
            lowest,
            jnp.where(self.greedy, stop_gradient(score), score * stop_gradient(self.coldness)),
            jnp.where(lowest, 0, score) * self.coldness,
        )
        return jnp.where(self.included, z, -math.inf)

    def _inclusion(self) -> Any:
        call, shape = self._call, self._source.shape
        included = jnp.broadcast_to(call.arrays.get("mask", True), shape)
        if "lengths" in call.arrays:
            places = jax.lax.broadcasted_iota(int, shape, self.axes[0]) if self.axes else 0
            included &= places < self.aligned(call.arrays["lengths"])
        if has_band(call):
            included &= band(call, shape, jnp.arange(shape[-2], dtype=np.int32))
        return included

    def _per_row(self, name: str) -> Any:
        array, number = self._call.arrays.get("row_" + name), self._call.option(name)
        if array is not None:
            return self.aligned(array).astype(self.real)
        return None if number is None else jnp.asarray(number, self.real)


def arithmetic_type(call: Call) -> Any:
    wide = any(each.dtype == np.float64 for each in call.arrays.values())
    return np.float64 if wide or call.options.get("dtype") == "f64" else np.float32


def has_band(call: Call) -> bool:
    return bool(call.options.get("causal")) or "window" in call.options


def band(call: Call, shape: Sequence[int], queries: Any) -> Any:
    """What `causal` and `window` include for the `queries` of a source of that shape."""
    (rows, keys), diagonal = shape[-2:], call.option("diagonal")
    diagonal = keys - rows if diagonal is None else diagonal
    left, right = call.option("window") or (math.inf, math.inf)
    bounds = diagonal - left, diagonal + (min(right, 0) if call.option("causal") else right)
    lowest, highest = (max(-rows, min(each, keys)) for each in bounds)
    ahead = jnp.arange(keys, dtype=np.int32)[None] - queries[:, None]
    return (ahead >= lowest) & (ahead <= highest)


def unpacked(bits: Any, batch: Sequence[int], shape: Sequence[int]) -> Any:
    """The booleans of a packed mask, for each example of a `batch`."""
    flat = jax.lax.collapse(bits, len(batch))
    kept = jnp.unpackbits(flat, -1, math.prod(shape), bitorder="little")
    return kept.reshape((*batch, *shape)).astype(bool)
