"""Notices a change in place to a node's saved tensors, even where autograd does not.

Under hooks for saved tensors, autograd checks no version. A hook that copies makes a later change
harmless, and one that keeps the tensor's memory does not. So a node notes the memory and the
version of each tensor, and refuses one that comes back in the same memory with another version.

A checkpoint gives back the tensors of a second run, whose nodes are gone by then. So a node that is
made during a backward pass also leaves its notes on the memory itself.
"""

import weakref
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from softlight._frontends.torch import private
from softlight._frontends.torch.tensors import is_wrapper


class Note:
    """It keeps no memory alive, which would defeat the hooks."""

    def __init__(self, tensor: Tensor, in_checkpoint: bool) -> None:
        storage: Any = tensor.untyped_storage()
        self.storage, self.in_checkpoint = weakref.ref(storage), in_checkpoint
        self.version = private.version_of(tensor)
        # An alias shares the tensor's version counter, and keeps it when it gets other data.
        self.counter = tensor.detach()
        self.counter.data = tensor.new_empty(0)
        # The backward pass that is running, and its node that has asked for this second run.
        self.run = private.running_pass(), private.age_of_running_node()
        if self.run[0] != -1:
            earlier = getattr(storage, "softlight_notes", ())
            storage.softlight_notes = [*(note for note in earlier if note.run == self.run), self]

    def is_stale(self, unpacked: Tensor) -> bool:
        storage, note = unpacked.untyped_storage(), self
        is_own = storage is self.storage()
        again: Sequence[Note] = getattr(storage, "softlight_notes", ())
        is_from_this_pass = again and again[0].run[0] == private.running_pass()
        # A second run may well write the first one's memory again, as when it fills a buffer.
        if is_from_this_pass and (self.in_checkpoint or not is_own):
            note = next((each for each in again if each.version == self.version), again[0])
        elif not is_own:
            return False
        return private.version_of(note.counter) != note.version


def saves_through_hooks() -> bool:
    """So it is in a checkpoint without reentry, and under `save_on_cpu`."""
    return private.top_saving_hooks(False) is not None


def is_of_checkpoint(function: Any) -> bool:
    return getattr(function, "__module__", None) == "torch.utils.checkpoint"


@private.hidden_from_dynamo
def take_notes(tensors: Sequence[Tensor], hooks: Any) -> list[Note | None]:
    in_checkpoint = is_of_checkpoint(hooks[0])
    with private.unseen_by_modes():
        return [Note(each, in_checkpoint) if _has_own_memory(each) else None for each in tensors]


@private.hidden_from_dynamo  # under compiled autograd, it would take every storage for another
def check(saved: Sequence[Tensor], notes: Sequence[Note | None]) -> None:
    """Takes `ctx.saved_tensors`, and what `take_notes` returned."""
    for tensor, note in zip(saved, notes, strict=True):
        if note is not None and _has_own_memory(tensor) and note.is_stale(tensor):
            raise RuntimeError(
                f"a tensor of shape {tuple(tensor.shape)} and {tensor.dtype} that softlight saved "
                "for the backward pass has been modified by an inplace operation, and the hooks "
                "for saved tensors kept no copy; give the call a clone of it, or make the change "
                "out of place"
            )


def _has_own_memory(tensor: Tensor) -> bool:
    return not is_wrapper(tensor) and private.has_storage(tensor) and not tensor.is_inference()
