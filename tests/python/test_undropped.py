"""`return_undropped`, and `undropped` in a backward call, on NumPy, PyTorch and CuPy arrays."""

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close

import reference
import scores_reference
import softlight as sl
from effort import EFFORT
from reference import f64, normal
from torch_cases import with_gradients

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SHAPE = (2, 3, 4, 9)
DROPOUT = {"dropout": 0.25, "seed": 7}


def assert_equal(actual, expected):
    assert (type(actual), actual.dtype) == (type(expected), expected.dtype)
    np.testing.assert_array_equal(f64(actual), f64(expected))


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, **{"backend": "aot_eager"} | options)


def mapped(function):
    def call(*tensors):
        return [each[0] for each in torch.vmap(function)(*(each[None] for each in tensors))]

    return call


@pytest.fixture(params=[lambda call: call, compiled, mapped], ids=["eager", "compiled", "vmap"])
def way(request):
    return request.param


def leaves(device, shape=SHAPE):
    """x, a bias, a sink and a temperature."""
    return [
        (torch.rand(each, dtype=torch.float64, device=device) + 0.5).requires_grad_()
        for each in (shape, shape[-2:], shape[:-1], ())
    ]


@pytest.mark.parametrize("name", ["softmax", "softmin"])
@pytest.mark.parametrize("dropout", [0.0, 0.25, 1.0])
def test_it_comes_last_and_changes_no_other_result(put, name, dropout):
    x = put(normal(*SHAPE))
    options = {"scale": 0.5, "causal": True, "sink": 0.5, "dropout": dropout, "seed": 7}
    call = getattr(sl, name)
    y, lse, undropped = call(x, return_lse=True, return_undropped=True, **options)
    for found, expected in zip((y, lse), call(x, return_lse=True, **options), strict=True):
        assert_equal(found, expected)
    exact = f64(scores_reference.forward(name, x, **options | {"dropout": 0.0}))
    reference.assert_close(undropped, exact, terms=0)
    y, undropped = call(x, return_undropped=True, **options)
    assert_equal(y, call(x, **options))
    reference.assert_close(undropped, exact, terms=0)
    assert_equal(call(x, return_undropped=False, **options), y)


def test_without_dropout_it_is_the_result_in_memory_of_its_own(put):
    x = put(normal(*SHAPE, dtype=np.float16).transpose(3, 0, 1, 2))
    y, undropped = sl.softmax(x, 0, return_undropped=True)
    assert_equal(undropped, y)
    assert torch.as_tensor(undropped).stride() == torch.as_tensor(y).stride()
    y[...] = 0
    reference.assert_forward(undropped, "softmax", x, 0)


@pytest.mark.parametrize("dropout", [0.0, 0.25])
def test_beside_out(put, dropout):
    x, options = put(normal(*SHAPE)), {"dropout": dropout, "seed": 7}
    y, undropped = sl.softmax(x, return_undropped=True, **options)
    out = put(np.ones(SHAPE, np.float16))
    total, narrow = sl.softmax(x, out=out, accumulate=True, return_undropped=True, **options)
    assert total is out
    assert narrow.dtype == out.dtype
    reference.assert_close(total, f64(y) + 1)
    reference.assert_close(narrow, f64(undropped), terms=2**-14)
    in_place, again = sl.softmax(x, out=x, return_undropped=True, **options)
    assert in_place is x
    assert_equal(in_place, y)
    assert_equal(again, undropped)


@pytest.mark.parametrize("form", ["number", "mask", "packed"])
def test_the_backward_call_takes_it_in_place_of_x(put, form):
    x, grad = put(normal(*SHAPE)), put(normal(*SHAPE, seed=1))
    seed = 7 if form == "number" else sl.dropout_mask(x, 0.25, 7, packed=form == "packed")
    options = {"scale": 0.5, "bias": put(normal(9)), "window": 5, "dropout": 0.25, "seed": seed}
    _, undropped = sl.softmax(x, return_undropped=True, **options)
    exact = scores_reference.exact(x).requires_grad_()
    y = scores_reference.forward("softmax", exact, **options | DROPOUT)
    (expected,) = torch.autograd.grad(y, exact, scores_reference.exact(grad))
    reference.assert_close(sl.softmax_backward(grad, undropped=undropped, **options), f64(expected))
    assert sl.softmax_backward(grad, undropped=undropped, out=grad, **options) is grad
    reference.assert_close(grad, f64(expected))
    assert_equal(
        sl.softmax_backward(grad, undropped=undropped), sl.softmax_backward(grad, undropped)
    )


@pytest.mark.parametrize("kind", ["numpy", "tensor", "recorded", "meta"])
def test_refusals(kind):
    x = torch.zeros(2, 3, device="meta" if kind == "meta" else "cpu")
    x = x.numpy() if kind == "numpy" else x.requires_grad_(kind == "recorded")
    for error, message, options in [
        (ValueError, "got undropped and y", {"y": x, "undropped": x}),
        (ValueError, "got undropped and x", {"x": x, "undropped": x}),
        (ValueError, "give x or undropped", {"y": x, **DROPOUT}),
        (TypeError, "undropped has type str", {"undropped": "1"}),
        (ValueError, "shape", {"undropped": x[:1]}),
    ]:
        with pytest.raises(error, match=message):
            sl.softmax_backward(x, **options)
    if kind != "meta":
        with pytest.raises(ValueError, match="softcap"):
            sl.softmax_backward(x, undropped=x, softcap=2.0)
        with pytest.raises(ValueError, match="seed"):
            sl.softmax_backward(x, undropped=x, dropout=0.5)
    with pytest.raises(TypeError, match="return_undropped"):
        sl.log_softmax(x, return_undropped=True)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["coo", "scipy", "jagged"])
def test_sparse_arrays_refuse_it_by_name(layout):
    dense = torch.tensor([[1.0, 0], [2, 3]])
    if layout == "jagged":
        x = torch.nested.as_nested_tensor([dense[0], dense[1, :1]], layout=torch.jagged)
    else:
        x = dense.to_sparse() if layout == "coo" else scipy.sparse.csr_array(dense.numpy())
    for call in (sl.softmax, sl.softmin):
        with pytest.raises(ValueError, match=r"return_undropped .* sparse or nested"):
            call(x, return_undropped=True)
    with pytest.raises(ValueError, match="undropped was given with a sparse or nested"):
        sl.softmax_backward(x, undropped=x)


@pytest.mark.parametrize("used", [(0, 1, 2), (0,), (2,), (1, 2)], ids=str)
@pytest.mark.parametrize("options", [{}, DROPOUT, DROPOUT | {"softcap": 2.0}], ids=len)
def test_gradients_whichever_results_are_used(device, way, used, options):
    if way is compiled and options != DROPOUT and EFFORT < 2:
        pytest.skip("needs SOFTLIGHT_TEST_EFFORT=2")

    def call(x, bias, sink, temperature):
        given = {"bias": bias, "sink": sink, "temperature": temperature, "causal": True}
        results = sl.softmax(x, return_lse=True, return_undropped=True, **given, **options)
        return [results[at] for at in used]

    def expected(x, bias, sink, temperature):
        given = {"bias": bias, "sink": sink, "temperature": temperature, "causal": True} | options
        kinds = [("softmax", {}), ("logsumexp", {}), ("softmax", {"dropout": 0.0})]
        results = [scores_reference.forward(name, x, **given | more) for name, more in kinds]
        return [results[at].to(device) for at in used]

    tensors = leaves(device)
    tensors[-1].requires_grad_("softcap" in options)  # without these two, x is not kept
    assert_close(with_gradients(way(call), tensors), with_gradients(expected, tensors))


@pytest.mark.parametrize("options", [{}, DROPOUT], ids=len)
def test_gradients_of_a_call_with_no_arrays_among_its_options(device, options):
    def call(x):
        return sl.softmin(x, return_undropped=True, **options)

    def expected(x):
        return sl.softmin(x, **options), sl.softmin(x)

    tensors = leaves(device)[:1]
    assert_close(with_gradients(call, tensors), with_gradients(expected, tensors))


def test_autograd_keeps_it_in_place_of_x_and_draws_the_same_mask(device):
    x, bias, sink, _ = leaves(device)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        y, undropped = sl.softmax(x, bias=bias, sink=sink, dropout=0.5, return_undropped=True)
    assert [each.data_ptr() for each in kept if each.shape[-1] == 9] == [undropped.data_ptr()]
    expected = sl.softmax(x, bias=bias, sink=sink) * (y != 0) * 2
    assert_close(*(with_gradients(lambda *_, r=r: r, (x, bias, sink)) for r in (y, expected)))


def test_higher_derivatives_and_forward_mode(device):
    def call(x, bias, sink):
        options = {"bias": bias, "sink": sink, "return_lse": True, "return_undropped": True}
        return sl.softmax(x, **options, **DROPOUT)

    def backward(grad, undropped):
        return sl.softmax_backward(grad, undropped=undropped, scale=0.5, **DROPOUT)

    tensors = leaves(device, (2, 3))[:3]
    assert torch.autograd.gradcheck(call, tensors, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, tensors, check_fwd_over_rev=True)
    assert torch.autograd.gradcheck(backward, tensors[:2], check_forward_ad=True)


@pytest.mark.parametrize("seed", [7, "mask"])
def test_vmap_is_a_loop(device, seed):
    def call(x, mask):
        options = {"dropout": 0.25, "seed": mask if seed == "mask" else seed}
        y, undropped = sl.softmax(x, 0, return_undropped=True, **options)
        return y, undropped, sl.softmax_backward(x, dim=0, undropped=undropped, **options)

    x = torch.randn(SHAPE, device=device)
    examples = zip(*map(call, x.unbind(1), (x > 0).unbind(1)), strict=True)
    assert_close(torch.vmap(call, 1)(x, x > 0), [torch.stack(each) for each in examples])


def test_out_and_the_backward_call_in_a_graph(device):
    def call(x, out):
        _, undropped = sl.softmax(x, out=out, accumulate=True, return_undropped=True, **DROPOUT)
        return out, undropped, sl.softmax_backward(x, undropped=undropped, **DROPOUT)

    x = torch.randn(SHAPE, device=device)
    assert_close(compiled(call)(x, x.half()), call(x, x.half()))


def test_inductor_with_dynamic_shapes(device):
    def call(x, sink):
        return sl.softmax(x, sink=sink, return_lse=True, return_undropped=True, **DROPOUT)

    fast = compiled(call, backend="inductor", dynamic=True)
    for shape, stance in [((3, 4, 5), "default"), ((4, 6, 9), "fail_on_recompile")]:
        x, _, sink, _ = leaves(device, shape)
        tensors = x.detach().transpose(0, 1).requires_grad_(), sink.detach().T.requires_grad_()
        with torch.no_grad(), torch.compiler.set_stance(stance):
            assert_close(fast(*tensors), call(*tensors))


def test_meta_tensors_get_the_layouts_of_real_ones(device):
    def layouts(x, sink):
        def call(x, sink):
            return sl.softmax(x, 1, sink=sink, return_lse=True, return_undropped=True, **DROPOUT)

        results = with_gradients(call, [each.requires_grad_() for each in (x, sink)])
        return [(each.shape, each.dtype, each.stride()) for each in results]

    x = torch.randn(SHAPE, device=device).bfloat16().contiguous(memory_format=torch.channels_last)
    tensors = x, torch.zeros((), device=device)
    assert layouts(*(each.to("meta") for each in tensors)) == layouts(*tensors)


@pytest.mark.gpu
def test_cupy():
    cupy = pytest.importorskip("cupy")

    def results(x, grad):
        y, lse, undropped = sl.softmax(x, return_lse=True, return_undropped=True, **DROPOUT)
        dx = sl.softmax_backward(grad, undropped=undropped, **DROPOUT)
        return y, lse, undropped, dx, *sl.softmin(x, return_undropped=True)

    arrays = normal(*SHAPE), normal(*SHAPE, seed=1)
    for found, expected in zip(results(*map(cupy.asarray, arrays)), results(*arrays), strict=True):
        assert (type(found), found.dtype) == (cupy.ndarray, np.float32)
        reference.assert_close(found.get(), f64(expected))
