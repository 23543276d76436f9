"""Looks through a running backward pass for other nodes that may read the logits unchecked."""

import functools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor


def may_be_saved_through_hooks(logits: Tensor) -> bool:
    """Whether a node that is no older than the logits still has a tensor that it gave to hooks.

    That may be the logits, and autograd would not notice their new version.
    """
    base = logits._base
    maker: Any = (base if base is not None and base.requires_grad else logits).grad_fn
    oldest = -1 if maker is None else maker._sequence_nr()
    waiting, seen = list(_roots()), set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen or node._sequence_nr() < oldest:
            continue
        if _has_hooked_tensor(node, results_only=node is maker):
            return True
        seen.add(node)
        waiting += [parent for parent, _ in node.next_functions]
    return False


def _roots() -> Iterator[Any]:
    """The engine does not tell them, but its caller is on a stack: for a GPU, another thread's."""
    code = torch.autograd.graph._engine_run_backward.__code__
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            if frame.f_code is code:
                for root in frame.f_locals[code.co_varnames[0]]:
                    yield root.grad_fn if isinstance(root, Tensor) else root.node
            frame = frame.f_back


def _has_hooked_tensor(node: Any, results_only: bool) -> bool:
    kind: Any = type(node)
    for name in _saved_names(kind):
        if results_only and not name.startswith(("_raw_saved_result", "_raw_saved_tensors")):
            continue
        try:
            found = getattr(node, name)
        except RuntimeError:  # the node has run, and has let go of them
            continue
        listed = found if isinstance(found, tuple) else (found,)
        if any(getattr(each, "unpack_hook", None) is not None for each in listed):
            return True
    return False


@functools.cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]
