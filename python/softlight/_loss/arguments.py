"""A loss as the arguments of an operator. Dynamo can trace all of this."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from softlight._frontends.torch import scores as score_options
from softlight._frontends.torch.scores import Scores, Settings, integer
from softlight._loss.terms import Terms

SCHEMA = (
    f"Tensor logits, Tensor? target, Tensor? weight, {score_options.SCHEMA}, "
    "bool is_cross_entropy, int dim, int ignore_index, float label_smoothing, float z_loss, "
    "bool entropy, bool return_lse, bool batch_invariant"
)
_FIRST_TERM = 3 + len(Scores._fields)


class Arguments(NamedTuple):
    """`terms` has no reduction, and its `dim` counts from the front."""

    logits: Tensor
    target: Any
    weight: Any
    scores: Scores
    terms: Terms

    @property
    def is_soft(self) -> bool:
        return self.target is not None and self.target.is_floating_point()

    def flat(self) -> tuple[Any, ...]:
        return self.logits, self.target, self.weight, *self.scores, *self.terms[:8]

    def dense(self, operation: str) -> Settings:
        """Those of a dense call on the same rows."""
        terms = self.terms
        return Settings(
            None, None, 0.0, operation, [terms.dim], "zero", terms.batch_invariant, None
        )


def for_operator(terms: Terms, inputs: Sequence[Any], scores: Scores) -> Arguments:
    plain = Terms(
        terms.is_cross_entropy,
        terms.dim % inputs[0].ndim,
        integer(terms.ignore_index),
        float(terms.label_smoothing),
        float(terms.z_loss),
        bool(terms.entropy),
        bool(terms.return_lse),
        bool(terms.batch_invariant),
    )
    return Arguments(inputs[0], inputs[1], inputs[2], scores, plain)


def grouped(flat: Sequence[Any]) -> Arguments:
    scores, terms = Scores._make(flat[3:_FIRST_TERM]), Terms(*flat[_FIRST_TERM:])
    return Arguments(flat[0], flat[1], flat[2], scores, terms)
