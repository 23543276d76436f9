"""Fine-tunes a language model for a few steps on the CPU, with and without `patch(model)`.

    python examples/finetune.py      # needs transformers; downloads the model

Exits with 1 if the losses disagree.
"""

import argparse
from functools import partial

import torch
from comparison import LENGTH, compare, passages


def fine_tune(name: str, steps: int, count: int, patched: bool) -> list[float]:
    from transformers import AutoModelForCausalLM

    from softlight.transformers import patch

    batch = passages(name, count)
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    # The model stays in eval mode, since with dropout the two runs would draw different masks.
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if patched:
        print(patch(model))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-2)
    losses = []
    for _ in range(steps):
        loss = model(**batch, labels=labels, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--passages", type=int, default=12, help=f"of up to {LENGTH} tokens")
    arguments = parser.parse_args()
    train = partial(fine_tune, arguments.model, arguments.steps, arguments.passages)
    compare(partial(train, patched=True), partial(train, patched=False))


if __name__ == "__main__":
    main()
