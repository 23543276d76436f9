"""PyTorch's sparse tensors as entries and values, and back. No index array is copied."""

from typing import Any, TypeAlias

import torch
from torch import Tensor

from softlight._core import sparse
from softlight._core.sparse import Layout
from softlight._frontends.patterns import Entries
from softlight._frontends.torch import private
from softlight._frontends.torch.tensors import framework, readable

Stored: TypeAlias = tuple[Entries, Tensor]

_COO, _CSR, _CSC = Layout.coo, Layout.csr, Layout.csc


def stored(x: Any, name: str) -> Stored:
    """The entries and values as stored, including duplicates."""
    layout = x.layout
    if layout is torch.sparse_coo:
        indices, values = private.coo_parts(x)
        return Entries(_COO, x.shape, None, (indices,), x.is_coalesced()), readable(values, name)
    if layout is torch.sparse_csr:
        kind, offsets, index = _CSR, x.crow_indices(), x.col_indices()
    elif layout is torch.sparse_csc:
        kind, offsets, index = _CSC, x.ccol_indices(), x.row_indices()
    else:
        raise TypeError(
            f"{name} has layout {layout}; strided, COO, CSR, CSC and jagged are allowed"
        )
    values = x.values()
    if index.ndim > 1:  # batches must follow each other evenly
        offsets, index, values = offsets.contiguous(), index.contiguous(), values.contiguous()
    return Entries(kind, x.shape, offsets, (index,)), readable(values, name)


def coalesced(x: Any, name: str, dtype: torch.dtype) -> Stored:
    """Sums duplicates, wide enough for a result of `dtype`. Counting them waits for the GPU."""
    entries, values = stored(x, name)
    if entries.coalesced:
        return entries, values
    wide = torch.float64 if torch.float64 in (values.dtype, dtype) else torch.float32
    # Zeros keep the indices in range even if `softlight.prepare` skips the work.
    indices = entries.indices[0].new_zeros(entries.indices[0].shape)
    sums, count = values.new_empty(values.shape, dtype=wide), indices.new_full((), len(values))
    sparse.coalesce(framework, entries, values, indices, sums, count)
    kept = int(count)
    return Entries(_COO, x.shape, None, (indices[:, :kept].contiguous(),)), sums[:kept]


def tensor(entries: Entries, values: Tensor) -> Tensor:
    (index,), shape = entries.indices, entries.shape
    if entries.layout is _COO:
        return private.new_coo(index, values, shape, is_coalesced=True)
    return private.new_compressed(
        entries.offsets,
        index,
        values.contiguous(),
        shape,
        dtype=values.dtype,
        layout=torch.sparse_csr if entries.layout is _CSR else torch.sparse_csc,
        device=values.device,
    )


def equal(first: Tensor, second: Tensor) -> bool:
    """Compares values, which waits for the GPU, only if the tensors do not share memory."""
    if first.shape != second.shape or first.device != second.device:
        return False
    return (first.is_set_to(second) and first.dtype == second.dtype) or torch.equal(first, second)
