"""The operators' C++ kernels, as compiled graphs call them."""

import ctypes
import random
import re
import sys

import pytest
import torch
from torch._inductor.utils import run_and_get_code
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import softlight as sl
from fresh_process import run_script

ops = torch.ops.softlight


@pytest.fixture(autouse=True)
def _defined():
    sl.torch.define_operators()


def every_family(x, target):
    return (
        sl.softmax(x, scale=0.5, causal=True),
        sl.cross_entropy(x, target, reduction="none"),
        sl.segment_softmax(x, index=target, num_segments=8),
    )


def python_files_run_by(call):
    files = set()
    sys.setprofile(lambda frame, _event, _argument: files.add(frame.f_code.co_filename))
    try:
        call()
    finally:
        sys.setprofile(None)
    return files


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("dynamic", [False, True])
def test_inductor_calls_no_python_of_softlight(device, mode, dynamic):
    x = torch.randn(6, 8, device=device, requires_grad=True)
    target = torch.randint(8, (6,), device=device)
    torch.compiler.reset()
    compiled = torch.compile(every_family, fullgraph=True, dynamic=dynamic)

    def step(function=compiled):
        with mode():
            results = function(x, target)
        if mode is not torch.enable_grad:
            return results
        return results, torch.autograd.grad(results, x, [each.detach() for each in results])

    with torch._inductor.config.patch(fx_graph_cache=False):
        results, code = run_and_get_code(step)
    torch.testing.assert_close(results, step(every_family))
    called = re.findall(r"= torch\.ops\.softlight\.(\w+)\.(\w+)\(", "".join(code))
    assert {overload for _, overload in called} == {"packed_kernel"}
    assert len(set(called)) == (6 if mode is torch.enable_grad else 3)
    assert not [file for file in python_files_run_by(step) if file.startswith(sl.__path__[0])]


def bytes_in_use():
    class Counts(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    mallinfo2 = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc 2.33")
    mallinfo2.restype = Counts
    counts = mallinfo2().counts
    return counts[4] + counts[7]  # mapped, and on the heap


@pytest.mark.parametrize(
    ("shape", "dim", "count"),
    [((3, 4), -1, 100_000), ((4, 3), 0, 20_000), ((3, 4), 2, 2_000)],
    ids=["plain", "transposed", "refused"],
)
def test_calls_leak_nothing(shape, dim, count):
    x, bias = torch.randn(3, 4), torch.randn(shape[1])
    x = x if x.shape == shape else x.T

    def calls(count):
        for _ in range(count):
            try:
                ops.softmax.packed_kernel([x, bias], "x bias scale dim=1 return_lse", [0.5], [dim])
            except IndexError:
                assert dim == 2

    calls(100)
    before, owners = bytes_in_use(), (x._use_count(), sys.getrefcount(x))
    calls(count)
    assert bytes_in_use() - before < 8 * count  # a leaked block takes 32 bytes or more
    assert (x._use_count(), sys.getrefcount(x)) == owners


@pytest.mark.parametrize(
    ("count", "text", "numbers", "integers", "error", "message"),
    [
        (1, "x dim=1", [], [2], IndexError, "dim"),
        (1, "x temperature", [-1.0], [], ValueError, "temperature"),
        (1, "x shine", [], [], ValueError, "shine"),
        (1, "x scale", [], [], ValueError, "packed call"),
        (1, "x dim=2", [], [0], ValueError, "packed call"),
        (1, "x bias", [], [], ValueError, "packed call"),
        (2, "x", [], [], ValueError, "packed call"),
        (1, "", [], [], ValueError, "packed call"),
        (1, "bias", [], [], ValueError, "x"),
    ],
)
def test_errors_of_the_kernel(device, count, text, numbers, integers, error, message):
    x = torch.ones(3, 4, device=device)
    # Later releases of PyTorch make a RuntimeError of any standard C++ exception.
    with pytest.raises(
        error if torch.__version__ < "2.12" else (error, RuntimeError), match=message
    ):
        ops.softmax.packed_kernel([x] * count, text, numbers, integers)


def test_a_process_that_has_called_them_ends_cleanly():
    run_script("""
        import torch, softlight as sl
        sl.torch.define_operators()
        torch.ops.softlight.softmax.packed_kernel([torch.ones(2)], "x", [], [])
    """)


class ComparesWithFake(TorchDispatchMode):
    compared = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **(kwargs or {}))
        if op.namespace == "softlight":
            with FakeTensorMode() as mode:
                fakes = op(*tree_map_only(torch.Tensor, mode.from_tensor, args))
            given, real, fake = tree_map_only(torch.Tensor, layout, (args, results, fakes))
            assert real == fake, (op, given)
            self.compared += 1
        return results


def layout(tensor):
    """No one reads the stride of an axis of size 1, and Inductor does not check it."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.dtype, [(size, stride if size > 1 else None) for size, stride in steps]


def draw_tensor(draw, shape, device):
    """With its axes in any order, such as channels-last; each is whole, sliced or expanded."""
    kinds = [draw.choice(("whole", "whole", "whole", "sliced", "expanded")) for _ in shape]
    sizes = [
        {"sliced": 2 * n, "expanded": 1}.get(kind, n) for n, kind in zip(shape, kinds, strict=True)
    ]
    axes = list(range(len(shape)))
    order = draw.choice((axes, [0, *axes[2:], *axes[1:2]], draw.sample(axes, len(axes))))
    x = torch.empty_permuted(sizes, order, device=device).normal_()
    return x[tuple(slice(None, None, 1 + (kind == "sliced")) for kind in kinds)].expand(shape)


def test_strides_are_those_of_the_fake_kernel(device):
    draw, checker = random.Random(0), ComparesWithFake()
    for _ in range(60):
        shape = [draw.choice((1, 2, 3, 4)) for _ in range(draw.randint(1, 4))]
        dim = draw.randrange(len(shape))
        x, bias = (draw_tensor(draw, shape, device).requires_grad_() for _ in range(2))
        target = torch.zeros(shape[:dim] + shape[dim + 1 :], dtype=torch.int64, device=device)
        index = torch.zeros(shape[dim], dtype=torch.int64, device=device)
        with checker:
            results = [
                *sl.softmax(x, dim, bias=bias, return_lse=True),
                sl.logsumexp(x, dim, keepdim=draw.random() < 0.5),
                sl.cross_entropy(x, target, dim=dim, reduction="none"),
                sl.segment_softmax(x, index=index, num_segments=1, dim=dim),
            ]
            grads = [draw_tensor(draw, y.shape, device) if y.ndim else y for y in results]
            torch.autograd.grad(results, (x, bias), grads)
    assert checker.compared >= 60 * 8


@pytest.mark.parametrize("dynamic", [None, True])
def test_an_axis_that_changes_between_compiled_calls(dynamic):
    def call(x, dim):
        lse = sl.logsumexp(x, dim)
        losses = sl.cross_entropy(x, torch.zeros_like(lse).long(), dim=dim, reduction="none")
        return lse / lse.shape[-1], losses / losses.shape[-1], sl.softmax(x, -1, causal=True)

    torch.compiler.reset()
    compiled = torch.compile(call, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    x = torch.linspace(-3, 3, 60).reshape(3, 4, 5)
    for dim in (0, 2, 1, -1):
        torch.testing.assert_close(compiled(x, dim), call(x, dim))


def test_a_backend_that_leaves_the_gradient_to_autograd():
    def call(x):
        return (sl.softmax(x * 2) + x).square().sum()

    def backend(graph, examples):
        return torch.fx.experimental.proxy_tensor.make_fx(graph)(*examples)

    torch.compiler.reset()
    x = torch.linspace(-3, 3, 20).reshape(4, 5).requires_grad_()
    found = torch.autograd.grad(torch.compile(call, backend=backend)(x), x)
    torch.testing.assert_close(found, torch.autograd.grad(call(x), x))


def test_vmap_of_a_mean_loss_over_an_empty_batch():
    logits, target = torch.zeros(0, 4, 5).double(), torch.zeros(0, 4).long()
    assert torch.vmap(sl.cross_entropy)(logits, target).shape == (0,)
