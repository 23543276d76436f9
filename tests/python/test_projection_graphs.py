"""Calls on a Projection under torch.compile, torch.export and CUDA graphs."""

import functools

import numpy as np
import pytest
import torch
from torch.nn import functional

import softlight as sl
from effort import sampled
from projection_cases import case
from test_projection import assert_near, assert_same, check, exactly, head, stored, with_gradients

pytestmark = pytest.mark.filterwarnings("ignore:mask has shape")


def compiled(call, **options):
    torch.compiler.reset()
    return torch.compile(call, fullgraph=True, **options)


@pytest.mark.parametrize("seed", sampled(range(6), 0, 1, 4))
def test_seeded_calls_in_a_graph(seed):
    own = case(seed, rows=(2, 5))
    check(own, wrap=functools.partial(compiled, backend="aot_eager", dynamic=seed >= 4))


def step(project, hidden, weight, bias, tokens):
    logits = project(hidden[:, :-1], weight, bias)
    loss = sl.cross_entropy(logits, tokens[:, 1:], dim=-1)
    return loss + sl.log_probs(logits, tokens[:, 1:]).square().mean()


def test_inductor_compiles_once_for_any_number_of_rows(device):
    run = compiled(step, dynamic=True)
    project = functools.partial(sl.Projection, chunk_bytes=500)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in ((3, 6), (5, 9)):
            parts, _ = head(device=device)
            parts[0] = torch.randn(*rows, 4, dtype=torch.float64, device=device).requires_grad_()
            tokens = torch.randint(13, rows, device=device)
            right = with_gradients(step(functional.linear, *parts, tokens), parts)
            assert_same(with_gradients(run(project, *parts, tokens), parts), right)


def test_autocast_in_a_graph(device):
    def loss_of(*parts):
        with torch.autocast(device, torch.float16):
            return sl.linear_cross_entropy(*parts[:2], target, linear_bias=parts[2])

    parts, target = head(64, 8, 1001, torch.float32, device)
    parts[1].detach().mul_(0.25)
    found = with_gradients(compiled(loss_of, backend="aot_eager")(*parts), parts)
    assert_near(found, stored(exactly(parts, torch.float16), target), torch.float16)


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    class Model(torch.nn.Module):
        def forward(self, parts, target):
            return sl.cross_entropy(sl.Projection(*parts, chunk_bytes=500), target)

    rows = {0: torch.export.Dim.DYNAMIC}
    shapes = ([rows, None, None], rows)
    program = torch.export.export(Model(), head(), dynamic_shapes=shapes, strict=strict)
    parts, target = head(20)
    right = stored(parts, target)
    assert_same(with_gradients(program.module()(parts, target), parts), right)
    if strict:
        decomposed = program.run_decompositions().module()(parts, target)
        assert_same(decomposed, right[0])
        with pytest.raises(NotImplementedError, match="once it is decomposed"):
            decomposed.backward()


def test_a_graph_may_break_within_the_call():
    def loss(parts, size):
        return sl.cross_entropy(sl.Projection(*parts, chunk_bytes=size), target)

    parts, target = head()
    torch.compiler.reset()
    found = torch.compile(loss, backend="eager")(parts, np.int64(500))
    assert_same(with_gradients(found, parts), stored(parts, target))


@pytest.mark.parametrize("chunk_bytes", sampled([None, 500], 500))
def test_compiled_autograd(chunk_bytes):
    parts, target = head()
    loss = sl.cross_entropy(sl.Projection(*parts, chunk_bytes=chunk_bytes), target)
    torch.compiler.reset()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward(retain_graph=True)
    right = stored(parts, target)
    assert_same([[loss, *(each.grad for each in parts)], with_gradients(loss, parts)], [right] * 2)


def test_meta_tensors():
    parts, target = head(dtype=torch.bfloat16, device="meta")
    found = with_gradients(sl.cross_entropy(sl.Projection(*parts), target), parts)
    assert [(each.shape, each.dtype) for each in found] == [
        ((), torch.float32),
        *((each.shape, each.dtype) for each in parts),
    ]


@pytest.mark.gpu
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_cuda_graph_replays_both_passes(reduction):
    parts, target = head(64, 8, 1001, torch.float16, "cuda")
    parts[1].detach().mul_(0.25)

    def both():
        own = [each.detach().requires_grad_() for each in parts]
        logits = sl.Projection(*own, chunk_bytes=40_000)
        return with_gradients(sl.cross_entropy(logits, target, reduction=reduction), own)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        both()  # cuBLAS cannot start during a capture
    with torch.cuda.graph(graph, stream=stream):
        found = both()
    parts[0].detach().normal_()
    target[3] = -100
    graph.replay()
    right = stored(exactly(parts, torch.float16), target, reduction=reduction)
    assert_near(found, right, torch.float16)
