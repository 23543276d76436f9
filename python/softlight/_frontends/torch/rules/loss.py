"""The losses in PyTorch's own operations."""

import math
from typing import Any

import torch
from torch import Tensor

from softlight._frontends.call import Call, log_softmax_of
from softlight._frontends.torch.rules.reductions import (
    kept_rows,
    only_rows,
    reduced,
    upstream_of_rows,
    with_class_axis,
)
from softlight._frontends.torch.rules.rules import ReducingRules, Run
from softlight._frontends.torch.rules.scores import Rows, along, times


class LossRules(ReducingRules):
    def forward(self, call: Call) -> dict[str, Tensor]:
        loss = _Loss(call)
        logs, lse = loss.rows.normalised(log=True)
        finite = _finite(logs)
        # A sink can spoil a row that includes nothing.
        spoiled = torch.where(loss.kept & loss.rows.gives_nan(), math.nan, 0).squeeze(loss.axis)
        results = {
            "entropy": spoiled - (finite.exp() * finite).sum(loss.axis),
            "lse": torch.where(loss.kept, lse, 0).squeeze(loss.axis),
        }
        if "target" in call.arrays:
            shares = loss.shares(logs)
            # A score of -inf has a derivative, but gives its share none.
            fixed = shares.detach()
            terms = fixed * torch.where(fixed == 0, finite, logs) + (shares - fixed) * finite
            losses = (spoiled - terms.sum(loss.axis)).unsqueeze(loss.axis)
            if z_loss := call.option("z_loss"):
                squares = torch.where(lse == -math.inf, math.inf, _finite(lse).square())
                losses = losses + times(squares, z_loss)
            losses = loss.of_counted(losses + loss.of_excluded()).squeeze(loss.axis)
            results["loss"] = reduced(call, losses) if call.reduces() else losses
        elif "index" in call.arrays:
            picked = loss.of_counted(logs.gather(loss.axis, loss.safe_classes()))
            results["loss"] = picked.reshape(call.arrays["index"].shape)
        return results

    def backward(self, call: Call) -> dict[str, Tensor]:
        loss, arrays = _Loss(call), call.arrays
        logs, lse = loss.rows.normalised(log=True)
        by_logs, by_lse = torch.zeros_like(logs), torch.zeros_like(lse)
        if "grad_lse" in arrays:
            by_lse = torch.where(loss.kept, arrays["grad_lse"].unsqueeze(loss.axis), 0)
        if "grad_loss" in arrays:
            grad = torch.where(loss.counted, upstream_of_rows(call), 0).to(logs.dtype)
            if "target" in arrays:
                by_logs = -grad * loss.shares(logs)
                by_lse = by_lse + 2 * call.option("z_loss") * grad * _finite(lse)
            else:
                by_logs = by_logs.scatter_add(loss.axis, loss.safe_classes(), grad)
        if "grad_entropy" in arrays:
            slope = torch.where(logs == -math.inf, 0, _finite(logs).exp() * (_finite(logs) + 1))
            by_logs = by_logs - arrays["grad_entropy"].unsqueeze(loss.axis) * slope
        return loss.rows.gradients(by_logs, by_lse, log=True)

    def gradients(self, call: Call, run: Run) -> dict[str, Tensor]:
        """That of soft targets. A class of probability 0 gets 0, not an infinity."""
        if "target" not in call.wanted or "grad_loss" not in call.arrays:
            return {}
        logits, weight, shard = call.arrays["logits"], call.arrays.get("weight"), call.shard
        (logs,) = run(log_softmax_of(call, "f64" if logits.dtype is torch.float64 else "f32"))
        factor = upstream_of_rows(call) * (call.option("label_smoothing") - 1)
        gradient = logs.masked_fill(logs == -math.inf, 0) * factor
        if "row_mask" in call.arrays:
            gradient = torch.where(kept_rows(call), gradient, 0)
        if weight is not None:
            weight = weight if shard is None else weight.narrow(0, shard.start, shard.size)
            gradient = gradient * along(weight, call.option("dim") % logits.ndim, logits.ndim)
        return {"target": gradient.to(call.arrays["target"].dtype)}


class _Loss:
    def __init__(self, call: Call) -> None:
        self._call, self._logits = call, call.arrays["logits"]
        self.axis = call.option("dim") % self._logits.ndim
        target: Any = call.arrays.get("target", call.arrays.get("index"))
        self._target = target
        self._is_soft = self._target is None or self._target.is_floating_point()
        self.counted = self.kept = is_read = kept_rows(call)
        read = call.with_options(empty="zero")
        if not self._is_soft:
            self._target = with_class_axis(call, self._target).long()
            self.counted = self.kept & (self._target != call.option("ignore_index"))
        # A row that is not read may hold anything, so it is excluded.
        if not (self._is_soft or call.option("return_entropy") or call.option("return_lse")):
            is_read = self.counted.any(self.axis, keepdim=True)
        self.rows = Rows(only_rows(read, is_read), self._logits)

    def shares(self, logs: Tensor) -> Tensor:
        """The factor of each log-probability in its row's cross-entropy."""
        smoothing, included = self._call.option("label_smoothing"), self.rows.included
        shares = times(self._probabilities(), 1 - smoothing)
        if smoothing != 0:
            count = included.expand_as(logs).to(logs.dtype).sum(self.axis, keepdim=True)
            shares = shares + times(count.clamp(min=1).reciprocal(), smoothing)
        return torch.where(included & self.counted, self._weighted(shares), 0)

    def of_excluded(self) -> Tensor:
        """+inf for a row whose target is a class that is excluded, and else 0."""
        factors = self._weighted(self._probabilities()) * (1 - self._call.option("label_smoothing"))
        lost = torch.where(self.rows.included, 0, factors.detach()).sum(self.axis, keepdim=True)
        return torch.where((lost == 0) | self._is_soft, 0, lost * math.inf)

    def of_counted(self, values: Tensor) -> Tensor:
        """0 for what is not counted, and NaN for a class out of range."""
        if not self._is_soft:
            values = torch.where(self._target == self.safe_classes(), values, math.nan)
        return torch.where(self.counted, values, 0)

    def _probabilities(self) -> Tensor:
        logits, target = self._logits, self._target
        if not self._is_soft:
            classes = torch.arange(logits.shape[self.axis], device=logits.device)
            target = target == along(classes, self.axis, logits.ndim)
        probabilities: Tensor = target.to(self.rows.real)
        return probabilities

    def _weighted(self, shares: Tensor) -> Tensor:
        weight = self._call.arrays.get("weight")
        if weight is None:
            return shares
        return shares * along(weight.to(shares.dtype), self.axis, self._logits.ndim)

    def safe_classes(self) -> Tensor:
        classes: Tensor = self._target.clamp(0, self._logits.shape[self.axis] - 1)
        return classes


def _finite(values: Tensor) -> Tensor:
    return torch.where(values == -math.inf, 0, values)
