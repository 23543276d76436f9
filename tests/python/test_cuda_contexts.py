"""A GPU call runs in the caller's CUDA context, and within that context's limits."""

import pytest

from fresh_process import run_script

pytestmark = pytest.mark.gpu

# `check()` queues each call behind a long product and the write of its input, so a kernel in any
# other context or stream reads what was there before.
PRELUDE = """
    import os
    import torch
    import softlight as sl
    from torch.cuda.green_contexts import GreenContext
    from torch.nn.functional import cross_entropy

    torch.manual_seed(0)
    square = torch.ones(4096, 4096, device="cuda")
    target = torch.randint(50257, (8,))
    index = torch.arange(8).repeat(50257)  # unsorted: a segment for each column of (50257, 8)
    on_gpu = dict(target=target.cuda(), index=index.cuda())

    def with_gradient(loss, x):
        x = x.detach().requires_grad_()
        # Autograd's own thread has another current context.
        with torch.autograd.set_multithreading_enabled(False):
            value = loss(x)
            return torch.cat([value.detach()[None], *torch.autograd.grad(value, x)[0]])

    CALLS = {
        "softmax": (sl.softmax, lambda x: x.softmax(-1)),
        "invariant": (lambda z: sl.softmax(z, batch_invariant=True), lambda x: x.softmax(-1)),
        "one row": (lambda z: sl.softmax(z.view(-1)), lambda x: x.view(-1).softmax(0)),
        "loss": (
            lambda z: with_gradient(lambda x: sl.cross_entropy(x, on_gpu["target"]), z),
            lambda x: with_gradient(lambda x: cross_entropy(x, target), x),
        ),
        "segments": (
            lambda z: sl.segment_softmax(z.view(-1), index=on_gpu["index"], num_segments=8),
            lambda x: x.view(-1, 8).softmax(0).view(-1),
        ),
    }

    def check():
        z = torch.zeros(8, 50257, device="cuda")
        for name, (call, exact) in CALLS.items():
            for _ in range(3):  # The first loads its kernels, which may wait for the GPU.
                values = torch.randn(z.shape)
                staged = values.cuda()
                square @ square
                z.copy_(staged)
                torch.testing.assert_close(
                    call(z).cpu().double(),
                    exact(values.double()),
                    rtol=1e-5,
                    atol=0,
                    msg=lambda text: f"{name}: {text}",
                )
        batch, alone = (sl.softmax(rows, batch_invariant=True) for rows in (z, z[3:4]))
        assert torch.equal(batch[3:4], alone)

    torch.cuda.synchronize()
"""

ENTER = {
    "current": """
    def check_in(green):
        green.set_context()
        check()
        green.pop_context()
    """,
    "stream": """
    def check_in(green):
        with torch.cuda.stream(green.Stream()):
            check()
    """,
}


@pytest.mark.parametrize("way", ENTER)
@pytest.mark.parametrize("multiprocessors", [8, 32])
def test_a_green_context(way, multiprocessors):
    # The same calls come before and after on the whole GPU, whose plans must not carry over.
    run_script(f"""{PRELUDE}{ENTER[way]}
    green = GreenContext.create({multiprocessors}, 0)
    for _ in range(2):
        check_in(green)
        check()
    os._exit(0)  # PyTorch's allocator still holds memory for the context's streams.
    """)
