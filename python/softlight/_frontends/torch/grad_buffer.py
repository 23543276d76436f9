"""Where an eager backward pass writes the gradient of the logits."""

from collections.abc import Sequence
from sys import modules
from typing import Any

import torch
from torch import Tensor

from softlight._loss.readers import may_be_saved_through_hooks

_internals: Any = torch._C
_autograd: Any = torch.autograd


def is_compiled() -> bool:
    """Whether compiled autograd runs this backward pass."""
    module = modules.get("torch._dynamo.compiled_autograd")
    return module is not None and module.in_compiled_autograd_region


def sliced_from(logits: Tensor) -> Tensor | None:
    """The tensor that `logits` is one plain slice of, with no other node between the two."""
    whole = logits._base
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
    """In a backward pass: whether someone may ask for the gradient of this very tensor."""
    names_inputs = not _autograd._is_checkpoint_valid()
    if is_compiled() or names_inputs or logits.retains_grad or logits._backward_hooks:
        return True
    node: Any = logits.grad_fn
    return _has_hooks(node.register_prehook) or _has_hooks(node.register_hook)


def _has_hooks(register: Any) -> bool:
    """A node does not list its hooks, but the handle of one more leads to them all."""
    with register(lambda *_: None) as handle:
        return len(handle.hooks_dict_ref()) > 1


def no_gradient(shape: Sequence[int] | None, like: Tensor) -> Tensor | None:
    """For the whole, if its slice gets the gradient. Compiled autograd cannot add to a None."""
    return like.new_zeros(()).expand(shape) if shape is not None and is_compiled() else None


def within_whole(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Room for the gradient of a slice, and that of `sliced_from(logits)`, which is 0 around it.

    PyTorch's backward of the slice would fill a second array with zeros, and copy the first there.
    """
    whole: Any = logits._base
    axis = next(at for at in range(logits.ndim) if logits.shape[at] != whole.shape[at])
    start = (logits.storage_offset() - whole.storage_offset()) // whole.stride(axis)
    gradient = torch.empty_like(whole)
    before, room, after = gradient.tensor_split((start, start + logits.shape[axis]), axis)
    before.zero_()
    after.zero_()
    return room, gradient


def in_place(logits: Tensor, others: Sequence[Any], hooked: bool) -> Tensor:
    """The logits' own memory, unless writing there could spoil what is still to be read."""
    if (
        is_compiled()
        or logits.is_neg()
        or _may_overlap_itself(logits)
        or any(other is not None and _internals._is_alias_of(logits, other) for other in others)
        or (_shares_memory(logits) if hooked else may_be_saved_through_hooks(logits))
    ):
        return torch.empty_like(logits)
    torch.autograd.graph.increment_version(logits)
    # A tensor of its own, which autograd can make a leaf's .grad without a copy.
    return logits.detach()


def _may_overlap_itself(tensor: Tensor) -> bool:
    reach = 0
    for step, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and step <= reach:
            return True
        reach += step * (size - 1)
    return False


def _shares_memory(tensor: Tensor) -> bool:
    storage = tensor.untyped_storage()
    users: int = _internals._storage_Use_Count(storage._cdata)
    return users > 2  # the tensor, and `storage`
