"""Forward mode, higher derivatives and torch.func. Finite differences of the kernels judge them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import softlight as sl
from torch_cases import CASES, every_case, inputs, leaves, listed, with_gradients, writing

# Forward mode loads decompositions that use TorchScript.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


def total(*tensors):
    return sum(result.sin().sum() for result in every_case(*tensors))


@pytest.mark.parametrize("case", CASES)
def test_first_and_second_derivatives_in_both_modes(device, case):
    tensors = leaves(device)
    assert gradcheck(
        CASES[case], tensors, check_forward_ad=True, check_batched_grad=True, fast_mode=True
    )
    assert gradgradcheck(CASES[case], tensors, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("axes", [(0, 0, 0), (2, None, None), (None, 1, None), (None, None, 2)])
def test_vmap_is_a_loop(device, axes):
    examples = [inputs(device) for _ in range(2)]
    examples[1] = [
        first if axis is None else second
        for first, second, axis in zip(*examples, axes, strict=True)
    ]
    batch = [
        pair[0] if axis is None else torch.stack(pair, axis)
        for pair, axis in zip(zip(*examples, strict=True), axes, strict=True)
    ]

    def results_and_gradients(*tensors):
        return *every_case(*tensors), *func.grad(total, (0, 1, 2))(*tensors)

    batched = func.vmap(results_and_gradients, axes)(*batch)
    for at, example in enumerate(examples):
        tensors = [tensor.clone().requires_grad_() for tensor in example]
        expected = *every_case(*tensors), *torch.autograd.grad(total(*tensors), tensors)
        assert_close([result[at] for result in batched], expected)


def test_vmap_makes_one_call_and_judges_one_example(device):
    x = torch.randn(4, 3, 5, device=device)
    graph = make_fx(func.vmap(lambda x: sl.softmax(x)))(x)
    assert graph.code.count("softlight.softmax") == 1
    assert_close(func.vmap(func.vmap(func.vmap(sl.logsumexp)))(x), x)
    assert func.vmap(lambda x: sl.softmax(x, dropout=0.5, seed=1))(x[:0]).shape == (0, 3, 5)
    with pytest.raises(IndexError, match="dim"):
        func.vmap(lambda x: sl.softmax(x, -3))(x)
    with pytest.raises(ValueError, match="causal needs queries and keys"):
        func.vmap(lambda x: sl.softmax(x, causal=True))(x[0])
    with pytest.raises(TypeError, match="scale has type str"):
        func.vmap(lambda x: sl.softmax(x, scale="1"))(x)


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_vmap_draws_seeds_by_its_rule_for_randomness(device, randomness):
    x = torch.zeros(2, 256, device=device)
    first, second = func.vmap(lambda x: sl.softmax(x, dropout=0.5), randomness=randomness)(x)
    assert torch.equal(first, second) == (randomness == "same")


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
def test_nested_transforms_agree_with_pytorch(device, outer, inner):
    def model(library):
        return lambda x: library.softmax(x, 0) * library.logsumexp(x, 0) + library.log_softmax(x, 0)

    x = torch.randn(4, device=device, dtype=torch.float64)
    assert_close(outer(inner(model(sl)))(x), outer(inner(model(torch)))(x))


def test_third_derivatives(device):
    x = torch.randn(3, device=device, dtype=torch.float64)
    ours, theirs = (
        func.jacrev(func.jacrev(func.grad(lambda x, of=of: of.logsumexp(x, 0))))(x)
        for of in (sl, torch)
    )
    assert_close(ours, theirs)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_what_has_no_weight_spoils_no_derivative(device, name):
    x, bias, temperature = inputs(device, shape=(1, 4, 5))
    mask = torch.arange(5, device=device) != 0
    x[..., 0], bias[:, 0] = torch.nan, torch.inf  # excluded
    bias[0, 1] = x[0, 1] = -torch.inf  # one score, and a whole row
    if name == "softmax":
        temperature[0, 2] = 0

    def call(x, bias, temperature):
        return getattr(sl, name)(x, bias=bias, temperature=temperature, mask=mask)

    tensors = x, bias, temperature
    y, pull = func.vjp(call, *tensors)
    grad, directions = torch.randn_like(y), tuple(map(torch.randn_like, tensors))
    # The kernel's gradients and the formula's tangent are each other's transpose.
    product = sum((a * b).sum() for a, b in zip(pull(grad), directions, strict=True))
    assert_close((func.jvp(call, tensors, directions)[1] * grad).sum(), product)

    def slope(*tensors):
        return sum(each.square().sum() for each in func.vjp(call, *tensors)[1](grad))

    for curvature in func.grad(slope, (0, 1, 2))(*tensors):
        assert curvature.isfinite().all()
        assert curvature.any()


def test_tangents_have_the_results_type_and_need_no_grad_mode(device):
    x, direction = torch.randn(2, 4, 8, device=device).half()
    expected = func.jvp(lambda x: x.softmax(-1), (x.float(),), (direction.float(),))[1]
    with torch.no_grad(), forward_ad.dual_level():
        dual = forward_ad.make_dual(x, direction)
        for dtype in (torch.float16, torch.float32):
            tangent = forward_ad.unpack_dual(sl.softmax(dual, dtype=dtype)).tangent
            assert_close(tangent, expected.to(dtype))
        assert forward_ad.unpack_dual(sl.softmax(x)).tangent is None


@pytest.mark.parametrize(("shape", "dim"), [((), 0), ((), None), ((2, 0), 1), ((0, 2), 1)])
def test_rows_of_one_element_and_of_none(device, shape, dim):
    def calls(x):
        return *sl.softmax(x, dim, sink=0.5, return_lse=True), sl.log_softmax(x, dim)

    x = torch.randn(shape, device=device, dtype=torch.float64, requires_grad=True)
    assert gradcheck(calls, x, check_forward_ad=True)
    assert gradgradcheck(calls, x)
    assert_close([each[0] for each in func.vmap(calls)(x[None])], list(calls(x)))


def test_each_thread_has_its_own_transforms(device):
    x = torch.randn(3, 4, device=device)

    def with_an_eager_call_beside(row):
        with ThreadPoolExecutor(1) as pool:
            assert_close(pool.submit(sl.softmax, x).result(), expected)
        return sl.softmax(row)

    expected = sl.softmax(x)
    with ThreadPoolExecutor(1) as pool:
        assert_close(pool.submit(func.vmap(with_an_eager_call_beside), x).result(), expected)


def test_functionalize(device):
    tensors = inputs(device)
    assert_close(func.functionalize(writing)(*tensors), writing(*tensors))


@pytest.mark.parametrize("case", CASES)
def test_a_graph_for_the_gradients_does_not_change_them(device, case):
    tensors = leaves(device)
    results = listed(CASES[case](*tensors))
    upstream = [torch.randn_like(result) for result in results]
    options = {"retain_graph": True, "materialize_grads": True}
    plain = torch.autograd.grad(results, tensors, upstream, **options)
    assert_close(
        torch.autograd.grad(results, tensors, upstream, create_graph=True, **options), plain
    )
    with forward_ad.dual_level():  # any mode sends a call through the operators
        by_operators = with_gradients(CASES[case], tensors)
    assert_close(by_operators, with_gradients(CASES[case], tensors))
