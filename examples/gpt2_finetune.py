"""Fine-tunes GPT-2 for a few steps, once with softlight's loss and once with PyTorch's.

    python examples/gpt2_finetune.py      # needs transformers; downloads GPT-2

Exits with 1 if the losses disagree.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import torch

import softlight as sl

MODEL = "openai-community/gpt2"
TEXTS = [
    "The ferry left at dawn, and by noon the island was a grey line behind us.",
    "She kept bees on the roof of the bakery, and sold the honey on Saturdays.",
    "Nobody had wound the station clock since the last train.",
]
IGNORED = -100
# Both sides work in f32, and each step carries on from the rounding of the steps before it.
TOLERANCE = 1e-4

Loss = Callable[[torch.Tensor, torch.Tensor], Any]


def softlight_loss(logits: torch.Tensor, labels: torch.Tensor) -> Any:
    """The shifted view is read where it lies, and its gradient is written once."""
    return sl.cross_entropy(logits[:, :-1], labels[:, 1:], dim=-1)


def pytorch_loss(logits: torch.Tensor, labels: torch.Tensor) -> Any:
    return torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())


def fine_tune(loss_of: Loss, steps: int, device: str) -> list[float]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt").to(device)
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, IGNORED)
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(device).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    torch.manual_seed(0)  # the same dropout on both sides
    losses = []
    for _ in range(steps):
        loss = loss_of(model(**batch).logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    ours = fine_tune(softlight_loss, arguments.steps, arguments.device)
    theirs = fine_tune(pytorch_loss, arguments.steps, arguments.device)
    errors = [abs(our / their - 1) for our, their in zip(ours, theirs, strict=True)]
    print(f"{'step':<6}{'softlight':>12}{'PyTorch':>12}{'relative':>12}")
    for step, (our, their, error) in enumerate(zip(ours, theirs, errors, strict=True), 1):
        print(f"{step:<6}{our:>12.6f}{their:>12.6f}{error:>12.1e}")
    if not all(error <= TOLERANCE for error in errors):
        sys.exit("softlight and PyTorch disagree")
    print("\nsoftlight and PyTorch agree")


if __name__ == "__main__":
    main()
