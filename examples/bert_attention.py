"""BERT on a padded batch, with the softmax of its eager attention replaced by softlight's.

    python examples/bert_attention.py    # needs transformers; downloads BERT

The scale and the padding mask are fused into the softmax. Exits with 1 unless the hidden states,
the attention probabilities and the gradient of every parameter equal the original's.
"""

import argparse
import sys
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, AutoModel, AutoTokenizer
from transformers.masking_utils import eager_mask

import softlight as sl

MODEL = "google-bert/bert-base-uncased"
TEXTS = [
    "The keeper climbed the stairs, cleaned the glass and lit the lamp, as he had every evening "
    "for forty years, and then sat down to write the names of the ships that had passed.",
    "A storm came in from the west.",
    "Nobody in the village could remember a night when the light had failed.",
    "Rain.",
]
# Relative to the largest value. Twelve layers amplify f32's rounding errors, and f64 shows that
# nothing else differs.
TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-12}


def attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[Tensor, Tensor]:
    scores = query @ key.transpose(2, 3)
    weights = sl.softmax(scores, scale=scaling, bias=attention_mask, dropout=dropout)
    return (weights @ value).transpose(1, 2).contiguous(), weights


def run(model: Any, batch: Any, implementation: str) -> dict[str, list[Tensor]]:
    """The hidden states, attention probabilities and gradients, each with an entry a layer."""
    model.set_attn_implementation(implementation)
    output = model(**batch, output_hidden_states=True, output_attentions=True)
    used = output.attentions[-1].grad_fn.name()
    if (used == "SoftmaxBackward0") != (implementation == "eager"):
        sys.exit(f"asked for {implementation} attention, but its gradient is {used}")
    last = output.last_hidden_state
    upstream = torch.randn(last.shape, generator=torch.Generator().manual_seed(0)).to(last)
    # The key bias shifts whole rows, so its gradient is only rounding error. Compare whole layers.
    layers = [list(layer.parameters()) for layer in (model.embeddings, *model.encoder.layer)]
    model.zero_grad()
    last.backward(upstream)
    return {
        "hidden states": [states.detach() for states in output.hidden_states],
        "probabilities": [weights.detach() for weights in output.attentions],
        "gradients": [torch.cat([p.grad.flatten() for p in layer]) for layer in layers],
    }


def compare(model: Any, batch: Any, dtype: torch.dtype) -> bool:
    """Prints the worst layer's difference over its largest value, and tells whether all pass."""
    model.to(dtype)
    original, ours = run(model, batch, "eager"), run(model, batch, "softlight")
    agree = True
    for kind, expected in original.items():
        pairs = zip(ours[kind], expected, strict=True)
        worst = float(torch.stack([(a - b).abs().max() / b.abs().max() for a, b in pairs]).max())
        print(f"{dtype!s:<16}{kind:<16}{worst:>12.1e}{TOLERANCES[dtype]:>12.0e}")
        agree &= worst <= TOLERANCES[dtype]
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device

    AttentionInterface.register("softlight", attention)
    AttentionMaskInterface.register("softlight", eager_mask)  # additive, as eager attention's is
    batch = AutoTokenizer.from_pretrained(MODEL)(TEXTS, padding=True, return_tensors="pt")
    model = AutoModel.from_pretrained(MODEL, attn_implementation="eager").eval().to(device)
    print(f"sequences of {batch.attention_mask.sum(1).tolist()} tokens, on {device}\n")
    print(f"{'':<32}{'difference':>12}{'allowed':>12}")
    verdicts = [compare(model, batch.to(device), dtype) for dtype in TOLERANCES]
    if not all(verdicts):
        sys.exit("softlight and the original disagree")
    print("\nsoftlight and the original agree")


if __name__ == "__main__":
    main()
