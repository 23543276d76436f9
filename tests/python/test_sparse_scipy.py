"""SciPy's sparse arrays and matrices."""

import numpy as np
import pytest
import scipy.sparse
import torch

import softlight as sl
from sparse_reference import NAMES, assert_matches, masked, random_mask

FORMATS = ["coo", "csr", "csc", "bsr", "lil", "dok"]


def example(shape, dtype=np.float32):
    """With a stored zero."""
    stored, values = random_mask(shape, len(shape)), torch.randn(shape)
    values[tuple(stored.nonzero()[0])] = 0
    coordinates = tuple(stored.nonzero().T.numpy())
    x = scipy.sparse.coo_array((values[stored].numpy().astype(dtype), coordinates), shape)
    return x, values, stored


@pytest.mark.parametrize("kind", [f"{form}_{of}" for form in FORMATS for of in ("array", "matrix")])
def test_each_format_keeps_its_type_and_pattern(kind):
    coo, values, stored = example((7, 9))
    x, grad = getattr(scipy.sparse, kind)(coo), example((7, 9))[0]
    for name, dim in zip(NAMES, (0, -1, -2), strict=True):
        y = getattr(sl, name)(x, axis=dim, scale=2)
        assert (type(y), y.nnz, y.dtype) == (type(x), x.nnz, np.float32)
        expected = masked(name, values, stored, dim, torch.tensor(grad.toarray()), slope=2)
        assert_matches(y.toarray(), expected[0], name)
    for upstream in (grad, grad.tocsc(), grad.toarray()):
        for saved in ({"y": y}, {"x": x}):
            dx = sl.log_softmax_backward(upstream, dim=dim, scale=2, **saved)
            assert (type(dx), dx.nnz) == (type(x), x.nnz)
            assert_matches(dx.toarray(), expected[1])


@pytest.mark.parametrize("shape", [(9,), (4, 5, 3)])
def test_coo_of_any_rank_in_any_order(shape):
    x, values, stored = example(shape, np.float64)
    flipped = scipy.sparse.coo_array((x.data[::-1], tuple(each[::-1] for each in x.coords)), shape)
    flipped.has_canonical_format = True  # as a conversion from DOK leaves it
    for dim in range(len(shape)):
        expected = masked("softmax", values, stored, dim)[0]
        for y in (sl.softmax(flipped, dim), sl.PreparedPattern(x, dim).softmax(flipped)):
            assert_matches(y.toarray(), expected, "softmax")


def test_a_shape_past_64_bits():
    far = 2**40 - 1
    coordinates = [0, far, far, far, 0], [far, 1, 1, far, far], [3, 3, far, 3, 4]
    x = scipy.sparse.coo_array((np.zeros(5), coordinates), shape=(far + 1,) * 3)
    y = sl.softmax(x, 0)
    assert (y.shape, y.coords[2].tolist()) == (x.shape, [3, 4, 3, far, 3])
    assert y.data.tolist() == [0.5, 1, 1, 1, 0.5]
    assert sl.softmax(x, 2).data.tolist() == [0.5, 0.5, 0.5, 0.5, 1]


def test_duplicates_are_summed_and_the_input_stays_as_it_was():
    data, columns = np.array([1, 3, 2]), np.array([1, 0, 1])
    for x in (
        scipy.sparse.csr_array((data, columns, [0, 3]), shape=(1, 2)),
        scipy.sparse.coo_array((data, ([0, 0, 0], columns)), shape=(1, 2)),
    ):
        y = sl.softmax(x)
        assert (y.format, y.dtype, y.data.tolist()) == (x.format, np.float64, [0.5, 0.5])
        assert sl.softmax(x, dtype=np.float32).dtype == np.float32
        assert (x.data.tolist(), columns.tolist()) == ([1, 3, 2], [1, 0, 1])


@pytest.mark.parametrize("columns", [[0, 1, 9], [1, 0, 9]])
def test_spare_room_after_the_last_entry_is_ignored(columns):
    x = scipy.sparse.csr_array(([1.0, 1.0], columns[:2], [0, 2]))
    x.indices, x.data = np.array(columns, x.indptr.dtype), np.array([1, 1, np.nan])
    assert sl.softmax(x).toarray().tolist() == [[0.5, 0.5]]


def test_the_result_can_be_changed_in_place():
    x = scipy.sparse.csr_array(np.array([[-np.inf, 1.0]]))
    sl.softmax(x).eliminate_zeros()
    assert (x.indices.tolist(), x.indptr.tolist()) == ([0, 1], [0, 2])


def test_diagonals_keep_their_zeros():
    y = sl.softmax(scipy.sparse.dia_array((np.zeros((2, 3)), [0, 1]), shape=(3, 3)))
    assert (y.format, y.toarray().tolist()) == ("dia", [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])


@pytest.mark.parametrize("form", ["coo", "csr"])
def test_no_entries(form):
    y = sl.log_softmax(scipy.sparse.coo_array((3, 4)).asformat(form), 0)
    assert (y.format, y.shape, y.nnz) == (form, (3, 4), 0)
