"""What PyTorch needs of each family beyond its table, with one module for each family."""

from softlight._frontends.torch.rules import dense, divergence, loss, segments, selection
from softlight._frontends.torch.rules.rules import Rules

RULES = {
    "dense": dense.DenseRules(),
    "divergence": divergence.DivergenceRules(),
    "dropout_mask": Rules(),
    "loss": loss.LossRules(),
    "sample": Rules(),
    "segments": segments.SegmentRules(),
    "topk": selection.TopkRules(),
    "truncated": selection.TruncatedRules(),
}
