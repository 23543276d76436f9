"""Cross-entropy and log-probabilities. They only gather arguments for the array's library."""

import functools
import importlib
from collections.abc import Callable
from types import EllipsisType
from typing import Any

from softlight._core import loss as extension
from softlight._frontends import binding as _operands
from softlight._frontends.dispatch import front_ends
from softlight._loss.terms import (
    Reduction,
    Results,
    Terms,
    class_axis,
    gather_inputs,
    make_request,
    one_axis,
    returned,
)
from softlight._tracing import is_traced
from softlight._types import Array, Window


def cross_entropy(
    logits: Array,
    target: Array,
    *,
    dim: int | None = None,
    axis: int | EllipsisType | None = ...,
    weight: Array | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    bias: Array | list[Array] | None = None,
    temperature: float | Array = 1.0,
    sink: float | Array | None = None,
    mask: Array | None = None,
    lengths: Array | None = None,
    causal: bool = False,
    window: Window | None = None,
    diagonal: int | None = None,
    inplace_backward: bool = False,
    batch_invariant: bool = False,
    return_lse: bool = False,
) -> Any:
    """What `torch.nn.functional.cross_entropy` means, in one read of the logits.

    The options from `scale` to `diagonal` make scores of the logits, as they do for `softmax`. The
    result is f64 for f64 logits, and else f32. Autograd differentiates `logits`, probabilities in
    `target`, `bias`, `temperature` and `sink`.

    Args:
        logits: A PyTorch, NumPy, CuPy or JAX array, or a list, with any strides.
        target: A class for each row, or probabilities shaped like `logits`.
        dim: The axis of the classes. It is required if `logits` has more than two.
        axis: Another name for `dim`.
        weight: One factor for each class.
        ignore_index: A row with this target is not counted, and not read.
        reduction: "mean", "sum" or "none". A mean over no counted row is 0.
        label_smoothing: The share of the target that is spread over the included classes.
        z_loss: Adds this times `logsumexp ** 2` for each counted row.
        inplace_backward: Unsafe if something reads the logits later without autograd's knowledge,
            as a checkpoint's closure does: it silently gets their gradient instead. The option
            lets PyTorch's backward pass write that gradient over `logits`.
        batch_invariant: Make a row's bits depend on that row's values alone.
        return_lse: Return `(loss, lse)`, with the logsumexp of every row, ignored or not.
    """
    terms = Terms(
        True,
        class_axis(logits, dim, axis),
        ignore_index,
        label_smoothing,
        z_loss,
        False,
        return_lse,
        batch_invariant,
        reduction,
        inplace_backward,
    )
    score = scale, softcap, bias, temperature, sink, mask, lengths, causal, window, diagonal
    return _run(terms, logits, target, weight, score)


def log_probs(
    logits: Array,
    index: Array | None,
    *,
    dim: int = -1,
    axis: int | EllipsisType = ...,
    ignore_index: int = -100,
    entropy: bool = False,
    scale: float = 1.0,
    softcap: float | None = None,
    bias: Array | list[Array] | None = None,
    temperature: float | Array = 1.0,
    sink: float | Array | None = None,
    mask: Array | None = None,
    lengths: Array | None = None,
    causal: bool = False,
    window: Window | None = None,
    diagonal: int | None = None,
    inplace_backward: bool = False,
    batch_invariant: bool = False,
) -> Any:
    """`log_softmax(logits)` at `index`, and shaped like it, in one read of the logits.

    The options from `scale` to `diagonal` make scores of the logits, as they do for `softmax`.
    A `temperature` of 0 gives the logarithm of greedy softmax, with a gradient of 0. Results are
    f64 for f64 logits, and else f32.

    Args:
        logits: A PyTorch, NumPy, CuPy or JAX array, or a list, with any strides.
        index: Integers, shaped like `logits` with `dim` removed or of any size. With None, the call
            returns only the entropy.
        dim: The axis of the classes.
        axis: Another name for `dim`.
        ignore_index: Where `index` holds this, the result is 0.
        entropy: Return `(log_probs, entropy)`, with the entropy of every row, ignored or not.
        inplace_backward: Unsafe if something reads the logits later without autograd's knowledge,
            as a checkpoint's closure does: it silently gets their gradient instead. The option
            lets PyTorch's backward pass write that gradient over `logits`.
        batch_invariant: Make a row's bits depend on that row's values alone.
    """
    terms = Terms(
        False,
        one_axis(dim, axis, -1),
        ignore_index,
        entropy=index is None or entropy,
        batch_invariant=batch_invariant,
        inplace_backward=inplace_backward,
    )
    score = scale, softcap, bias, temperature, sink, mask, lengths, causal, window, diagonal
    return _run(terms, logits, index, None, score)


def _run(terms: Terms, logits: Any, target: Any, weight: Any, score: tuple[Any, ...]) -> Any:
    if is_traced(logits, target, weight, *score[2:7]):
        from softlight._loss import traced

        return returned(traced.run(terms, logits, target, weight, score))
    return returned(_runners[type(logits)](terms, logits, target, weight, score))


def _run_without_autograd(
    library: _operands.Library,
    terms: Terms,
    logits: Any,
    target: Any,
    weight: Any,
    score: tuple[Any, ...],
) -> Results:
    request = make_request(terms, score)
    inputs = gather_inputs(library, terms, logits, target, weight)
    operands = _operands.gather(library, request, logits, target is not None)
    return extension.forward(library.framework, request, terms, inputs, operands, None)[:3]


class _Runners(dict[type, Callable[..., Results]]):
    def __missing__(self, kind: type) -> Callable[..., Results]:
        front_end: Any = front_ends[kind]
        name = front_end.__name__.removeprefix("softlight._frontends.")
        if name in ("torch", "jax"):
            self[kind] = importlib.import_module(f"softlight._loss.{name}").run
        else:
            plain = (
                front_end
                if name == "cupy"
                else importlib.import_module("softlight._frontends.numpy")
            )
            self[kind] = functools.partial(_run_without_autograd, plain.library)
        return self[kind]


_runners = _Runners()
