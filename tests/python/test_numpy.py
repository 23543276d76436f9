import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import reference
import softlight as sl
from reference import ELEMENTWISE, FORWARD, assert_close, assert_forward, normal

FLOATS = [np.float16, bfloat16, np.float32, np.float64]


def misaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def packed_field(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("tag", np.uint8)])
    records["value"] = array
    return records["value"]


def tagged_native(array):
    return array.view(array.dtype.newbyteorder().newbyteorder())


@st.composite
def views(draw):
    """A sliced, flipped and transposed view, and some of its axes."""
    shape = draw(st.lists(st.integers(1, 9), min_size=1, max_size=4))
    steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    base = normal(*shape, dtype=draw(st.sampled_from(FLOATS)))
    order = draw(st.permutations(range(len(shape))))
    axes = draw(st.lists(st.sampled_from(order), min_size=1, unique=True))
    return base[tuple(slice(None, None, step) for step in steps)].transpose(order), tuple(axes)


@settings(max_examples=300)
@given(views(), st.sampled_from(FORWARD), st.sampled_from(FLOATS))
def test_any_view_axes_and_types(view, name, dtype):
    x, dim = view
    result = getattr(sl, name)(x, dim, scale=-0.75, temperature=0.5, dtype=dtype)
    assert type(result) is np.ndarray
    assert result.dtype == dtype
    assert_forward(result, name, x, dim, scale=-0.75, temperature=0.5)


@settings(max_examples=150)
@given(views(), st.sampled_from(["softmax", "log_softmax"]), st.booleans())
def test_backward_of_any_view(view, name, from_x):
    x, dim = view
    grad = normal(*x.shape, dtype=x.dtype, seed=1)
    saved = {"x": x} if from_x else {"y": reference.forward(name, x, dim, temperature=2)}
    dx = getattr(sl, f"{name}_backward")(grad, dim=dim, temperature=2, dtype=x.dtype, **saved)
    assert dx.dtype == x.dtype
    assert_close(dx, reference.backward(name, grad, x, dim, temperature=2), terms=4)


@given(views())
def test_results_are_dense_in_the_order_of_the_input(view):
    x, dim = view
    y, lse = sl.softmax(x, dim, return_lse=True)
    slowest_first = np.argsort([-abs(stride) for stride in x.strides], kind="stable")
    assert y.transpose(slowest_first).flags.c_contiguous
    assert np.expand_dims(lse, dim).transpose(slowest_first).flags.c_contiguous


def test_broadcast_input_gives_a_row_major_result():
    x = np.broadcast_to(normal(5), (3, 5))
    y = sl.softmax(x)
    assert y.flags.c_contiguous
    assert_forward(y, "softmax", x)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_a_strided_read_only_input_is_not_copied(dtype):
    x = normal(1024, 1024, dtype=dtype)[::-1, 1:].T
    out = np.empty_like(x)
    x.flags.writeable = False
    sl.softmax(x, out=out)
    tracemalloc.start()
    sl.softmax(x, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 100
    assert_forward(out, "softmax", x)


@pytest.mark.parametrize("store", [misaligned, swapped, packed_field, tagged_native])
@pytest.mark.parametrize("dtype", FLOATS)
def test_arrays_that_cpp_cannot_address(store, dtype):
    x, grad = normal(3, 7, dtype=dtype), normal(3, 7, dtype=dtype, seed=1)
    np.testing.assert_array_equal(sl.softmax(store(x)), sl.softmax(x), strict=True)
    np.testing.assert_array_equal(
        sl.softmax_backward(store(grad), x=store(x)), sl.softmax_backward(grad, x=x)
    )
    out = store(grad.copy())
    result, lse = sl.softmax(x, out=out, accumulate=True, return_lse=True)
    assert result is out
    assert_close(out.astype(dtype), reference.forward("softmax", x) + grad)
    assert_forward(lse, "logsumexp", x)


@pytest.mark.parametrize(
    "x",
    [[1, 2, 3], (0.5, 2.0), [[True, False]], np.arange(4, dtype=np.uint8), np.array([True, False])],
)
def test_lists_integers_and_booleans_become_f64(x):
    y = sl.softmax(x)
    assert y.dtype == np.float64
    assert_forward(y, "softmax", x)


@pytest.mark.parametrize("x", [2.5, np.float32(2.5), np.array(2.5)])
@pytest.mark.parametrize("dim", [-1, 0, None])
def test_no_axes(x, dim):
    results = [getattr(sl, name)(x, dim) for name in FORWARD]
    assert [result.shape for result in results] == [()] * 4
    assert results == [1, 1, 0, 2.5]


@pytest.mark.parametrize("shape", [(0,), (0, 2), (2, 0), (2, 0, 3)])
def test_no_elements(shape):
    x = np.zeros(shape, np.float32)
    y, lse = sl.log_softmax(x, return_lse=True)
    assert y.shape == sl.softmax_backward(x, x).shape == shape
    for result in (lse, sl.logsumexp(x)):
        np.testing.assert_array_equal(result, np.full(shape[:-1], -np.inf, "f"), strict=True)


def test_numpy_names_and_scalars():
    x = normal(2, 3, 4)
    assert_forward(sl.softmax(x, axis=np.int64(1), scale=np.float32(2)), "softmax", x, 1, 2)
    assert_forward(sl.softmax(x, axis=None), "softmax", x, None)
    assert_forward(sl.softmax(x, [0, -1], dtype="float64"), "softmax", x, (0, 2))
    for keep in ({"keepdim": True}, {"keepdims": np.True_}):
        assert_forward(sl.logsumexp(x, axis=(0, 2), **keep), "logsumexp", x, (0, 2), keepdim=True)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_out_in_place_and_accumulate(name):
    call, x = getattr(sl, name), normal(4, 33)
    out = np.full((4, 33), np.nan)
    assert call(x, out=out) is out
    call(x, out=out, accumulate=True)
    assert_close(out, 2 * reference.forward(name, x))
    same = x.copy()
    assert_forward(call(same, out=same), name, x)


def test_backward_may_overwrite_grad():
    x, grad = normal(4, 33), normal(4, 33, seed=1)
    expected = reference.backward("softmax", grad, x)
    assert sl.softmax_backward(grad, sl.softmax(x), out=grad) is grad
    assert_close(grad, expected)


@pytest.mark.parametrize(
    ("given", "asked", "lse_type"),
    [("e", None, "f"), ("f", "e", "f"), ("f", "d", "d"), ("d", "e", "d")],
)
def test_lse_has_the_type_of_the_arithmetic(given, asked, lse_type):
    x = normal(3, 20, dtype=given)
    _, lse = sl.softmin(x, 0, dtype=asked, return_lse=True)
    assert lse.dtype == lse_type
    assert_forward(lse, "logsumexp", -x, 0)


def test_empty_rows_and_greedy_temperature():
    x = np.array([[-np.inf, -np.inf, -np.inf], [1, 3, 3]], np.float32)
    np.testing.assert_array_equal(sl.softmax(x, temperature=0), [[0, 0, 0], [0, 0.5, 0.5]])
    assert np.isnan(sl.softmax(x, empty="nan")).tolist() == [[True] * 3, [False] * 3]
    grad = np.ones_like(x)
    assert not sl.log_softmax_backward(grad, x=x)[0].any()
    assert np.isnan(sl.log_softmax_backward(grad, x=x, empty="nan")[0]).all()


def test_batch_invariant_rows_have_the_same_bits_alone():
    x = normal(40, 1001)
    alone = [sl.softmax(row, batch_invariant=True) for row in x]
    np.testing.assert_array_equal(sl.softmax(np.asfortranarray(x), batch_invariant=True), alone)


def test_bfloat16_options():
    x, biases = normal(3, 7), [normal(7, dtype=bfloat16, seed=seed) for seed in range(3)]
    y = sl.softmax(x, bias=biases, temperature=np.full(3, 2, bfloat16))
    assert_forward(y, "softmax", x + sum(map(reference.f64, biases)), temperature=2)


def test_a_call_with_out_takes_the_shortcut():
    x, out = np.zeros((2, 4)), np.empty((2, 4))
    sl.softmax(x)
    with mock.patch("softlight._frontends.numpy.call", side_effect=AssertionError):
        assert sl.softmax(x, out=out) is out
    assert (out == 0.25).all()
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        sl.softmax(x, out=out)
