"""Generates text from GPT-2 for a batch of requests, each with its own temperature, cut and seed.

    python examples/gpt2_sample.py      # needs transformers; downloads the model

One call of `sl.sample` serves the batch at each step. Then each request is sampled alone from the
same logits, since a model's own results may vary with the batch. Exits with 1 if a text differs.
"""

import argparse
import sys
from typing import NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import softlight as sl

MODEL = "openai-community/gpt2"
PROMPT = "The old lighthouse keeper opened the door and"


class Request(NamedTuple):
    seed: int
    temperature: float = 1.0
    top_k: int = 0  # these three defaults cut nothing
    top_p: float = 1.0
    min_p: float = 0.0


REQUESTS = [
    Request(seed=1, temperature=0.0),
    Request(seed=2, temperature=0.8, top_k=50),
    Request(seed=3, temperature=0.8, top_k=50),
    Request(seed=4, temperature=0.9, top_p=0.9),
    Request(seed=5, temperature=1.3, min_p=0.1),
    Request(seed=6, top_k=200, top_p=0.95, min_p=0.01),
]


def sample_batch(logits: torch.Tensor, step: int) -> torch.Tensor:
    """Each option is an array with a value for each row."""
    seed, temperature, top_k, top_p, min_p = (
        torch.tensor(column, device=logits.device) for column in zip(*REQUESTS, strict=True)
    )
    seed = torch.stack([seed, torch.full_like(seed, step)], -1)  # each row's (seed, offset)
    return sl.sample(
        logits, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p, seed=seed
    )


def sample_alone(row: torch.Tensor, request: Request, step: int) -> int:
    """Each option is a number."""
    seed, temperature, top_k, top_p, min_p = request
    token = sl.sample(
        row, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p, seed=(seed, step)
    )
    return int(token)


@torch.no_grad()
def generate(prompts: torch.Tensor, steps: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The new tokens (requests, steps), and their logits (requests, steps, vocabulary)."""
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(prompts.device).eval()
    tokens, logits = prompts, []
    for step in range(steps):
        logits.append(model(tokens, use_cache=False, logits_to_keep=1).logits[:, -1])
        tokens = torch.cat([tokens, sample_batch(logits[-1], step)[:, None]], 1)
    return tokens[:, prompts.shape[1] :], torch.stack(logits, 1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=20)
    steps = parser.parse_args().steps

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    prompts = torch.tensor([tokenizer.encode(PROMPT)] * len(REQUESTS), device=device)
    print(f"{PROMPT} ...\n")
    for request, tokens, logits in zip(REQUESTS, *generate(prompts, steps), strict=True):
        print(f"{request}\n    {tokenizer.decode(tokens)!r}")
        alone = [sample_alone(row, request, step) for step, row in enumerate(logits)]
        if alone != tokens.tolist():
            sys.exit(f"but alone it gives {tokenizer.decode(alone)!r}")
    print("\nevery text is the same alone and in the batch")


if __name__ == "__main__":
    main()
