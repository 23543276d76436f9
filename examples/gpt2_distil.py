"""Distils GPT-2 into DistilGPT2 for a few steps on the CPU, with softlight and with PyTorch.

    python examples/gpt2_distil.py      # needs transformers; downloads both models

softlight stores neither model's logits. The text is from Python's language reference, which comes
with the interpreter. Exits with 1 if the losses disagree.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from comparison import LENGTH, compare, passages
from torch.nn import functional

import softlight as sl

TEACHER, STUDENT = "openai-community/gpt2", "distilbert/distilgpt2"
TEMPERATURE = 2.0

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


def distil(loss_of: Loss, steps: int, count: int) -> list[float]:
    from transformers import AutoModelForCausalLM

    batch = passages(TEACHER, count)
    teacher = AutoModelForCausalLM.from_pretrained(TEACHER).eval().requires_grad_(False)
    student = AutoModelForCausalLM.from_pretrained(STUDENT).eval()  # no dropout, so the loss falls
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
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--passages", type=int, default=12, help=f"of up to {LENGTH} tokens")
    arguments = parser.parse_args()
    train = partial(distil, steps=arguments.steps, count=arguments.passages)
    compare(partial(train, softlight_loss), partial(train, pytorch_loss))


if __name__ == "__main__":
    main()
