"""`jax.nn`'s softmax, log_softmax and logsumexp."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from numpy.lib.array_utils import normalize_axis_tuple

import softlight

__all__ = ["log_softmax", "logsumexp", "softmax"]

_Axis: TypeAlias = int | Sequence[int] | None


def softmax(x: ArrayLike, axis: _Axis = -1, where: ArrayLike | None = None) -> jax.Array:
    """`exp(x) / sum(exp(x))` over `axis`. Where `where` is False, it is 0."""
    return _normalised(softlight.softmax, x, axis, where)


def log_softmax(x: ArrayLike, axis: _Axis = -1, where: ArrayLike | None = None) -> jax.Array:
    """The logarithm of `softmax(x, axis, where)`, without its loss of digits."""
    return _normalised(softlight.log_softmax, x, axis, where)


def logsumexp(
    a: ArrayLike,
    axis: _Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """`log(sum(b * exp(a)))` over `axis`, by default over all axes.

    A negative sum gives NaN, unless `return_sign` asks for (log of its size, its sign).
    The kernels sum only positive terms, so with `b` or a complex `a` this is JAX's own function.
    """
    if b is not None or jnp.iscomplexobj(a):
        return jax.scipy.special.logsumexp(a, axis, b, keepdims, bool(return_sign), where)
    scores, axes, mask = _rows(a, axis, where)
    result = softlight.logsumexp(scores, axes, mask=mask, keepdims=True)
    result = result[0] if keepdims else result.squeeze(axes)
    if not return_sign:
        return result
    sign = jnp.where(jnp.isnan(result), jnp.nan, (result != -jnp.inf).astype(result.dtype))
    return result, sign


def _normalised(call: Callable[..., Any], x: ArrayLike, axis: _Axis, where: Any) -> jax.Array:
    scores, axes, mask = _rows(x, axis, where)
    sink = None
    if mask is not None:
        # As in JAX, a row of -inf gives NaN but a wholly masked row does not. A sink in just those
        # rows takes all their weight.
        sink = jnp.where(mask.any(axes, keepdims=True), jnp.float32(-jnp.inf), 0)
    result: jax.Array = call(scores, axes, mask=mask, sink=sink, empty="nan")[0]
    return result


def _rows(x: ArrayLike, axis: _Axis, where: Any) -> tuple[Any, tuple[int, ...], Any]:
    """The scores, a row's axes and the mask. A new first axis lets `axis` be empty."""
    scores = jnp.asarray(x)
    scores = scores.astype(jax.eval_shape(jnp.exp, scores).dtype)
    mask = None if where is None else jnp.asarray(where)
    if mask is not None:
        scores = jnp.broadcast_arrays(scores, mask)[0]
        mask = jax.lax.broadcast_to_rank(mask, scores.ndim + 1)
    axes = range(scores.ndim) if axis is None else normalize_axis_tuple(axis, scores.ndim, "axis")
    return scores[None], (0, *(each + 1 for each in axes)), mask
