"""What a loss computes, apart from its arrays and the options of its scores."""

import operator
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from softlight._axes import dim_or_axis
from softlight._core import Operation, Request
from softlight._frontends.binding import Gathering
from softlight._types import Empty

Reduction: TypeAlias = Literal["mean", "sum", "none"]
# (out, entropy, lse), with None for what the call does not ask for.
Results: TypeAlias = tuple[Any, Any, Any]


class Terms(NamedTuple):
    """The extension reads these by position, and checks them."""

    is_cross_entropy: bool
    dim: int
    ignore_index: int
    label_smoothing: float = 0.0
    z_loss: float = 0.0
    entropy: bool = False
    return_lse: bool = False
    batch_invariant: bool = False
    # PyTorch's operators and JAX's handler take only the fields above.
    reduction: Reduction = "none"
    inplace_backward: bool = False


def make_request(terms: Terms, score: tuple[Any, ...], empty: Empty = "zero") -> Request:
    options = terms.batch_invariant, False, empty, 0.0, None, terms.return_lse
    return Request(Operation.log_softmax, terms.dim, ..., score, *options)


def require_target(terms: Terms, target: Any) -> str:
    """Returns the name of the argument."""
    if target is None and terms.is_cross_entropy:
        raise TypeError("target is None; it must hold classes or probabilities")
    return "target" if terms.is_cross_entropy else "index"


def gather_inputs(
    library: Gathering, terms: Terms, logits: Any, target: Any, weight: Any
) -> tuple[Any, Any, Any]:
    """(logits, target, weight), with the last two as arrays that the extension can read."""
    name = require_target(terms, target)
    target = None if target is None else library.operand(target, name, logits)
    return logits, target, None if weight is None else library.operand(weight, "weight", logits)


def one_axis(dim: Any, axis: Any, default: int | None) -> int:
    dim = dim_or_axis(dim, axis, default)
    if isinstance(dim, bool) or not isinstance(dim, int | np.integer):
        raise TypeError(f"dim has type {type(dim).__name__}; it must be one integer")
    return operator.index(dim)


def class_axis(logits: Any, dim: Any, axis: Any) -> int:
    """Above two axes, PyTorch would take the second and a language model the last."""
    if dim is not None or not (axis is ... or axis is None):
        return one_axis(dim, axis, None)
    rank = logits.ndim if hasattr(logits, "ndim") else np.ndim(logits)
    if rank > 2:
        raise ValueError(
            f"dim is missing, and logits has {rank} axes; name the axis of the classes: "
            "dim=-1 for a language model, dim=1 as in PyTorch"
        )
    return -1


def resolve_axis(dim: int, rank: int) -> int:
    """For the code that needs the axis before the extension has seen it."""
    if rank == 0:
        raise ValueError("got an array of no axes; dim needs one")
    if not -rank <= dim < rank:
        raise IndexError(
            f"dim {dim} is out of range; an array of {rank} axes allows {-rank} to {rank - 1}"
        )
    return dim % rank


def row_shape(shape: Any, axis: int, keepdim: bool = False) -> tuple[Any, ...]:
    return (*shape[:axis], *((1,) if keepdim else ()), *shape[axis + 1 :])


def pick_count(terms: Terms, logits: Any, target: Any, soft: bool) -> Any:
    """The classes that `target` names in each row."""
    if target is None or soft:
        return 0
    has_class_axis = not terms.is_cross_entropy and target.ndim == logits.ndim
    return target.shape[terms.dim] if has_class_axis else 1


def returned(results: Results) -> Any:
    present = [result for result in results if result is not None]
    return present[0] if len(present) == 1 else tuple(present)
