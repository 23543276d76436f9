"""Distils GPT-2 into DistilGPT2 for a few steps on the CPU, with softlight and with PyTorch.

    python examples/gpt2_distil.py      # needs transformers; downloads both models

softlight stores neither model's logits. The text is from Python's language reference, which comes
with the interpreter. Exits with 1 if the losses disagree.
"""

import argparse
import multiprocessing
import os
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pydoc_data.topics import topics
from typing import Any

import torch
from torch.nn import functional

import softlight as sl

TEACHER, STUDENT = "openai-community/gpt2", "distilbert/distilgpt2"
LENGTH, TEMPERATURE = 128, 2.0
# Both sides work in f32, and each step carries on from the rounding of the steps before it.
TOLERANCE = 1e-4

# A model's last hidden states, and the weight that would make logits of them.
Head = tuple[torch.Tensor, torch.Tensor]
Loss = Callable[[Head, Head, torch.Tensor], Any]


def softlight_loss(student: Head, teacher: Head, is_token: torch.Tensor) -> Any:
    return sl.kl_divergence(
        sl.Projection(*student), sl.Projection(*teacher), temperature=TEMPERATURE, row_mask=is_token
    )


def pytorch_loss(student: Head, teacher: Head, is_token: torch.Tensor) -> Any:
    log_q, log_p = (
        torch.log_softmax(functional.linear(hidden[is_token], weight) / TEMPERATURE, -1)
        for hidden, weight in (student, teacher)
    )
    return functional.kl_div(log_q, log_p, reduction="batchmean", log_target=True)


def passages(count: int) -> list[str]:
    paragraphs = [each for name in sorted(topics) for each in topics[name].split("\n\n")]
    prose = [" ".join(each.split()) for each in paragraphs if each[:1].isalpha()]
    return [each for each in dict.fromkeys(prose) if len(each) > 450][:count]


def distil(loss_of: Loss, steps: int, count: int) -> tuple[list[float], float]:
    """Each step's loss, and the process's peak memory in GiB."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(TEACHER)
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(
        passages(count), padding=True, truncation=True, max_length=LENGTH, return_tensors="pt"
    )
    teacher = AutoModelForCausalLM.from_pretrained(TEACHER).eval().requires_grad_(False)
    student = AutoModelForCausalLM.from_pretrained(STUDENT).eval()  # dropout would hide the fall
    optimizer = torch.optim.SGD(student.parameters(), lr=1e-2)

    def head(model: Any) -> Head:
        return model.transformer(**batch, use_cache=False).last_hidden_state, model.lm_head.weight

    losses = []
    for _ in range(steps):
        loss = loss_of(head(student), head(teacher), batch.attention_mask.bool())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_own_process(loss_of: Loss, steps: int, count: int) -> tuple[list[float], float]:
    """A process's peak never falls."""
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "131072"  # or glibc keeps freed tensors, and they count
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(distil, loss_of, steps, count).result()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--passages", type=int, default=12, help=f"of up to {LENGTH} tokens")
    arguments = parser.parse_args()

    ours, our_peak = in_own_process(softlight_loss, arguments.steps, arguments.passages)
    theirs, their_peak = in_own_process(pytorch_loss, arguments.steps, arguments.passages)
    errors = [abs(our / their - 1) for our, their in zip(ours, theirs, strict=True)]
    print(f"{'step':<10}{'softlight':>12}{'PyTorch':>12}{'relative':>12}")
    for step, (our, their, error) in enumerate(zip(ours, theirs, errors, strict=True), 1):
        print(f"{step:<10}{our:>12.6f}{their:>12.6f}{error:>12.1e}")
    print(f"{'peak, GiB':<10}{our_peak:>12.2f}{their_peak:>12.2f}   of the whole process")
    if not all(error <= TOLERANCE for error in errors):
        sys.exit("softlight and PyTorch disagree")
    print("\nsoftlight and PyTorch agree")


if __name__ == "__main__":
    main()
