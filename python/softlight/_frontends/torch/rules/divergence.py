"""The divergences in PyTorch's own operations."""

import math

import torch
from torch import Tensor

from softlight._frontends.call import Call
from softlight._frontends.torch.rules.reductions import (
    kept_rows,
    only_rows,
    reduced,
    upstream_of_rows,
)
from softlight._frontends.torch.rules.rules import ReducingRules
from softlight._frontends.torch.rules.scores import Rows, exact, times


class DivergenceRules(ReducingRules):
    def forward(self, call: Call) -> dict[str, Tensor]:
        student, teacher = _sides(call)
        terms = student.terms() + teacher.terms()
        for own, other in ((student, teacher), (teacher, student)):
            if other.share == 0:  # KL, in which a probability that only `other` lacks is infinite
                terms = terms + torch.where(own.has & ~other.has, math.inf, 0)
        losses = terms.sum(call.option("dim"))
        losses = torch.where(losses < 0, losses - losses.detach(), losses)  # by rounding
        return {"loss": reduced(call, losses) if call.reduces() else losses}

    def decomposed(self, call: Call) -> dict[str, Tensor]:
        """In f64, since the terms of rows that are close cancel."""
        sides = {name: call.arrays[name].double() for name in ("logits", "target_logits")}
        return super().decomposed(call.with_arrays(**sides))

    def backward(self, call: Call) -> dict[str, Tensor]:
        student, teacher = _sides(call)
        upstream, found = upstream_of_rows(call), {}
        for name, own, other in (("logits", student, teacher), ("target_logits", teacher, student)):
            # The other side of KL is in the logarithm alone.
            by_logs = own.terms() if own.share else -other.probability
            gradients = own.rows.gradients(upstream * by_logs, None, log=True)
            found["grad_" + name] = gradients["grad_logits"]
        return found


class _Side:
    lead: Tensor

    def __init__(self, call: Call, logits: Tensor, share: float) -> None:
        self.rows, self.share = Rows(call, logits), share
        self.logs, lse = self.rows.normalised(log=True)
        self.is_live = lse != -math.inf

    def beside(self, other: "_Side") -> None:
        """A row counts only if neither side is empty."""
        self.has = other.is_live & (self.logs != -math.inf)
        self.logs = torch.where(self.has, self.logs, 0)
        self.probability = torch.where(self.has, self.logs.exp(), 0)

    def terms(self) -> Tensor:
        """Their sum is this side's part of the divergence."""
        return times(self.probability * self.lead, self.share)


def _sides(call: Call) -> tuple[_Side, _Side]:
    beta = call.option("beta") if call.option("operation") == "js" else int(call.option("reverse"))
    is_kl = beta in (0, 1)
    share = 1 - beta if is_kl else beta  # the teacher's
    call = only_rows(call, kept_rows(call))
    own = call.with_options(
        scale=call.option("target_scale"), softcap=call.option("target_softcap")
    )
    student = _Side(call, call.arrays["logits"], 1 - share)
    teacher = _Side(own, call.arrays["target_logits"], share)
    student.beside(teacher)
    teacher.beside(student)
    for side, other in ((student, teacher), (teacher, student)):
        if is_kl:
            side.lead = side.logs - other.logs
        else:
            gap = other.logs - side.logs + exact(math.log(other.share / side.share), side.logs)
            excess = torch.where(other.has, _softplus(gap), 0)
            side.lead = -excess - exact(math.log(side.share), excess)
    return student, teacher


def _softplus(values: Tensor) -> Tensor:
    """ONNX's `logaddexp` overflows."""
    shift = values.detach().clamp(min=0)
    return shift + ((values - shift).exp() + (-shift).exp()).log()
