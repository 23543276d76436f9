"""Buffers that spare an eager backward pass from allocating a separate gradient for logits."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from softlight._frontends.torch import private


def sliced_from(logits: Tensor) -> Tensor | None:
    """The tensor that `logits` is one plain slice of, with no other node between the two."""
    whole: Tensor | None = private.base_of(logits)
    if whole is None or type(logits.grad_fn).__name__ != "SliceBackward0":
        return None
    node: Any = logits.grad_fn
    parent, number = node.next_functions[0]
    if whole.is_leaf:
        adjacent = getattr(parent, "variable", None) is whole
    else:
        adjacent = parent is whole.grad_fn and number == whole.output_nr
    plain = whole.stride() == logits.stride() and 0 < logits.numel() < whole.numel()
    return whole if adjacent and plain and 0 not in whole.stride() else None


def is_watched(logits: Tensor) -> bool:
    """In a backward pass, whether the gradient of `logits` itself may be observed."""
    if private.in_compiled_autograd() or private.backward_names_inputs():
        return True
    if logits.retains_grad or private.has_hooks(logits):
        return True
    node: Any = logits.grad_fn
    return _has_hooks(node.register_prehook) or _has_hooks(node.register_hook)


def _has_hooks(register: Any) -> bool:
    """A node does not list its hooks, but the handle of a temporary hook refers to all of them."""
    with register(lambda *_: None) as handle:
        return len(handle.hooks_dict_ref()) > 1


def no_gradient(shape: Sequence[int], like: Tensor) -> Tensor | None:
    """The gradient of a sliced tensor whose slice gets it all. Compiled autograd needs zeros."""
    return like.new_zeros(()).expand(shape) if private.in_compiled_autograd() else None


def within_whole(logits: Tensor) -> tuple[Tensor, Tensor]:
    """(buffer, gradient): the gradient of `sliced_from(logits)`, zeroed outside the slice `buffer`.

    PyTorch's backward of the slice would fill a second array with zeros, and copy the first there.
    """
    whole = private.base_of(logits)
    axis = next(at for at in range(logits.ndim) if logits.shape[at] != whole.shape[at])
    start = (logits.storage_offset() - whole.storage_offset()) // whole.stride(axis)
    gradient = torch.empty_like(whole)
    before, buffer, after = gradient.tensor_split((start, start + logits.shape[axis]), axis)
    before.zero_()
    after.zero_()
    return buffer, gradient


def in_place(logits: Tensor, others: Iterable[Tensor], hooked: bool) -> Tensor | None:
    """The logits' own memory as the buffer, or None if something may still need to read it."""
    if (
        private.in_compiled_autograd()
        or logits.is_neg()
        or _may_overlap_itself(logits)
        or any(private.are_aliases(logits, other) for other in others)
        or (private.storage_users(logits) > 1 if hooked else _may_be_saved_through_hooks(logits))
    ):
        return None
    # A new tensor object, so that autograd can use it as a leaf's .grad without a copy.
    return logits.detach()


def _may_overlap_itself(tensor: Tensor) -> bool:
    reach = 0
    for step, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and step <= reach:
            return True
        reach += step * (size - 1)
    return False


def _may_be_saved_through_hooks(logits: Tensor) -> bool:
    """Whether a node that is no older than the logits still holds a tensor saved through hooks.

    That tensor may be the logits, and autograd would not notice that they were overwritten.
    """
    base = private.base_of(logits)
    maker: Any = (base if base is not None and base.requires_grad else logits).grad_fn
    oldest = -1 if maker is None else private.age_of(maker)
    waiting, seen = list(private.backward_roots()), set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen or private.age_of(node) < oldest:
            continue
        if private.has_hooked_tensor(node, results_only=node is maker):
            return True
        seen.add(node)
        waiting += [parent for parent, _ in node.next_functions]
    return False
