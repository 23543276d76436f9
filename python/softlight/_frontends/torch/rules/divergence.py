"""The divergences in PyTorch's own operations, where no kernel gives a derivative."""

import math

import torch
from torch import Tensor

from softlight._frontends.call import Call
from softlight._frontends.torch.rules.reductions import kept_rows, reduced, upstream_of_rows
from softlight._frontends.torch.rules.rules import ReducingRules, refuse_tangents
from softlight._frontends.torch.rules.scores import Rows


class DivergenceRules(ReducingRules):
    def forward(self, call: Call) -> dict[str, Tensor]:
        refuse_tangents(call)
        student, teacher = _sides(call)
        losses = (student.terms() + teacher.terms()).sum(call.option("dim"))
        return {"loss": reduced(call, losses) if call.reduces() else losses}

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
        logs, lse = self.rows.normalised(log=True)
        self.is_live = lse != -math.inf
        self.has = self.rows.included & self.is_live & (logs != -math.inf)
        self.logs = torch.where(self.has, logs, 0)
        self.probability = torch.where(self.has, self.logs.exp(), 0)

    def terms(self) -> Tensor:
        """Their sum is this side's part of the divergence."""
        return self.share * self.probability * self.lead


def _sides(call: Call) -> tuple[_Side, _Side]:
    beta = call.option("beta") if call.option("operation") == "js" else int(call.option("reverse"))
    is_kl = beta in (0, 1)
    share = 1 - beta if is_kl else beta  # the teacher's
    call = call.with_arrays(mask=kept_rows(call) & call.arrays.get("mask", True))
    own = call.with_options(
        scale=call.option("target_scale"), softcap=call.option("target_softcap")
    )
    student = _Side(call, call.arrays["logits"], 1 - share)
    teacher = _Side(own, call.arrays["target_logits"], share)
    for side, other in ((student, teacher), (teacher, student)):
        side.probability = torch.where(other.is_live, side.probability, 0)
        if is_kl:
            side.lead = side.logs - other.logs
        else:
            gap = math.log(other.share / side.share) + other.logs - side.logs
            excess = torch.where(other.has, torch.logaddexp(gap, torch.zeros_like(gap)), 0)
            side.lead = -math.log(side.share) - excess
    return student, teacher
