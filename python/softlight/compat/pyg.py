"""PyG's `torch_geometric.utils.softmax`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import softlight

__all__ = ["softmax"]


def softmax(
    src: Tensor,
    index: Tensor | softlight.PreparedIndex | None = None,
    ptr: Tensor | None = None,
    num_nodes: int | Tensor | None = None,
    dim: int = 0,
) -> Tensor:
    """The softmax of `src` along `dim`, within the groups that `ptr` or else `index` gives."""
    offsets = _offsets(_plain(ptr), index is not None)
    count = int(num_nodes) if isinstance(num_nodes, Tensor) else num_nodes
    return softlight.segment_softmax(
        _floats(src), offsets=offsets, index=_plain(index), num_segments=count, dim=dim
    )


def _plain(index: Any) -> Any:
    """PyG's `Index` wraps a tensor."""
    return index.as_tensor() if hasattr(index, "as_tensor") else index


# TorchScript compiles the next three functions.


def _offsets(ptr: Tensor | None, has_index: bool) -> Tensor | None:
    if ptr is not None:
        # It may come with leading axes of size 1, to line up with `dim`.
        return ptr.view(ptr.shape[-1]) if ptr.ndim > 1 else ptr
    if not has_index:
        raise NotImplementedError("softmax needs index or ptr")  # PyG's type for this mistake
    return None


def _floats(src: Tensor) -> Tensor:
    """Integers become PyTorch's default float type."""
    return src if src.is_floating_point() else src * 1.0


def _scripted_softmax(
    src: Tensor,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    num_nodes: int | None = None,
    dim: int = 0,
) -> Tensor:
    offsets, values = _offsets(ptr, index is not None), _floats(src)
    if offsets is not None:
        index, num_nodes = None, None
    # Under autocast, TorchScript can crash on `is_autocast_enabled`. Its softmax tells the type.
    dtype = torch.softmax(values.new_empty([0]), 0).dtype
    result: Tensor = torch.ops.softlight.segment_softmax(
        values, offsets, index, num_nodes, None, dim, False, 1.0, 1.0, dtype
    )
    return result


def _prepare_scriptable() -> Callable[..., Tensor]:
    softlight.torch.define_operators()
    return _scripted_softmax


# `torch.jit.script` compiles what this returns. Unlike a decorator of torch.jit, the hook costs
# nothing where PyTorch has no TorchScript.
softmax.__prepare_scriptable__ = _prepare_scriptable  # type: ignore[attr-defined]
