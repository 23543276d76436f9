"""Detects in-place changes to a node's saved tensors where autograd does not.

Under saved-tensor hooks, autograd checks no versions. A later change is harmless if the hook copied
the tensor, but not if it kept the tensor's memory. So a node notes each tensor's memory and
version, and refuses a tensor that comes back in the same memory with another version.

A checkpoint returns the tensors of a recomputation, whose nodes are gone by then. So a node that is
made during a backward pass also attaches its notes to the storage.
"""

import weakref
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from softlight._frontends.torch import private
from softlight._frontends.torch.tensors import is_wrapper


class Note:
    """A saved tensor's storage and version. Keeping the memory alive would defeat the hooks."""

    def __init__(self, tensor: Tensor, in_checkpoint: bool) -> None:
        storage: Any = tensor.untyped_storage()
        self.storage, self.in_checkpoint = weakref.ref(storage), in_checkpoint
        self.version = private.version_of(tensor)
        # A detached alias shares the version counter, and keeps it after its data is replaced.
        self.counter = tensor.detach()
        self.counter.data = tensor.new_empty(0)
        # The running backward pass, and the node in it that triggered this recomputation.
        self.run = private.running_pass(), private.age_of_running_node()
        if self.run[0] != -1:
            earlier = getattr(storage, "softlight_notes", ())
            storage.softlight_notes = [*(note for note in earlier if note.run == self.run), self]

    def is_stale(self, unpacked: Tensor) -> bool:
        storage, note = unpacked.untyped_storage(), self
        is_own = storage is self.storage()
        again: Sequence[Note] = getattr(storage, "softlight_notes", ())
        is_from_this_pass = again and again[0].run[0] == private.running_pass()
        # A recomputation may rewrite the first run's memory, for example by filling a buffer.
        if is_from_this_pass and (self.in_checkpoint or not is_own):
            note = next((each for each in again if each.version == self.version), again[0])
        elif not is_own:
            return False
        return private.version_of(note.counter) != note.version


def saves_through_hooks() -> bool:
    """True in a non-reentrant checkpoint and under `save_on_cpu`, for example."""
    return private.top_saving_hooks(False) is not None


def is_of_checkpoint(function: Any) -> bool:
    return getattr(function, "__module__", None) == "torch.utils.checkpoint"


@private.hidden_from_dynamo
def take_notes(tensors: Sequence[Tensor], hooks: Any) -> list[Note | None]:
    in_checkpoint = is_of_checkpoint(hooks[0])
    with private.unseen_by_modes():
        return [Note(each, in_checkpoint) if _has_own_memory(each) else None for each in tensors]


@private.hidden_from_dynamo  # compiled autograd would see every storage as a different one
def check(saved: Sequence[Tensor], notes: Sequence[Note | None]) -> None:
    """Raises if a tensor of `ctx.saved_tensors` has changed since `take_notes` made `notes`."""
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
