"""Dropout's masks and seeds, and how they fit in with PyTorch's generator."""

import contextlib

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import scores_reference
import softlight as sl
from reference import assert_close, f64
from scores_reference import kept

SHAPE = (3, 5, 37)
SEED, OFFSET = 0xFEDCBA9876543210, 0x0123456789ABCDEF


def test_the_reference_gives_a_known_answer_of_philox():
    counter, key = (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), (0xA4093822, 0x299F31D0)
    answer = [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]
    assert scores_reference.philox(counter, key).tolist() == answer


@pytest.mark.parametrize("shape", [SHAPE, (), (0, 3)], ids=str)
@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_the_mask_is_the_same_everywhere(put, p, shape):
    like, expected = put(np.zeros(shape, np.int16)), kept(shape, p, SEED, OFFSET)
    mask = sl.dropout_mask(like, p, (SEED, OFFSET))
    packed = sl.dropout_mask(like, p, (SEED, OFFSET), packed=True)
    assert (mask.dtype, packed.dtype) == (put(expected).dtype, put(np.zeros(1, np.uint8)).dtype)
    assert np.array_equal(f64(mask), expected)
    assert np.array_equal(f64(packed), np.packbits(expected.ravel(), bitorder="little"))


@pytest.mark.parametrize(
    "form", ["integer", "negative", "numpy", "pair", "list", "array", "mask", "packed"]
)
def test_every_form_of_seed(put, form):
    mask = kept(SHAPE, 0.3, SEED)
    seed = {
        "integer": SEED,
        "negative": SEED - 2**64,
        "numpy": np.uint64(SEED),
        "pair": (SEED, 0),
        "list": [SEED, 0],
        "array": put(torch.tensor([SEED - 2**64, 9, 0]))[::2],
        "mask": put(mask),
        "packed": put(np.packbits(mask.ravel(), bitorder="little")),
    }[form]
    x, grad = torch.randn(SHAPE, requires_grad=True), torch.randn(SHAPE)
    y = scores_reference.forward("softmax", x, dropout=0.3, seed=SEED)
    given = put(x.detach())
    assert_close(sl.softmax(given, dropout=0.3, seed=seed), f64(y), terms=0)
    dx = sl.softmax_backward(put(grad), x=given, dropout=0.3, seed=seed)
    assert_close(dx, f64(torch.autograd.grad(y, x, grad)[0]))
    if form not in ("mask", "packed"):
        assert np.array_equal(f64(sl.dropout_mask(given, 0.3, seed)), mask)


def test_the_mask_follows_the_shape_and_not_the_layout(put):
    x = put(torch.randn(37, 15)).T
    assert np.array_equal(f64(sl.softmin(x, dropout=0.3, seed=1)) != 0, kept((15, 37), 0.3, 1))
    assert np.array_equal(f64(sl.dropout_mask(x, 0.3, 1)), kept((15, 37), 0.3, 1))


def test_manual_seed_repeats_the_masks_and_each_call_draws_anew(device):
    x = torch.randn(SHAPE, device=device)
    runs = []
    for _ in range(2):
        torch.manual_seed(5)
        runs.append([sl.softmax(x, dropout=0.5), sl.softmax(x, dropout=0.5, out=x.clone())])
    assert all(map(torch.equal, *runs))
    assert not torch.equal(*runs[0])


def test_the_generator_moves_only_when_a_seed_is_drawn(device):
    x = torch.randn(SHAPE, device=device)
    state = torch.cuda.get_rng_state if device == "cuda" else torch.get_rng_state
    before = state()
    sl.softmax(x, dropout=0.5, seed=1)
    sl.softmax(x, dropout=0.0, out=x)
    assert torch.equal(state(), before)


def check_step(x, grad, y, dx):
    """The backward pass used the mask that shows in y."""
    leaf = x.detach().double().requires_grad_()
    exact = torch.softmax(leaf, -1) * (y != 0) * 2
    assert 0.4 < (y != 0).double().mean() < 0.6
    assert_close(y, f64(exact), terms=0)
    assert_close(dx, f64(torch.autograd.grad(exact, leaf, grad)[0]))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_draws_the_same_mask_again(device, reentrant):
    x, grad = torch.randn(2, *SHAPE, device=device)
    x.requires_grad_()
    torch.manual_seed(5)
    plain = sl.softmax(x, dropout=0.5)
    torch.manual_seed(5)
    y = checkpoint(lambda x: sl.softmax(x, dropout=0.5), x, use_reentrant=reentrant)
    y.backward(grad)
    assert torch.equal(y, plain)
    check_step(x, grad, y, x.grad)


@pytest.mark.filterwarnings("ignore")
def test_under_torch_compile():
    x, grad = torch.randn(2, *SHAPE)
    x.requires_grad_()
    compiled = torch.compile(lambda x: sl.softmax(x + 1, dropout=0.5), backend="aot_eager")
    first, y = compiled(x), compiled(x)
    assert not torch.equal(first, y)
    check_step(x, grad, y, *torch.autograd.grad(y, x, grad))


def test_training_keeps_x_and_a_seed_and_runs_nothing_else(device):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, _types, arguments=(), options=None):
            ran.add(function.overloadpacket.__name__)
            return function(*arguments, **(options or {}))

    x = torch.randn(SHAPE, device=device, requires_grad=True)
    bias = torch.randn(SHAPE[1:], device=device, requires_grad=True)
    grad, ran = torch.randn_like(x), set()
    with Watch():
        y = sl.softmax(x, bias=bias, dropout=0.5)
        *inputs, seed = (tensor for tensor in y.grad_fn.saved_tensors if tensor is not None)
        y.backward(grad)
    assert [tensor.data_ptr() for tensor in inputs] == [x.data_ptr(), bias.data_ptr()]
    assert (seed.nbytes, seed.device) == (16, x.device)
    assert ran - {"detach"} == {"randint", "softmax", "softmax_backward"}


@pytest.mark.gpu
def test_each_graph_replay_draws_a_fresh_mask():
    x, grad = torch.randn(2, *SHAPE, device="cuda")
    x.requires_grad_()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = sl.softmax(x, dropout=0.5)
        (dx,) = torch.autograd.grad(y, x, grad)
    masks = []
    for _ in range(2):
        graph.replay()
        check_step(x, grad, y, dx)
        masks.append(y != 0)
    assert not torch.equal(*masks)


@pytest.mark.parametrize("seed", [5, 2**63 + 2**40 + 1])
def test_the_drawn_seed_is_that_of_randint(device, seed):
    """A GPU's is found on the host, so this holds that to PyTorch's kernel."""
    x = torch.randn(SHAPE, device=device)

    def run(seed_of):
        torch.manual_seed(seed)
        results = []
        for size in (1, 10**6, 7):
            results += sl.softmax(x, dropout=0.5, seed=seed_of()), torch.rand(size, device=device)
        if device == "cuda":
            torch.cuda.default_generators[x.device.index].set_offset(2**35 + 8)
        return [*results, sl.softmax(x, dropout=0.5, seed=seed_of())]

    drawn = run(lambda: torch.randint(2**63 - 1, (2,), device=device))
    assert all(map(torch.equal, run(lambda: None), drawn))


@pytest.mark.gpu
def test_a_graph_draws_the_masks_of_eager_calls():
    x = torch.randn(SHAPE, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = sl.softmax(x, dropout=0.5)
    torch.manual_seed(5)
    with torch.cuda.stream(torch.cuda.Stream()):
        eager = [sl.softmax(x, dropout=0.5) for _ in range(2)]
    torch.cuda.synchronize()
    torch.manual_seed(5)
    for expected in eager:
        graph.replay()
        assert torch.equal(y, expected)


@pytest.mark.parametrize("watched", ["forward", "backward"])
def test_a_checkpoint_draws_the_same_mask_under_a_dispatch_mode(device, watched):
    x, grad = torch.randn(2, *SHAPE, device=device)
    x.requires_grad_()
    with FlopCounterMode(display=False) if watched == "forward" else contextlib.nullcontext():
        y = checkpoint(lambda x: sl.softmax(x, dropout=0.5), x, use_reentrant=False)
    with FlopCounterMode(display=False) if watched == "backward" else contextlib.nullcontext():
        y.backward(grad)
    check_step(x, grad, y, x.grad)
