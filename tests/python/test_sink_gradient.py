"""A trainable sink in PyTorch: its gradient comes from y and one more number a row, without x."""

import io
import weakref

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import scores_reference
import softlight as sl
from fresh_process import run_script
from torch_cases import with_gradients

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

LAYERS, TOKENS = 8, 48


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def mapped(function):
    return lambda x, sink: torch.vmap(function)(x[None], sink[None])[0]


@pytest.fixture(params=[lambda call: call, compiled, mapped], ids=["eager", "compiled", "vmap"])
def way(request):
    return request.param


def leaves(device, dtype=torch.float64, shape=(2, 3, 4, 5), sink=(1, 3, 1)):
    return [
        torch.randn(each, dtype=dtype, device=device, requires_grad=True) for each in (shape, sink)
    ]


def saved_storages(call, elements):
    """The result of `call`, and how many distinct arrays of that size autograd keeps for it."""
    kept = {}

    def pack(tensor):
        if tensor.untyped_storage().nbytes() >= elements * tensor.element_size():
            kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        return call(), len(kept)


def in_pytorch(x, sink):
    return torch.cat([x, sink.expand(x.shape[:-1])[..., None]], -1).softmax(-1)[..., :-1]


def layers(softmax):
    def model(h, sink):
        for _ in range(LAYERS):
            h = softmax(h @ h.mT, sink=sink) @ h
        return h

    return model


def test_each_layer_keeps_one_score_matrix(device, way):
    h, sink = leaves(device, shape=(2, TOKENS, 4), sink=(2, 1))
    model = way(layers(sl.softmax))
    result, count = saved_storages(lambda: model(h, sink), 2 * TOKENS * TOKENS)
    assert count == LAYERS
    expected = layers(in_pytorch)(h, sink)
    assert_close(*(torch.autograd.grad(each.sum(), (h, sink)) for each in (result, expected)))


@pytest.mark.parametrize("name", ["softmax", "softmin"])
def test_the_scores_and_the_bias_are_freed_after_the_call(device, name):
    x, sink = leaves(device)
    scores, bias = x * 2, x * 3
    watched = [weakref.ref(each.untyped_storage()) for each in (scores, bias)]
    y, _ = getattr(sl, name)(scores, bias=bias, sink=sink, causal=True, return_lse=True)
    del scores, bias
    assert (y.requires_grad, [each() for each in watched]) == (True, [None, None])


@pytest.mark.parametrize(
    ("name", "dim", "shape", "options"),
    [
        ("softmax", -1, (1, 3, 1), {"scale": 0.5, "temperature": 0.7, "window": 2}),
        ("softmin", -1, (2, 3, 4, 1), {"lengths": [[[0, 1, 3, 5]]]}),
        ("softmax", 1, (), {"mask": [True, False, True, True, True]}),
        ("softmax", -1, (1, 3, 1), {"dropout": 0.5, "seed": 3}),
        ("log_softmax", -1, (1, 3, 1), {}),
    ],
)
def test_gradients(device, way, name, dim, shape, options):
    def call(x, sink):
        return getattr(sl, name)(x.mT.contiguous().mT, dim, sink=sink, bias=x[0].sin(), **options)

    def expected(x, sink):
        y = scores_reference.forward(name, x, dim, sink=sink, bias=x[0].sin(), **options)
        return y.to(device)

    tensors = leaves(device, sink=shape)
    assert_close(with_gradients(way(call), tensors), with_gradients(expected, tensors))


@pytest.mark.parametrize(
    ("dtype", "score", "sink", "expected"),
    [
        # A rounded lse would leave three digits of this one, and 1 - sum(y) none of the next.
        (torch.float32, 1e5, 1e5, -1 / 9),
        (torch.float32, 0.0, -60.0, -2.1891269e-27),
        # Only in f64 is this one above 0.
        (torch.float64, 0.0, -200.0, -3.4597413e-88),
    ],
)
def test_the_gradient_keeps_its_digits(device, way, dtype, score, sink, expected):
    x = torch.full((2,), score, device=device)
    sink = torch.tensor(sink, dtype=dtype, device=device, requires_grad=True)
    way(lambda x, sink: sl.softmax(x, sink=sink))(x, sink)[0].backward()
    assert sink.grad.item() == pytest.approx(expected, rel=2e-5, abs=0)


@pytest.mark.parametrize("empty", ["zero", "nan"])
def test_greedy_empty_and_nan_rows(device, way, empty):
    nan, inf = torch.nan, torch.inf
    fill = 0 if empty == "zero" else nan
    table = [  # x, length, temperature, sink; dx, the sink's gradient
        ([0, nan], 1, 1, 0, [0.75, 0], 0.25),
        ([0, 0], 2, 0, 0, [0, 0], 0),
        ([0, 0], 2, 1, -inf, [0.5, 0.5], 0),
        ([0, 0], 0, 1, 0, [0, 0], 1),
        ([-inf, -inf], 2, 1, 0, [0, 0], 1),
        ([0, 0], 0, 1, -inf, [fill, fill], fill),
        ([-inf, -inf], 2, 0, -inf, [fill, fill], fill),
        ([nan, 0], 1, 1, 0, [nan, 0], nan),
        ([inf, 0], 2, 0, 0, [nan, nan], nan),
        ([0, 0], 0, 1, nan, [0, 0], nan),
    ]
    x, lengths, temperature, sink, *expected = (
        torch.tensor(column, dtype=torch.float32, device=device)
        for column in zip(*table, strict=True)
    )
    options = {"lengths": lengths.long(), "temperature": temperature, "empty": empty}

    def call(x, sink):
        y, lse = sl.softmax(x, sink=sink, return_lse=True, **options)
        return y.sum(-1) + lse

    total = way(call)(x.requires_grad_(), sink.requires_grad_())
    found = torch.autograd.grad(total, (x, sink), torch.ones_like(total))
    assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sixteen_bit_scores(device, way, dtype):
    x, sink = leaves(device, dtype, sink=(2, 3, 4))
    y = way(lambda x, sink: sl.softmax(x, sink=sink))(x, sink)
    (found,) = torch.autograd.grad(y, sink, torch.ones_like(y))
    probability = 1 - in_pytorch(x.double(), sink.double()).sum(-1)
    assert found.dtype == dtype
    bound = 1.01 * torch.finfo(dtype).eps  # y is rounded, and so is the gradient
    assert_close(found.double(), -probability * (1 - probability), rtol=bound, atol=2**-24)


def test_higher_derivatives_and_forward_mode(device):
    def call(x, sink):
        return sl.softmax(x, sink=sink, lengths=[[0, 3]], scale=0.5, return_lse=True)

    def total(softmax):
        return lambda x, sink: (softmax(x, sink=sink) * x.cos()).sum()

    tensors = leaves(device, shape=(2, 2, 3), sink=(2, 1))
    assert torch.autograd.gradcheck(call, tensors, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(call, tensors, check_fwd_over_rev=True)
    assert_close(
        *(torch.func.hessian(total(each), (0, 1))(*tensors) for each in (sl.softmax, in_pytorch))
    )


def test_each_example_has_its_own_gradient_of_a_shared_sink(device):
    def per_example(softmax):
        gradient = torch.func.grad(lambda sink, x: softmax(x, sink=sink).square().sum())
        return torch.vmap(gradient, (None, 1))(sink, x)

    x, sink = leaves(device, sink=(2, 1))
    assert_close(per_example(sl.softmax), per_example(in_pytorch))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_an_exported_program_can_be_trained(device, mode):
    class Model(torch.nn.Module):
        def forward(self, x, sink):
            return sl.softmax(x, sink=sink)

    tensors, saved = leaves(device), io.BytesIO()
    with mode():
        torch.export.save(torch.export.export(Model(), tuple(tensors)), saved)
    loaded = torch.export.load(saved).module()
    assert_close(with_gradients(loaded, tensors), with_gradients(in_pytorch, tensors))


def test_opcheck(device):
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, _types, arguments=(), options=None):
            seen.extend([(op, arguments)] if op.namespace == "softlight" else [])
            return op(*arguments, **(options or {}))

    x, sink = leaves(device, torch.float32, sink=())
    options = {"dropout": 0.5, "seed": 1, "return_lse": True, "return_undropped": True}
    with Watch():
        sl.softmax(x.permute(2, 0, 3, 1), sink=sink.double(), **options)[0].sum().backward()
    assert len(seen) == 2
    for op, arguments in seen:
        fresh = torch.utils._pytree.tree_map_only(torch.Tensor, torch.detach, arguments)
        torch.library.opcheck(op, fresh)


def test_a_shard_keeps_y_and_not_x(device):
    run_script(f"""
        import os
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        import torch, torch.distributed as dist
        from softlight import distributed
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        x = torch.zeros(2, 3, device={device!r}, requires_grad=True)
        sink, kept = torch.zeros((), device={device!r}, requires_grad=True), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
            y = distributed.softmax(x, sink=sink)
        assert [each.data_ptr() for each in kept if each.shape == x.shape] == [y.data_ptr()]
        y.sum().backward()
        assert abs(sink.grad.item() + 0.375) < 1e-6
        dist.destroy_process_group()
    """)
