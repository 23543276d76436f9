"""The front end for SciPy's sparse arrays and matrices."""

from typing import Any, NoReturn, TypeAlias

import numpy as np
import scipy.sparse

from softlight._core import DType, Request, sparse
from softlight._core.sparse import Layout
from softlight._frontends import numpy as _numpy
from softlight._frontends.numpy import framework, operand
from softlight._frontends.patterns import Call, Entries, call_of, with_groups

_Stored: TypeAlias = tuple[Entries, Any]

_COMPRESSED = {"csr": Layout.csr, "csc": Layout.csc}


def forward(request: Request, x: Any, dtype: Any, out: Any) -> Any:
    return normalise(call_of(request, out), x, dtype)


def backward(request: Request, grad: Any, y: Any, x: Any, dtype: Any, out: Any) -> Any:
    call = call_of(request, out)
    sparse.check_saved(request, y, x)
    name, saved = ("x", x) if y is None else ("y", y)
    if not scipy.sparse.issparse(saved):
        raise TypeError(
            f"grad is sparse, but {name} has type {type(saved).__name__}; it must be too"
        )
    wanted = _result_type(dtype, saved, name)
    entries, values = _coalesced(saved, wanted)
    where, upstream = _stored(grad) if scipy.sparse.issparse(grad) else (None, grad)
    dx = sparse.backward(framework, call, entries, values, y is None, where, upstream, wanted)
    return _like(saved, entries, dx)


def dropout_mask(like: Any, p: Any, seed: Any, packed: bool) -> NoReturn:
    raise TypeError(f"like has type {type(like).__name__}; it must be a dense array")


def normalise(call: Call, x: Any, dtype: Any, prepared: Entries | None = None) -> Any:
    wanted = _result_type(dtype, x, "x")
    entries, values = _coalesced(x, wanted)
    entries = with_groups(entries, prepared, np.array_equal)
    return _like(x, entries, sparse.forward(framework, call, entries, values, wanted))


def pattern_of(x: Any) -> Entries:
    return _coalesced(x, _result_type(None, x, "x"))[0]


def grouped(entries: Entries, dim: int) -> Entries:
    groups = sparse.group(
        framework, entries, entries.indices[0], dim, lambda size: np.empty(size, np.uint8)
    )
    return entries._replace(groups=groups, grouped_dim=dim)


def _result_type(dtype: Any, x: Any, name: str) -> DType:
    if x.dtype.kind not in "biu":
        _numpy.check_float(x.dtype, name)
    wanted = _numpy.result_type(dtype)
    if wanted is None:
        return DType.f32 if x.dtype.kind == "f" and x.dtype.itemsize <= 4 else DType.f64
    if wanted not in (DType.f32, DType.f64):
        raise TypeError(f"dtype is {dtype!r}; SciPy's sparse arrays hold float32 or float64")
    return wanted


def _stored(x: Any) -> _Stored:
    """As they lie, duplicates and all. SciPy's flag for COO does not promise any order."""
    if x.format in _COMPRESSED and x.ndim == 2:
        offsets, index = operand(x.indptr, "offsets"), operand(x.indices, "index")
        used = slice(offsets[-1])  # SciPy allows spare room after the last entry
        entries = Entries(_COMPRESSED[x.format], x.shape, offsets, (index[used],), _is_plain(x))
        return entries, x.data[used]
    if x.format == "dia":  # its own conversion drops the zeros that are stored
        places = np.arange(1, x.data.size + 1).reshape(x.data.shape)
        coo = type(x)((places, x.offsets), shape=x.shape).tocoo()
        values = x.data.ravel()[coo.data - 1]
    else:
        coo = x.tocoo(copy=False)
        values = coo.data
    indices = tuple(operand(index, "index") for index in coo.coords)
    return Entries(Layout.coo, x.shape, None, indices, False), values


def _is_plain(x: Any) -> bool:
    """Whether there is nothing to sort or sum. SciPy would follow bad offsets, so they go as
    they are, to be refused."""
    offsets = x.indptr
    sound = offsets[0] == 0 and offsets[-1] <= len(x.indices) and (np.diff(offsets) >= 0).all()
    return not sound or bool(x.has_canonical_format)


def _coalesced(x: Any, dtype: DType) -> _Stored:
    """With index arrays of its own, since SciPy changes them in place."""
    entries, values = _stored(x)
    if entries.coalesced:
        own = entries.indices[0].copy()
        return entries._replace(offsets=entries.offsets.copy(), indices=(own,)), values
    # They must be in range even if `softlight.prepare` skips the work.
    indices = np.zeros((x.ndim, len(values)), _index_type(entries))
    narrow = dtype is DType.f32 and values.dtype == np.float32
    sums = np.empty(len(values), np.float32 if narrow else np.float64)
    count = np.array(len(values), np.int64)
    sparse.coalesce(framework, entries, values, indices, sums, count)
    return Entries(Layout.coo, x.shape, None, tuple(indices[:, :count])), sums[:count]


def _index_type(entries: Entries) -> Any:
    return np.result_type(*entries.arrays, np.int64 if max(entries.shape) >> 31 else np.int32)


def _like(x: Any, entries: Entries, values: Any) -> Any:
    if entries.layout is not Layout.coo:
        result = type(x)((values, entries.indices[0], entries.offsets), shape=x.shape)
        result.has_canonical_format = True
        return result
    kind = scipy.sparse.coo_matrix if scipy.sparse.isspmatrix(x) else scipy.sparse.coo_array
    result = kind((values, entries.indices), shape=x.shape)
    result.has_canonical_format = True
    return result.tobsr(x.blocksize) if x.format == "bsr" else result.asformat(x.format)
