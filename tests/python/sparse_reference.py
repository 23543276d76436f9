"""Sparse and segment softmax as dense, masked PyTorch in f64; and tensors to try them on."""

import math
from contextlib import contextmanager

import torch

from reference import assert_close

NAMES = ["softmax", "softmin", "log_softmax"]
COO, CSR, CSC = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc


def masked(name, x, stored, dim, grad=None, slope=1.0):
    """y, and dx under `grad`; both 0 outside `stored`."""
    x = x.detach().cpu().double().requires_grad_()
    stored = stored.cpu().expand(x.shape)
    z = (x * (-slope if name == "softmin" else slope)).masked_fill(~stored, -math.inf)
    z = z.masked_fill(~stored.any(dim, keepdim=True), 0)
    y = (torch.log_softmax if name == "log_softmax" else torch.softmax)(z, dim)
    y = y.masked_fill(~stored, 0)
    return y.detach(), None if grad is None else torch.autograd.grad(y, x, grad.cpu().double())[0]


def by_segment(values, index, dim=0, log=False, scale=1.0):
    """Differentiable, and one segment at a time."""
    entries, index = values.cpu().double().movedim(dim, 0), torch.as_tensor(index).cpu()
    result = torch.zeros_like(entries)
    for segment in index.unique():
        scores = scale * entries[index == segment]
        result[index == segment] = scores.log_softmax(0) if log else scores.softmax(0)
    return result.movedim(0, dim)


def assert_matches(actual, expected, name="gradient", like=None):
    """A probability is right relative to itself; other results are sums of terms up to about 8."""
    dense = actual.to_dense() if isinstance(actual, torch.Tensor) else actual
    terms = 2.0**-14 if name in ("softmax", "softmin") else 8.0
    assert_close(dense, expected.detach().numpy(), terms=terms, like=like)


def random_mask(shape, sparse_axes, batch_axes=0):
    """A pattern with the same number of entries in each batch, and an empty row in the first."""
    batch, plane = shape[:batch_axes], shape[batch_axes : batch_axes + sparse_axes]
    draws = torch.rand(math.prod(batch), *plane)
    draws[0, 1] = -1
    flat = draws.flatten(1)
    stored = flat > flat.median(1, keepdim=True).values
    return stored.view(*batch, *plane, *[1] * (len(shape) - batch_axes - sparse_axes))


def sparse(dense, stored, layout=COO, dense_axes=0, index_type=torch.int64):
    """A sparse tensor of every value that `stored` marks, including zeros."""
    marks = stored.flatten(stored.ndim - dense_axes - 1).to(dense.device)
    if layout == COO:
        return torch.sparse_coo_tensor(
            marks.nonzero().T, dense[marks], dense.shape, is_coalesced=True, check_invariants=True
        )
    shape, last = dense.shape, marks.ndim - 1
    if layout == CSC:
        marks, dense = marks.mT, dense.transpose(last - 1, last)
    batch = marks.shape[:-2]
    offsets = torch.nn.functional.pad(marks.sum(-1).cumsum(-1), (1, 0))
    index = marks.nonzero()[:, -1].reshape(*batch, -1).contiguous()
    values = dense[marks].view(*index.shape, *shape[last + 1 :])
    return torch.sparse_compressed_tensor(
        offsets.to(index_type), index.to(index_type), values, shape, layout=layout
    )


def index_arrays(x):
    if x.layout == COO:
        return [x.indices().tolist()]
    pair = (x.crow_indices, x.col_indices) if x.layout == CSR else (x.ccol_indices, x.row_indices)
    return [(each().dtype, each().tolist()) for each in pair]


@contextmanager
def no_sync():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
