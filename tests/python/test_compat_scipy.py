import inspect
import itertools

import numpy as np
import pytest
from scipy import special

from softlight.compat import scipy as ours

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy")

NAMES = ["softmax", "log_softmax", "logsumexp"]
AXES = [None, 0, np.int64(-1), (0, 2), ()]
SPECIAL = [0.0, 2.0, -np.inf, np.inf, np.nan]


def assert_as_scipy(name, *arguments, **options):
    actual, expected = (getattr(module, name)(*arguments, **options) for module in (ours, special))
    assert type(actual) is type(expected)
    pairs = zip(actual, expected, strict=True) if type(actual) is tuple else [(actual, expected)]
    for got, wanted in pairs:
        assert type(got) is type(wanted)
        tolerance = 16 * np.finfo(wanted.dtype).eps
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.mark.parametrize("name", NAMES)
def test_signatures(name):
    def parameters(module):
        signature = inspect.signature(getattr(module, name))
        return [(p.name, p.kind, p.default) for p in signature.parameters.values()]

    assert parameters(ours) == parameters(special)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("axis", AXES, ids=str)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64])
def test_axes_and_types(name, axis, dtype):
    assert_as_scipy(name, (3 * normal(2, 3, 4)).astype(dtype), axis)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("x", [2.5, 3, np.float32(2), [1, 2], [[1000.0, 1.0]], range(3)], ids=str)
def test_numbers_and_lists(name, x):
    assert_as_scipy(name, x)


@pytest.mark.parametrize("name", NAMES)
def test_special_values(name):
    rows = np.array(list(itertools.product(SPECIAL, repeat=3)))
    assert_as_scipy(name, rows, 1)
    assert_as_scipy(name, rows.T, 0)
    for value in SPECIAL:
        assert_as_scipy(name, value)


@pytest.mark.parametrize("axis", AXES, ids=str)
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("return_sign", [False, True])
@pytest.mark.parametrize(
    "b",
    [None, 2, -0.5, [0, 1, 2, 3], np.float32([1, -4, 0, 1]), np.full((2, 1, 3, 1), 0.5)],
    ids=["none", "int", "negative", "zeros", "signed", "wider"],
)
def test_weights(axis, keepdims, return_sign, b):
    a = normal(2, 3, 4).astype(np.float32)
    assert_as_scipy("logsumexp", a, axis, b, keepdims, return_sign)


@pytest.mark.parametrize("return_sign", [False, True])
@pytest.mark.parametrize("b", [None, *itertools.product([1, 0.5, -1, np.inf, np.nan], repeat=2)])
def test_special_values_with_weights(b, return_sign):
    rows = np.array(list(itertools.product(SPECIAL, repeat=2)))
    assert_as_scipy("logsumexp", rows, 1, b, return_sign=return_sign)


@pytest.mark.parametrize("b", [[1, 0], [-1, 0]])
def test_a_zero_weight_hides_anything(b):
    assert_as_scipy("logsumexp", [[1, value] for value in SPECIAL], 1, b, return_sign=True)


@pytest.mark.parametrize("b", [[0, 0, 0], [1, 1, -2]])
def test_a_sum_of_zero(b):
    assert ours.logsumexp([5, 5, 5], b=b, return_sign=True) == (-np.inf, 0)
    assert_as_scipy("logsumexp", [5, 5, 5], b=b, return_sign=True)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("b", [None, 1.0])
def test_no_terms(axis, b):
    assert_as_scipy("logsumexp", np.zeros((2, 0)), axis, b, return_sign=True)


@pytest.mark.parametrize(("b", "factor"), [(None, 1), ([1, 2], 2), ([1, -1], -1)])
def test_a_result_near_zero_keeps_its_digits(b, factor):
    expected = factor * 4.248354255291589e-18
    assert ours.logsumexp([0, -40], b=b) == pytest.approx(expected, rel=2e-14, abs=0)


@pytest.mark.parametrize("name", NAMES)
def test_complex_input_is_refused(name):
    with pytest.raises(TypeError, match="complex"):
        getattr(ours, name)([1j, 2])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("axis", [np.array(1), (np.array(0), 2)], ids=str)
def test_an_axis_may_be_an_array(name, axis):
    assert_as_scipy(name, normal(2, 3, 4), axis)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("axis", [0, 2, ()], ids=str)
def test_contiguous_wherever_scipys_result_is(name, axis):
    cube = normal(3, 3, 6)[:, ::-1, ::2]
    views = [cube, cube.T, cube.swapaxes(0, 1), cube[:1], cube[:, :1], cube[0, 0], cube[0].T]
    weights = [{}, {"b": abs(cube)}, {"b": cube.T}] if name == "logsumexp" else [{}]
    for view, options in itertools.product(views, weights):
        x = np.broadcast_to(view, (3, 3, 3))
        got, wanted = (getattr(each, name)(x, axis, **options).flags for each in (ours, special))
        assert got.c_contiguous >= wanted.c_contiguous, x.strides
        assert got.f_contiguous >= wanted.f_contiguous, x.strides


@pytest.mark.parametrize("wrap", [np.ma.asarray, list, lambda b: [list(row) for row in b]])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_masked_weight_hides_its_term(wrap, sign):
    a = np.array([[1.0, 2.0, 3.0], [0.0, 1.0, np.inf], [1.0, 2.0, 3.0]])
    b = np.ma.array(sign * np.full((3, 3), 2.0), mask=[[0, 1, 0], [0, 0, 1], [1, 1, 1]])
    result, signs = ours.logsumexp(a, 1, wrap(b), return_sign=True)
    sums = 2 * (np.e + np.e**3), 2 * (1 + np.e)
    np.testing.assert_allclose(result, [*np.log(sums), -np.inf], rtol=1e-14)
    assert signs.tolist() == [sign, sign, 0]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("wrap", [np.ma.asarray, list])
def test_masked_scores_count_as_in_scipy_but_with_a_warning(name, wrap):
    x = np.ma.array(normal(2, 3), mask=[[0, 1, 0], [0, 0, 0]])
    with pytest.warns(UserWarning, match="masked elements.*-inf") as caught:
        assert_as_scipy(name, wrap(x), 1)
    assert [warning.filename for warning in caught] == [__file__]
