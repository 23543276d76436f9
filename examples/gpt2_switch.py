"""Times a training step of GPT-2 with eager attention, with and without `softlight.torch.enable()`.

The weights are random, so nothing is downloaded. It needs transformers and an NVIDIA GPU.

    python examples/gpt2_switch.py [--batch 8] [--length 1024] [--autocast]
"""

import argparse
import statistics
import time
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel

import softlight


def step(model: Any, tokens: torch.Tensor, autocast: bool) -> torch.Tensor:
    torch.manual_seed(0)  # for the same dropout
    model.zero_grad()
    with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
        loss: torch.Tensor = model(tokens, labels=tokens).loss
    torch.autograd.backward(loss)
    return loss.detach()


def report(name: str, model: Any, tokens: torch.Tensor, autocast: bool) -> torch.Tensor:
    """Prints the loss, the median time and the peak memory, and returns all gradients as one."""
    loss = step(model, tokens, autocast).item()  # also compiles the kernels
    torch.cuda.reset_peak_memory_stats()
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        step(model, tokens, autocast).item()
        seconds.append(time.perf_counter() - start)
    milliseconds = statistics.median(seconds) * 1e3
    peak = torch.cuda.max_memory_allocated() / 2**30
    print(f"{name:10} loss {loss:.6f}  {milliseconds:6.1f} ms a step  {peak:5.2f} GiB at the peak")
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()]).cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--autocast", action="store_true", help="compute in bf16")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("no GPU was found")

    config = GPT2Config(attn_implementation="eager", use_cache=False)
    with torch.device("cuda"):
        model = GPT2LMHeadModel(config).train()
        tokens = torch.randint(config.vocab_size, (arguments.batch, arguments.length))
    theirs = report("PyTorch", model, tokens, arguments.autocast)
    with softlight.torch.enable():
        ours = report("softlight", model, tokens, arguments.autocast)
    print(f"the gradients differ by {(ours - theirs).norm() / theirs.norm():.1e} of their norm")
    for name, counts in softlight.torch.stats().items():
        if any(counts.values()):
            print(
                f"{name}: {counts['softlight']} calls on softlight, {counts['pytorch']} on PyTorch"
            )


if __name__ == "__main__":
    main()
