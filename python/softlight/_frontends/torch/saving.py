"""Saves a node's tensors, and notices a change in place even where autograd does not.

Under hooks for saved tensors, autograd checks no version. A hook that copies makes a later change
harmless, and one that keeps the tensor's memory does not. So a node notes the memory and the
version of each tensor, and refuses one that comes back in the same memory with another version.

A checkpoint gives back the tensors of a second run, whose nodes are gone by then. So a node that is
made during a backward pass also leaves its notes on the memory itself.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from softlight._frontends.torch.tensors import hidden_from_dynamo
from softlight._tracing import is_traced

_internals: Any = torch._C
_top_hooks = _internals._autograd._top_saved_tensors_default_hooks


def saves_through_hooks() -> bool:
    """So it is in a checkpoint without reentry, and under `save_on_cpu`."""
    return _top_hooks(False) is not None


def may_run_again_eagerly(*arrays: Any) -> bool:
    """Whether a traced call must save just what the eager one would. Dynamo can trace this.

    A checkpoint's two runs swap their saved tensors, and a dispatch mode may be around only one.
    """
    if torch.compiler.is_dynamo_compiling() or not saves_through_hooks():
        return False
    with _disable_current_modes():
        return torch.is_grad_enabled() and not is_traced(*arrays)


def save(ctx: Any, *tensors: Tensor | None) -> None:
    """In place of `ctx.save_for_backward`. The backward pass must use `saved`."""
    ctx.save_for_backward(*tensors)
    ctx.notes = None
    if (hooks := _top_hooks(False)) is not None:
        in_checkpoint = getattr(hooks[0], "__module__", None) == "torch.utils.checkpoint"
        with _internals._DisableTorchDispatch(), _internals.DisableTorchFunction():
            ctx.notes = [_Note(t, in_checkpoint) if _has_own_memory(t) else None for t in tensors]


def saved(ctx: Any) -> tuple[Any, ...]:
    """In place of `ctx.saved_tensors`."""
    tensors: tuple[Any, ...] = ctx.saved_tensors
    if ctx.notes is not None:
        _check(tensors, ctx.notes)
    return tensors


class _Note:
    """It keeps no memory alive, which would defeat the hooks."""

    def __init__(self, tensor: Any, in_checkpoint: bool) -> None:
        storage = tensor.untyped_storage()
        self._storage, self._in_checkpoint = weakref.ref(storage), in_checkpoint
        self._version: int = tensor._version
        # An alias shares the tensor's version counter, and keeps it when it gets other data.
        self._counter = tensor.detach()
        self._counter.data = tensor.new_empty(0)
        # The backward pass that is running, and its node that has asked for this second run.
        asker = _internals._current_autograd_node()
        self._run = _internals._current_graph_task_id(), asker and asker._sequence_nr()
        if self._run[0] != -1:
            earlier = getattr(storage, "softlight_notes", ())
            storage.softlight_notes = [*(note for note in earlier if note._run == self._run), self]

    def is_stale(self, unpacked: Tensor) -> bool:
        storage, note = unpacked.untyped_storage(), self
        is_own = storage is self._storage()
        again: Sequence[_Note] = getattr(storage, "softlight_notes", ())
        is_from_this_pass = again and again[0]._run[0] == _internals._current_graph_task_id()
        # A second run may well write the first one's memory again, as when it fills a buffer.
        if is_from_this_pass and (self._in_checkpoint or not is_own):
            note = next((each for each in again if each._version == self._version), again[0])
        elif not is_own:
            return False
        return bool(note._counter._version != note._version)


def _has_own_memory(tensor: Tensor | None) -> bool:
    if tensor is None or type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return False
    return _internals._has_storage(tensor) and not tensor.is_inference()


@hidden_from_dynamo  # under compiled autograd, it would take every storage for another
def _check(tensors: Sequence[Any], notes: Sequence[_Note | None]) -> None:
    for tensor, note in zip(tensors, notes, strict=True):
        if note is not None and _has_own_memory(tensor) and note.is_stale(tensor):
            raise RuntimeError(
                f"a tensor of shape {tuple(tensor.shape)} and {tensor.dtype} that softlight saved "
                "for the backward pass has been modified by an inplace operation, and the hooks "
                "for saved tensors kept no copy; give the call a clone of it, or make the change "
                "out of place"
            )
