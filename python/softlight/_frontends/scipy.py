"""The front end for SciPy's sparse arrays and matrices."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from softlight._core import sparse
from softlight._core.sparse import Layout
from softlight._frontends import numpy as dense
from softlight._frontends import patterns
from softlight._frontends.numpy import framework, operand, prepare_index
from softlight._frontends.patterns import Entries, SparseOptions
from softlight._frontends.signature import Signature

__all__ = ["call", "framework", "normalise", "pattern_of", "prepare_index"]

_Stored: TypeAlias = tuple[Entries, Any]

_COMPRESSED = {"csr": Layout.csr, "csc": Layout.csc}


def call(signature: Signature, given: dict[str, Any]) -> Any:
    if signature.family.name != "dense":
        return dense.call(signature, given)  # raises the error for a sparse array
    options = patterns.sparse_options(signature, given, signature.binder.options(given))
    if not signature.backward:
        return normalise(options, given["x"], given.get("dtype"))
    name, grad = patterns.saved_name(given), given["grad"]
    saved = given[name]
    if not scipy.sparse.issparse(saved):
        raise TypeError(
            f"grad is sparse, but {name} has type {type(saved).__name__}; it must be too"
        )
    wanted = _result_type(given.get("dtype"), saved, name)
    entries, values = _coalesced(saved, wanted)
    is_sparse = scipy.sparse.issparse(grad)
    where, upstream = _stored(grad) if is_sparse else (None, operand(grad, "grad", "values"))
    dx = sparse.run(framework, options, entries, values, wanted, name == "x", where, upstream)
    return _like(saved, entries, dx)


def normalise(options: SparseOptions, x: Any, dtype: Any, prepared: Entries | None = None) -> Any:
    wanted = _result_type(dtype, x, "x")
    entries, values = _coalesced(x, wanted)
    entries = patterns.with_groups(entries, prepared, np.array_equal)
    return _like(x, entries, sparse.run(framework, options, entries, values, wanted))


def pattern_of(x: Any) -> Entries:
    return _coalesced(x, _result_type(None, x, "x"))[0]


def _result_type(dtype: Any, x: Any, name: str) -> str:
    if x.dtype.kind not in "biu":
        dense.check_float(x.dtype, name)
    if dtype is None:
        return "f32" if x.dtype.kind == "f" and x.dtype.itemsize <= 4 else "f64"
    if (wanted := dense.dtype_name(dtype)) not in ("f32", "f64"):
        raise TypeError(f"dtype is {dtype!r}; SciPy's sparse arrays hold float32 or float64")
    return wanted


def _stored(x: Any) -> _Stored:
    """The entries as stored, with duplicates. SciPy's canonical flag for COO promises no order."""
    if x.format in _COMPRESSED and x.ndim == 2:
        offsets = operand(x.indptr, "offsets", "integers")
        index = operand(x.indices, "index", "integers")
        used = slice(offsets[-1])  # SciPy allows spare room after the last entry
        entries = Entries(_COMPRESSED[x.format], x.shape, offsets, (index[used],), _is_plain(x))
        return entries, operand(x.data[used], "x", "values")
    if x.format == "dia":  # SciPy's conversion would drop stored zeros
        places = np.arange(1, x.data.size + 1).reshape(x.data.shape)
        coo = type(x)((places, x.offsets), shape=x.shape).tocoo()
        values = x.data.ravel()[coo.data - 1]
    else:
        coo = x.tocoo(copy=False)
        values = coo.data
    indices = tuple(operand(index, "index", "integers") for index in coo.coords)
    return Entries(Layout.coo, x.shape, None, indices, False), operand(values, "x", "values")


def _is_plain(x: Any) -> bool:
    """Whether the entries can skip sorting and summing.

    Bad offsets count as plain, so that the extension refuses them before SciPy follows them.
    """
    offsets = x.indptr
    sound = offsets[0] == 0 and offsets[-1] <= len(x.indices) and (np.diff(offsets) >= 0).all()
    return not sound or bool(x.has_canonical_format)


def _coalesced(x: Any, dtype: str) -> _Stored:
    """Sorts the entries and sums duplicates. Indices are copied, as SciPy changes them in place."""
    entries, values = _stored(x)
    if entries.coalesced:
        own = entries.indices[0].copy()
        return entries._replace(offsets=entries.offsets.copy(), indices=(own,)), values
    # Zeros keep the indices in range even if `softlight.prepare` skips the work.
    indices = np.zeros((x.ndim, len(values)), _index_type(entries))
    narrow = dtype == "f32" and values.dtype == np.float32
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
