"""PyTorch's COO, CSR and CSC tensors."""

import math
import pickle

import pytest
import torch

import softlight as sl
from softlight._frontends.torch.switch_sparse import KERNELS
from sparse_reference import (
    COO,
    CSC,
    CSR,
    NAMES,
    assert_matches,
    index_arrays,
    masked,
    random_mask,
    sparse,
)

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CS|BS|invariant)")

# layout, shape, batch axes, dense axes
KINDS = [
    (COO, (9,), 0, 0),
    (COO, (7, 9), 0, 0),
    (COO, (4, 5, 3, 2, 3), 0, 2),
    (CSR, (7, 9), 0, 0),
    (CSC, (7, 9), 0, 0),
    (CSR, (3, 5, 6, 2), 1, 1),
    (CSC, (2, 3, 5, 6), 2, 0),
]


def example(device, layout=COO, shape=(7, 9), batch=0, dense=0, dtype=torch.float32, **options):
    stored = random_mask(shape, len(shape) - batch - dense, batch)
    values = torch.randn(shape).to(device, dtype)
    return sparse(values, stored, layout, dense, **options), values, stored


def gradient(y, x, grad):
    # PyTorch cannot set `.grad` on a CSC tensor.
    return torch.autograd.grad(y, x, grad)[0]


def as_dense(x):
    """PyTorch's own conversion lacks some mixes of batch and dense axes."""
    return x.detach().cpu().to_sparse_coo().to_dense()


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_every_axis_agrees_with_the_dense_masked_reference(device, kind, name):
    x, values, stored = example(device, *kind, index_type=torch.int32)
    grad = torch.randn_like(values)
    for dim in range(-x.ndim, 0):
        y = getattr(sl, name)(x.requires_grad_(), dim, scale=1.5, temperature=2)
        dx = gradient(y, x, grad)
        expected = masked(name, values, stored, dim, grad, slope=0.75)
        for result, wanted, what in zip((y, dx), expected, (name, "gradient"), strict=True):
            assert (result.layout, index_arrays(result)) == (x.layout, index_arrays(x))
            assert_matches(as_dense(result), wanted, what)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_duplicates_are_summed_as_pytorch_sums_them(device, name, dim):
    indices = torch.randint(4, (2, 30), device=device)
    values = torch.randn(30, 3, dtype=torch.float64, device=device, requires_grad=True)
    weights = torch.randn(4, 4, 3, dtype=torch.float64, device=device)

    def run(function):
        y = function(torch.sparse_coo_tensor(indices, values, (4, 4, 3)), dim)
        return y.coalesce(), *torch.autograd.grad(y.to_dense(), values, weights)

    torch.testing.assert_close(run(getattr(sl, name)), run(getattr(torch.sparse, name)))


@pytest.mark.parametrize("layout", [COO, CSR, CSC])
@pytest.mark.parametrize("grad_layout", [COO, CSR, CSC, "twice", "shared", "blocks"])
def test_a_gradient_of_any_pattern(device, layout, grad_layout):
    x, values, stored = example(device, layout)
    if grad_layout == "twice":
        half = example(device)[0]
        grad = torch.sparse_coo_tensor(
            half.indices().repeat(1, 2), half.values().repeat(2), x.shape
        )
    elif grad_layout == "shared":
        grad = sl.log_softmax(x, 0)
    elif grad_layout == "blocks":
        grad = example(device)[0].to_dense().to_sparse_bsr((1, 3))
    else:
        grad = example(device, grad_layout)[0]
    for name, dim in (("softmax", -1), ("log_softmax", -2)):
        backward = getattr(sl, f"{name}_backward")
        y = getattr(sl, name)(x.requires_grad_(), dim)
        expected = masked(name, values, stored, dim, as_dense(grad))[1]
        results = [backward(grad, y, dim), backward(grad, x=x, dim=dim)]
        if grad.layout == layout:  # autograd takes no other sparse one
            results.append(gradient(y, x, grad))
        for dx in results:
            assert index_arrays(dx) == index_arrays(x)
            assert_matches(dx, expected)


@pytest.mark.parametrize("layout", [COO, CSR])
def test_attention_through_a_sparse_product_trains_its_scores(device, layout):
    x, values, stored = example(device, layout)
    features, grad = torch.randn(9, 2, device=device), torch.randn(7, 2, device=device)
    torch.sparse.mm(sl.softmax(x.requires_grad_()), features).backward(grad)
    assert_matches(x.grad, masked("softmax", values, stored, -1, grad @ features.T)[1])


def test_gradcheck(device):
    x = example(device, shape=(3, 4), dtype=torch.float64)[0].requires_grad_()
    assert torch.autograd.gradcheck(lambda x: sl.softmax(x, 0).to_dense(), x, masked=True)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [(torch.bfloat16, None), (torch.float16, torch.float32), (torch.float64, torch.float32)],
)
def test_types(device, given, wanted):
    x, values, stored = example(device, dtype=given)
    y = sl.softmax(x.requires_grad_(), 0, dtype=wanted)
    grad = torch.randn(7, 9).to(device, y.dtype)
    dx = gradient(y, x, grad)
    assert (y.dtype, dx.dtype) == (wanted or given, given)
    expected = masked("softmax", values, stored, 0, grad)
    assert_matches(y, expected[0], "softmax")
    assert_matches(dx, expected[1], like=min(y, dx, key=torch.Tensor.element_size))


def test_sixteen_bit_duplicates_are_not_rounded_and_integers_need_a_dtype(device):
    indices = torch.tensor([[0, 0, 1]], device=device)
    x = torch.sparse_coo_tensor(indices, torch.tensor([256, 1, 256], device=device), (2,))
    for y in (sl.softmax(x.bfloat16()), sl.softmax(x, dtype=torch.bfloat16)):
        assert y.dtype == torch.bfloat16
        assert_matches(y, torch.tensor([1.0, 0]).double().softmax(0), "softmax")
    with pytest.raises(TypeError, match=r"x has dtype torch\.int64"):
        sl.softmax(x)


def test_special_values_stay_in_their_rows(device):
    inf, nan = math.inf, math.nan
    rows = torch.tensor([[0, 0, 9], [-inf, -inf, 9], [nan, 1, 9], [inf, 1, 9], [-inf, 1, 9]])
    x = sparse(rows.to(device), rows != 9, CSR)
    expected = torch.tensor([0.5, 0.5, 0, 0, nan, nan, nan, nan, 0, 1])
    torch.testing.assert_close(sl.softmax(x).values().cpu(), expected, equal_nan=True)
    torch.testing.assert_close(sl.log_softmax(x).values().cpu(), expected.log(), equal_nan=True)
    assert sl.softmax(x, temperature=0).values()[[0, 1, 8, 9]].tolist() == [0.5, 0.5, 0, 1]


@pytest.mark.parametrize("shape", [(3, 4), (0, 2), (2**31, 2**31)])
def test_no_entries(device, shape):
    x = torch.sparse_coo_tensor(torch.empty(2, 0), [], shape, device=device, requires_grad=True)
    for dim in (0, 1):
        y = sl.softmax(x, dim)
        dx = gradient(y, x, x.detach())
        assert (y.shape, y._nnz(), dx.shape, dx._nnz()) == (shape, 0, shape, 0)


def test_the_dense_shape_costs_nothing(device):
    far = 2**31 - 1
    indices = torch.tensor([[far, 0, far], [far, far, 5]], device=device)
    x = torch.sparse_coo_tensor(indices, torch.zeros(3, device=device), (far + 1, far + 1))
    assert sl.softmax(x, 0).values().tolist() == [0.5, 1, 0.5]
    assert sl.softmax(x, 1).values().tolist() == [1, 0.5, 0.5]


@pytest.mark.parametrize("kind", KINDS[1:], ids=str)
def test_a_prepared_pattern_serves_new_values(device, kind):
    first, _, stored = example(device, *kind)
    values = torch.randn(first.shape, device=device)
    x, grad = sparse(values, stored, kind[0], kind[3]).requires_grad_(), torch.randn_like(values)
    for dim in range(x.ndim):
        pattern = pickle.loads(pickle.dumps(sl.PreparedPattern(first, dim)))
        for name in ("softmax", "log_softmax"):
            y = getattr(pattern, name)(x, scale=0.5)
            expected = masked(name, values, stored, dim, grad, slope=0.5)
            assert_matches(as_dense(y), expected[0], name)
            assert_matches(as_dense(gradient(y, x, grad)), expected[1])
    with pytest.raises(ValueError, match="other positions than the prepared pattern"):
        pattern.softmax(example(device, *kind)[0])
    with pytest.raises(ValueError, match=r"x is coo \(3, 3\); it must have the prepared"):
        pattern.softmax(example(device, shape=(3, 3))[0])


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_the_kernels_of_the_switch_give_what_pytorch_gives(device, name):
    values = torch.randn(7, 9, device=device).index_fill(
        0, torch.tensor(3, device=device), -math.inf
    )
    x, grad = sparse(values, random_mask((7, 9), 2)), example(device)[0]
    y = getattr(torch.sparse, name)(x, 1)
    for operator, arguments in (("", (x, 1, False)), ("_backward_data", (grad, y, 1, x))):
        ours = KERNELS[f"_sparse_{name}{operator}"](*arguments)
        theirs = getattr(torch.ops.aten, f"_sparse_{name}{operator}").default(*arguments)
        torch.testing.assert_close(ours, theirs.coalesce(), equal_nan=True)
        assert ours.indices().data_ptr() not in (x.indices().data_ptr(), y._indices().data_ptr())
    assert KERNELS[f"_sparse_{name}"](x, 2, False) is None


def test_a_compiled_function_leaves_the_call_outside_its_graph():
    x, values, stored = example("cpu")
    y = torch.compile(lambda x: sl.softmax(x, 0), backend="eager")(x)
    assert_matches(y, masked("softmax", values, stored, 0)[0], "softmax")
