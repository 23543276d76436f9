"""`softlight.torch.enable()` changes which kernel runs, and nothing that a program can see."""

import threading
import types
import warnings

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import softlight as sl
from softlight._frontends.torch.autograd import eager
from switch_support import SERVES_LOGSUMEXP

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.fixture(autouse=True)
def _off_and_counting_from_zero():
    sl.torch.stats(reset=True)
    yield
    sl.torch.disable()


def counted(by):
    return {name: counts[by] for name, counts in sl.torch.stats().items() if counts[by]}


def assert_same_with_the_switch(call, **tolerances):
    theirs = call()
    with sl.torch.enable():
        ours = call()
    assert_close(ours, theirs, equal_nan=True, check_stride=True, **tolerances)


def test_switching_and_counting(device):
    x = torch.randn(4, 8, device=device)
    with sl.torch.enable():
        with sl.torch.enable():
            x.softmax(-1)
        with sl.torch.disable():
            assert not sl.torch.is_enabled()
            x.softmax(-1)
        thread = threading.Thread(target=functional.softmin, args=(x, -1))
        thread.start()
        thread.join()
        with torch.inference_mode():
            functional.cross_entropy(x, x.argmax(-1))
    x.softmax(-1)
    assert not sl.torch.is_enabled()
    assert (counted("softlight"), counted("pytorch")) == ({"softmax": 2, "cross_entropy": 1}, {})
    assert sl.torch.stats(reset=True)["softmax"]["softlight"] == 2
    sl.torch.enable()
    # The bits tell the kernels apart: PyTorch's gives 0 here.
    assert torch.tensor([0.0, -20], device=device).log_softmax(0)[0] < 0
    assert counted("softlight") == {"log_softmax": 1}


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_special_values_and_strides(device, name, dtype):
    x, grad = torch.randn(2, 2, 6, 3, 4, device=device, dtype=torch.float64).clamp(-1, 1).to(dtype)
    x[0, :, 0, 0], x[0, 1, 1, 1] = -torch.inf, -torch.inf
    x[1, 2, 0, 0], x[1, 3, 1, 1], grad[1, 0, 2, 2] = torch.inf, torch.nan, torch.nan
    views = [
        lambda each: each,
        lambda each: each.contiguous(memory_format=torch.channels_last),
        lambda each: each.permute(3, 1, 0, 2)[::2],
        lambda each: each[:1].expand(3, -1, -1, -1),
        lambda each: each[:, :0],
    ]

    def call():
        results = []
        for view in views:
            leaf = view(x).detach().requires_grad_()
            y = getattr(torch, name)(leaf, 1)
            results += y, torch.autograd.grad(y, leaf, view(grad))[0]
        return results

    epsilon = 4 * torch.finfo(dtype).eps
    assert_same_with_the_switch(call, rtol=epsilon, atol=epsilon)
    assert counted("softlight") == {name: len(views), f"{name}_backward": len(views)}


def test_attention_with_a_row_that_is_all_masked(device):
    q = torch.randn(1, 2, 4, 8, device=device, requires_grad=True)
    mask = torch.ones(4, 4, dtype=torch.bool, device=device).tril(-1)

    def call():
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            y = functional.scaled_dot_product_attention(q, q, q, mask)
        return y, torch.autograd.grad(y, q, q)[0]

    assert_same_with_the_switch(call)
    assert counted("softlight") == {"safe_softmax": 1, "softmax": 1, "softmax_backward": 1}


def test_autocast_keeps_its_types(device):
    x = torch.randn(4, 8, device=device).half().requires_grad_()
    target, weight = torch.arange(4, device=device), torch.rand(8, device=device)

    def call():
        with torch.autocast(device, torch.float16):
            ys = x.softmax(1), x.log_softmax(1), functional.cross_entropy(x, target, weight)
        return ys, [torch.autograd.grad(y.flatten()[0], x)[0] for y in ys]

    assert_same_with_the_switch(call, rtol=4e-3, atol=1e-3)
    assert len(counted("softlight")) == 5
    assert not counted("pytorch")


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("softmax", lambda x: x.softmax(2)),
        ("log_softmax", lambda x: x.long().log_softmax(1)),
        ("softmax", lambda x: torch._softmax(x, 1, True)),
        ("softmax_backward", lambda x: torch._softmax_backward_data(x, x[:1], 1, x.dtype)),
        ("cross_entropy", lambda x: functional.cross_entropy(x, x[0].long())),
        ("cross_entropy", lambda x: functional.cross_entropy(x, x, label_smoothing=2.0)),
        ("sparse_softmax", lambda x: torch.sparse.softmax(x.to_sparse(), 2)),
    ],
)
def test_errors_are_pytorchs_own(device, name, call):
    x = torch.ones(3, 4, device=device)
    with pytest.raises((IndexError, RuntimeError, ValueError)) as theirs:
        call(x)
    with sl.torch.enable(), pytest.raises(theirs.type) as ours:
        call(x)
    assert str(ours.value) == str(theirs.value)
    assert counted("pytorch")[name] == 1


def test_what_is_not_served_goes_to_pytorch(device):
    x = torch.randn((2, 3, *[1] * 15), device=device, requires_grad=True)
    assert_same_with_the_switch(lambda: torch.autograd.grad(x.softmax(1), x, x), rtol=0, atol=0)
    assert (counted("softlight"), counted("pytorch")) == ({}, {"softmax": 1, "softmax_backward": 1})


@pytest.mark.parametrize("name", ["cross_entropy", "sparse_softmax"])
def test_a_failure_of_the_device_leaves_the_call_to_pytorch(monkeypatch, name):
    def fail(*_arguments, **_options):
        raise RuntimeError("NVRTC was not found")

    methods = {name: getattr(eager, name) for name in dir(eager)}
    failing = types.SimpleNamespace(**methods | {"switched_loss": fail})
    monkeypatch.setattr("softlight._frontends.torch.switch.eager", failing)
    monkeypatch.setattr("softlight._frontends.torch.switch.override_loss", lambda *_: None)
    monkeypatch.setattr("softlight._frontends.torch.switch_sparse.result", fail)
    monkeypatch.setattr("softlight._frontends.torch.switch._has_warned", False)
    x = torch.rand(3, 4)
    call = {
        "cross_entropy": torch.inference_mode()(lambda: functional.cross_entropy(x, x)),
        "sparse_softmax": lambda: torch.sparse.softmax(x.to_sparse(), 1).to_dense(),
    }[name]
    with pytest.warns(UserWarning, match="leaves a call to PyTorch: NVRTC was not found"):
        assert_same_with_the_switch(call)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*NVRTC")
        assert_same_with_the_switch(call)
    assert counted("pytorch") == {name: 2}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_transforms_and_the_compiler_still_work(device):
    x, target = torch.randn(3, 4, 5, device=device), torch.arange(4, device=device)

    def loss(x):
        weights = x.softmax(0) + torch.ops.aten._safe_softmax(x, 1)
        return functional.cross_entropy(x * weights, target) + x.logsumexp(1).square().mean()

    def call():
        leaf = x[0].clone().requires_grad_()
        (dx,) = torch.autograd.grad(loss(leaf), leaf, create_graph=True)
        torch.compiler.reset()
        return (
            torch.autograd.grad(dx.square().sum(), leaf),
            torch.vmap(torch.func.grad(loss))(x),
            torch.func.jvp(loss, (x[0],), (x[1],)),
            torch.compile(loss, backend="aot_eager", fullgraph=True)(leaf),
            torch.inference_mode()(loss)(x[0]),
        )

    assert_same_with_the_switch(call)
    assert counted("softlight")["safe_softmax"] == 5
    assert counted("softlight").get("logsumexp") == (5 if SERVES_LOGSUMEXP else None)


def test_prepare_compiles_the_kernels_of_pytorchs_calls(tmp_path, monkeypatch):
    monkeypatch.setenv("SOFTLIGHT_CACHE_DIR", str(tmp_path))
    with sl.prepare("sm_80"), sl.torch.enable():
        assert (torch.zeros(4, 128).softmax(-1) == 1 / 128).all()
    assert len(list((tmp_path / "kernels").iterdir())) == 1


@pytest.mark.gpu
def test_a_cuda_graph_on_a_side_stream_with_workspace():
    x = torch.zeros(2**25, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with sl.torch.enable(), torch.cuda.graph(graph):
        y = x.softmax(0)
    x.normal_()
    graph.replay()
    assert_close(y.double(), x.double().softmax(0), rtol=1e-5, atol=0)
    assert counted("softlight") == {"softmax": 1}


def test_a_training_step_of_gpt2(device):
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"n_layer": 2, "n_head": 2, "n_embd": 32, "n_positions": 24, "vocab_size": 101}
    sizes |= {"bos_token_id": 0, "eos_token_id": 0}
    model = GPT2LMHeadModel(GPT2Config(**sizes, attn_implementation="eager")).to(device).train()
    tokens = torch.randint(101, (3, 24), device=device)
    included = torch.arange(24, device=device) < torch.tensor([[24], [17], [5]], device=device)

    def step():
        torch.manual_seed(0)
        labels = tokens.masked_fill(~included, -100)
        loss = model(tokens, attention_mask=included, labels=labels).loss
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    assert_same_with_the_switch(step, rtol=1e-5, atol=1e-7)
    assert counted("softlight") == {"softmax": 2, "softmax_backward": 2, "cross_entropy": 1}
    assert not counted("pytorch")
