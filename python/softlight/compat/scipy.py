"""`scipy.special`'s softmax, log_softmax and logsumexp, for real input. SciPy is not needed."""

import operator
import warnings
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

import softlight
from softlight._frontends.ambiguity import holds_masked

__all__ = ["log_softmax", "logsumexp", "softmax"]

_Array: TypeAlias = NDArray[Any]
_Axis: TypeAlias = int | tuple[int, ...] | None


def _names_no_axis(axis: _Axis) -> bool:
    return isinstance(axis, tuple) and not axis


def _plain(axis: _Axis) -> _Axis:
    """NumPy also takes a 0-d array for an axis."""
    if isinstance(axis, tuple):
        return tuple(map(operator.index, axis))
    return operator.index(axis) if isinstance(axis, np.ndarray) else axis


def _warn_if_masked(scores: ArrayLike, name: str) -> None:
    if holds_masked(scores):
        warnings.warn(
            f"{name} has masked elements, and they count like the others, as in SciPy; "
            "to leave them out, fill them with -inf",
            stacklevel=3,
        )


def _zero_where_masked(weights: Any) -> Any:
    if not holds_masked(weights):
        return weights
    if isinstance(weights, list | tuple):
        return list(map(_zero_where_masked, weights))
    return weights.filled(0)


def softmax(x: ArrayLike, axis: _Axis = None) -> Any:
    """`exp(x) / sum(exp(x))` over `axis`, by default over all axes."""
    _warn_if_masked(x, "x")
    x, axis = np.asarray(x), _plain(axis)
    if _names_no_axis(axis):
        return softmax(x[None], 0)[0]
    return softlight.softmax(x, axis, empty="nan")[()]


def log_softmax(x: ArrayLike, axis: _Axis = None) -> Any:
    """`log(softmax(x, axis))`, computed without underflow."""
    _warn_if_masked(x, "x")
    x, axis = np.asarray(x), _plain(axis)
    if _names_no_axis(axis):
        return log_softmax(x[None], 0)[0]
    result, lse = softlight.log_softmax(x, axis, empty="nan", return_lse=True)
    if np.isposinf(lse).any():
        # In a row with +inf, SciPy gives -inf for the other elements and softlight gives NaN.
        result[np.isposinf(x.max(axis, keepdims=True)) & (x != np.inf)] = -np.inf
    return result[()]


def logsumexp(
    a: ArrayLike,
    axis: _Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """`log(sum(b * exp(a)))` over `axis`, by default over all axes.

    A negative sum gives NaN. With `return_sign`, the result is `(log(abs(sum)), sign)` instead.
    A masked weight counts as 0.
    """
    _warn_if_masked(a, "a")
    scores, *weights = _promoted(a) if b is None else _promoted(a, _zero_where_masked(b))
    axis = _plain(axis)
    if _names_no_axis(axis):
        scores, weights = scores[None], [array[None] for array in weights]
        axis, keepdims = 0, False
    dtype = scores.dtype
    if weights and 0 in scores.strides:
        scores = +scores  # or the weights alone would decide the result's order in memory
    with np.errstate(all="ignore"):
        if weights and (weights[0] < 0).any():
            result, sign = _signed(scores, weights[0], axis, keepdims)
            result = result if return_sign else np.where(sign < 0, np.nan, result)
            result, sign = result.astype(dtype), sign.astype(dtype)
        else:
            if weights:
                scores = _shown(scores, weights[0]) + np.log(weights[0], dtype=np.float64)
            result = softlight.logsumexp(scores, axis, keepdims=keepdims, dtype=dtype)
            sign = _sign_of_sum(result, scores.size) if return_sign else result
    return (result[()], sign[()]) if return_sign else result[()]


def _promoted(*values: ArrayLike) -> list[_Array]:
    """Arrays of one float type and one shape, with at least one axis."""
    # As in NumPy's arithmetic, a Python number takes on the type of the array beside it.
    operands = [v if isinstance(v, int | float) else np.asarray(v) for v in values]
    dtype = np.result_type(*operands, 1.0)
    if dtype.type not in (np.float16, np.float32, np.float64):
        raise TypeError(f"a and b come to dtype {dtype}; integers and float16 to 64 are allowed")
    return list(np.broadcast_arrays(*(np.atleast_1d(np.asarray(v, dtype)) for v in operands)))


def _shown(a: _Array, b: _Array) -> _Array:
    """A weight of 0 hides its term, even an infinite or NaN one."""
    return np.where(b == 0, -np.inf, a)


def _sign_of_sum(logarithm: _Array, terms: int) -> _Array:
    if terms == 0:
        return np.full_like(logarithm, -1)  # as SciPy has it
    return np.where(np.isnan(logarithm), logarithm, logarithm != -np.inf)


def _signed(a: _Array, b: _Array, axis: _Axis, keepdims: bool) -> tuple[_Array, _Array]:
    """The logarithm of |sum(b * exp(a))|, and the sum's sign.

    The terms are summed directly: a difference of two logsumexps would miss exact cancellation.
    """
    scores = _shown(a, b).astype(np.float64)
    top = scores.max(axis, keepdims=True)
    shift = np.where(np.isfinite(top), top, 0)
    terms = b * np.exp(scores - shift)
    # The largest scores stay apart, so that a result near 0 keeps its digits.
    lead = np.where(scores == top, terms, 0).sum(axis, keepdims=True)
    rest = np.where(scores == top, 0, terms).sum(axis, keepdims=True)
    result = shift + np.where(
        np.abs(rest) < np.abs(lead) / 2,
        np.log(np.abs(lead)) + np.log1p(rest / lead),
        np.log(np.abs(lead + rest)),
    )
    sign = np.sign(lead + rest)
    return (result, sign) if keepdims else (result.squeeze(axis), sign.squeeze(axis))
