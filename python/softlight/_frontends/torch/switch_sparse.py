"""What `softlight.torch.enable()` puts behind `torch.sparse.softmax` and its relatives."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from softlight._frontends.patterns import SparseOptions
from softlight._frontends.torch import sparse_layouts as layouts
from softlight._frontends.torch.sparse import gradient, result

# The types that PyTorch supports here. Other calls go to its kernel, which raises the error.
_TYPES = torch.float32, torch.float64
_MAX_RANK = 16


def _served(dim: int, *tensors: Tensor) -> bool:
    first = tensors[0]
    return -first.ndim <= dim < first.ndim <= _MAX_RANK and all(
        each.is_sparse
        and each.dtype in _TYPES
        and each.sparse_dim() > 0
        and (each.shape, each.dtype, each.device) == (first.shape, first.dtype, first.device)
        and each.sparse_dim() == first.sparse_dim()
        for each in tensors
    )


def _with_own_indices(x: Tensor) -> Tensor:
    """PyTorch's results share nothing with their inputs, and `transpose_` relies on that."""
    entries, values = layouts.stored(x, "x")
    return layouts.tensor(entries._replace(indices=(entries.indices[0].clone(),)), values)


def _forward(log: bool, x: Tensor, dim: int, half_to_float: bool) -> Any:
    if half_to_float or not _served(dim, x):
        return None
    return _with_own_indices(result(x, SparseOptions(dim, log, empty_is_nan=True), x.dtype, None))


def _backward(log: bool, grad: Tensor, y: Tensor, dim: int, _x: Tensor) -> Any:
    if not _served(dim, y, grad):
        return None
    options = SparseOptions(dim, log, empty_is_nan=True)
    return _with_own_indices(gradient(options, grad, y, False, y.dtype, None))


KERNELS: dict[str, Callable[..., Any]] = {
    "_sparse_softmax": partial(_forward, False),
    "_sparse_log_softmax": partial(_forward, True),
    "_sparse_softmax_backward_data": partial(_backward, False),
    "_sparse_log_softmax_backward_data": partial(_backward, True),
}
