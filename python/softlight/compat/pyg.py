"""PyG's `torch_geometric.utils.softmax`."""

from typing import Any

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
    if ptr is None and index is None:
        raise NotImplementedError("softmax needs index or ptr")  # PyG's type for this mistake
    # It may come with leading axes of size 1, to line up with `dim`.
    if ptr is not None and ptr.ndim > 1:
        ptr = ptr.view(ptr.shape[-1])
    count = int(num_nodes) if isinstance(num_nodes, Tensor) else num_nodes
    result: Tensor = softlight.segment_softmax(
        src, offsets=ptr, index=_plain(index), num_segments=count, dim=dim
    )
    return result


def _plain(index: Any) -> Any:
    """PyG's `Index` wraps a tensor."""
    return index.as_tensor() if hasattr(index, "as_tensor") else index
