"""Warnings for arguments that are legal, but that a caller may well have meant in another way."""

import contextlib
import re
import warnings

import numpy as np
import pytest
import torch

import softlight as sl

pytestmark = pytest.mark.filterwarnings("error::UserWarning:test_ambiguity")


@pytest.fixture(
    params=[
        *("numpy", "cpu", "meta", "jax"),
        *(pytest.param(each, marks=pytest.mark.gpu) for each in ("cuda", "cupy")),
    ]
)
def put(request):
    if request.param == "jax":
        from jax_support import jax

        return lambda array: jax.device_put(array, jax.devices("cpu")[0])
    if request.param in ("numpy", "cupy"):
        return pytest.importorskip(request.param).asarray
    return lambda array: torch.as_tensor(array).to(request.param)


@contextlib.contextmanager
def one_warning(text):
    with pytest.warns(UserWarning, match=text) as caught:
        yield
    assert [each.filename for each in caught if re.search(text, str(each.message))] == [__file__]


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("name", ["temperature", "sink", "lengths"])
def test_a_per_row_array_that_numpy_would_align_otherwise(put, name):
    x, classes = put(ones(2, 2, 1, 2)), put(np.zeros((2, 2, 1), np.int32))
    option = {name: put(ones(2, 1, 1).astype(np.int32 if name == "lengths" else np.float32))}
    text = rf"{name} has shape \(2, 1, 1\).* as \(2, 1, 1, 1\).* as \(1, 2, 1, 1\)"
    with one_warning(text):
        sl.softmax(x, **option)
    with one_warning(text):
        sl.softmax_backward(x, x, **option)
    with one_warning(text):
        sl.log_probs(x, classes, **option)


def test_a_per_row_cut_that_numpy_would_align_otherwise(put):
    with one_warning(r"top_p has shape \(2, 1, 1\)"):
        sl.truncated_softmax(put(ones(2, 2, 1, 2)), top_p=put(ones(2, 1, 1)))


def test_a_mask_of_int32_with_a_number_for_each_class(put):
    x, numbers = put(ones(3, 5)), put(np.ones((3, 5), np.int32))
    with one_warning("read as bits"):
        sl.sample(x, mask=numbers, seed=1)
    with one_warning("read as bits"):
        sl.topk_softmax(x, 2, mask=numbers[0])
    with one_warning("read as bits"):
        sl.truncated_softmax(x, 0, mask=numbers[:, :1])
    # These leave no doubt.
    sl.sample(x, mask=numbers[:, :1], seed=put(np.zeros((3, 2), np.int64)))
    sl.truncated_softmax(x[:, :1], mask=numbers[:, :1])
    sl.truncated_softmax(x, mask=numbers > 0)


def test_it_is_still_taken_for_each_batch():
    x, heat = np.arange(8.0).reshape(2, 2, 1, 2), np.array([1.0, 2])
    with one_warning("temperature"):
        y = sl.softmax(x.tolist(), temperature=heat.reshape(2, 1, 1))
    assert (y == sl.softmax(x, temperature=heat.reshape(2, 1, 1, 1))).all()


@pytest.mark.parametrize(
    ("shape", "dim", "given", "warns"),
    [
        ((2, 2, 1, 2), -1, (2, 1, 1, 1), False),
        ((2, 2, 1, 2), -1, (2, 2, 1), False),
        ((2, 2, 1, 2), -1, (1, 1, 1), False),
        ((2, 3, 1, 2), -1, (2, 1, 1), False),
        ((3, 3), -1, (3,), False),  # as columns, it would be no per-row array
        ((3, 3), 0, (3,), False),
        ((2, 3, 3, 4), -1, (1, 3, 1), True),
        ((2, 2, 5, 3), 2, (2, 1, 3), True),
        ((2, 5, 2, 4), (1, 3), (2, 1), True),
    ],
)
def test_which_shapes_are_ambiguous(shape, dim, given, warns):
    with one_warning("sink") if warns else contextlib.nullcontext():
        assert sl.softmax(ones(*shape), dim, sink=ones(*given)).shape == shape


def test_a_loss_with_a_mask_for_its_rows(put):
    x, classes = put(ones(2, 3, 5)), put(np.zeros((2, 3), np.int32))
    rows = put(ones(2, 3, 1) > 0)
    with one_warning(r"mask has shape \(2, 3, 1\).*row_mask.*ignore_index"):
        sl.cross_entropy(x, classes, dim=-1, mask=rows)
    with one_warning("ignore_index"):
        sl.log_probs(x, put(np.zeros((2, 5), np.int32)), dim=1, mask=put(ones(5) > 0))
    sl.cross_entropy(x, classes, dim=-1, mask=put(ones(5) > 0))
    sl.log_probs(x, None, mask=rows)
    sl.softmax(x, mask=rows)


def test_a_list_of_biases_that_could_be_one(put):
    x, number, row = put(ones(3, 2)), put(ones()), put(ones(2))
    with one_warning(r"list of 2 arrays of shape \(\), which are added up"):
        sl.softmax(x, bias=[number, number])
    with one_warning(r"stack them if you mean one bias of shape \(3, 2\)"):
        sl.softmax(x, bias=[row] * 3)
    for biases in ([number] * 3, [row, row], [number, row], [x] * 3):
        sl.softmax(x, bias=biases)


def test_a_list_that_holds_a_masked_array():
    row = np.ma.array([1.0, 2], mask=[False, True])
    with one_warning("x is a list that holds a masked array"):
        sl.softmax([row, row])
    with one_warning("bias is a list that holds a masked array"):
        sl.softmax(torch.zeros(1, 1, 2), bias=[[row]])
    sl.softmax([np.ma.array([1.0, 2]), np.ones(2)])


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_warning_breaks_no_graph(dynamic):
    def layer(x, heat, rows, classes):
        y = sl.softmax(x, temperature=heat, bias=[heat.sum(), heat.max()])
        return sl.cross_entropy(y, classes, dim=-1, mask=rows)

    def arguments(heads):
        x, rows = torch.randn(3, heads, 4, 2), torch.ones(3, heads, 4, 1, dtype=torch.bool)
        return x, torch.ones(3, 1, 1), rows, x.argmax(-1)

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    given = arguments(3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = compiled(*given)
        words = {str(each.message).split()[0] for each in caught}
        torch.testing.assert_close(result, layer(*given))
    assert words >= {"temperature", "bias", "mask"}


def test_vmap_judges_the_shapes_of_one_example():
    x, classes = torch.randn(2, 2, 2, 3, requires_grad=True), torch.rand(2, 2, 2, 3)

    def loss(x, shares, heat):
        return sl.cross_entropy(x, shares, dim=-1, temperature=heat)

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        torch.vmap(loss)(x, classes.requires_grad_(), torch.ones(2, 1, 1)).sum().backward()
    with pytest.warns(UserWarning, match=r"temperature has shape \(2, 1\)"):
        torch.vmap(loss)(x, classes, torch.ones(2, 2, 1))


@pytest.mark.parametrize("name", ["softmax", "truncated_softmax"])
def test_the_default_axis_is_judged_though_dynamo_makes_a_symbol_of_it(name):
    """It does so with the numbers that it reaches through an argument."""
    x, heat = torch.randn(2, 2, 1, 3), torch.ones(2, 1, 1)
    torch.compiler.reset()

    @torch.compile(fullgraph=True, dynamic=True, backend="eager")
    def compiled(module, x, heat):
        return getattr(module, name)(x, temperature=heat)

    with pytest.warns(UserWarning, match="temperature has shape"):
        torch.testing.assert_close(compiled(sl, x, heat), x.softmax(-1))
