"""Checks a result against f64, on a sample of rows that includes the first and the last."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from softlight._frontends.torch import private
from softlight.bench import bounds
from softlight.bench.arrays import IGNORE_INDEX, Case
from softlight.bench.bounds import Expected
from softlight.bench.scores import Scores, sampler, take_rows
from softlight.bench.workloads import Attention, Loss

_DROPOUT_DEVIATIONS = 6
_CHUNK_ELEMENTS = 1 << 24
_Errors = dict[str, float]
_GRADIENTS = ("the gradient of x", "the gradient of the bias")


class Reference(ABC):
    """A case's exact results. `strict` selects softlight's error bounds instead of a peer's."""

    # The shape of each of a call's results, by its name.
    shapes: dict[str, Sequence[int]]

    @abstractmethod
    def errors(self, *results: Tensor, strict: bool = True) -> _Errors:
        """Each result's worst error divided by its bound, by name."""

    def fault(self, *results: Tensor, strict: bool = True) -> str | None:
        """What is wrong with a call's results, or None."""
        if fault := self.plain_fault(*results):
            return fault
        for name, error in self.errors(*results, strict=strict).items():
            if error > 1:
                return f"{name}: its error is {error:.3g} times the bound"
        return None

    def plain_fault(self, *results: Tensor) -> str | None:
        """A fault that needs no exact results to find, and so is looked for in every row."""
        for (name, shape), result in zip(self.shapes.items(), results, strict=True):
            if result.shape != shape:
                return f"{name}: its shape is {tuple(result.shape)}, not {tuple(shape)}"
            if result.max().isnan():
                return f"{name}: an element is NaN or was never written"
        return None


class PlainReference(Reference):
    """The exact result of a case with no options. A sparse case is checked at every entry."""

    def __init__(self, case: Case) -> None:
        workload, self._first = case.workload, case.inputs[0]
        self._sample = Tensor.double if workload.sparsity else sampler(case)
        index = case.segment_ids if workload.sparsity else None
        arrays = [each.values() if each.is_sparse else each for each in case.inputs[:2]]
        self.shapes = {"the result": arrays[0].shape}
        first, *y = map(self._sample, arrays)
        if workload.backward:
            self._expected = bounds.gradient(first, *y, log=workload.log, index=index)
        elif workload.log:
            self._expected = bounds.log_softmax(first)
        else:
            self._expected = bounds.softmax(first, index=index)

    def fault(self, *results: Tensor, strict: bool = True) -> str | None:
        """A peer may give a sparse result's values alone."""
        (result,) = results
        if result.is_sparse:
            indices, result = private.coo_parts(result)
            if not torch.equal(indices, self._first.indices()):
                return "its pattern is not the input's"
        return super().fault(result, strict=strict)

    def errors(self, *results: Tensor, strict: bool = True) -> _Errors:
        sampled = map(self._sample, results)
        return _errors(self.shapes, sampled, [self._expected], self._first.dtype, strict)


class AttentionReference(Reference):
    """The exact result of a case with options and, in training, its gradients."""

    def __init__(self, case: Case, attention: Attention) -> None:
        self._case, self._dropout = case, attention.dropout
        self._sample, self.shapes = sampler(case), {"y": case.out.shape} | _gradient_shapes(case)
        self._scores = scores = Scores(case, case.included(), self._sample)
        normalise = bounds.log_softmax if case.workload.log else bounds.softmax
        self._with_sink = normalise(scores.values, scores.units)
        self._y = self._with_sink.first(case.workload.width)
        # A result this small may be rounded to 0, and then seems to be dropped.
        limits = torch.finfo(case.out.dtype)
        self._faint = self._y.exact < limits.tiny * limits.eps

    def plain_fault(self, *results: Tensor) -> str | None:
        if (fault := super().plain_fault(*results)) or not self._dropout:
            return fault
        included = self._sample(results[0])[~self._faint]
        dropped = float((included == 0).double().mean())
        deviation = math.sqrt(self._dropout * (1 - self._dropout) / included.numel())
        if abs(dropped - self._dropout) > _DROPOUT_DEVIATIONS * deviation:
            return f"it drops {dropped:.3g} of the elements, not {self._dropout}"
        return None

    def errors(self, *results: Tensor, strict: bool = True) -> _Errors:
        case, (y, *gradients) = self._case, map(self._sample, results)
        # Each library draws its own dropout mask, so read the mask off the zeros in y.
        kept = (y != 0).double() / (1 - self._dropout) if self._dropout else 1.0
        forward = Expected(*(part * kept for part in self._y))
        errors = _errors(("y",), [y], [forward], case.out.dtype, strict)
        if case.grad is None:
            return errors
        grad, ways = self._sample(case.grad), []
        # A backward pass may start from the input, or from the output, which then counts as exact.
        for saved in (None,) if self._dropout else (None, y):
            expected = self._scores.chain(self._gradient(grad, kept, saved))
            ways.append(_errors(_GRADIENTS, gradients, expected, case.out.dtype, strict))
        return errors | min(ways, key=lambda way: max(way.values()))

    def _gradient(self, grad: Tensor, kept: Tensor | float, saved: Tensor | None) -> Expected:
        scores, log = self._scores, self._case.workload.log
        grad = scores.of_included(grad)
        if saved is not None:
            return bounds.gradient(grad, saved, log=log)
        dz = bounds.gradient(
            scores.padded(grad * kept), self._with_sink.exact, scores.units, log=log
        )
        exact, units = dz.first(grad.shape[-1])
        if self._dropout:
            doubt = self._faint * self._y.exact * grad.abs() / (1 - self._dropout)
            doubt = doubt + self._y.exact * doubt.sum(-1, keepdim=True)
            units = units + doubt / torch.finfo(torch.float32).eps
        return Expected(exact, units)


class LossReference(Reference):
    """The exact mean loss, or log-probabilities and entropy; and the gradients."""

    def __init__(self, case: Case, loss: Loss) -> None:
        self._case, self._loss, self._included = case, loss, case.included()
        workload, target = case.workload, case.inputs[1]
        self._sample = sample = sampler(case)
        self._target = target if loss.picks else target.unsqueeze(workload.dim)
        scores = Scores(case, self._included, sample)
        logs = bounds.log_softmax(scores.values, scores.units)
        picked = sample(self._target).long()
        self._is_mean = not (loss.entropy or loss.picks or loss.per_row)
        sign = -1 if loss.per_row else 1
        if not self._is_mean:
            exact, units = (part.gather(-1, picked) for part in logs)
            self._forward = [Expected(sign * exact, units)]
            self._forward += [bounds.entropy(scores.values)] if loss.entropy else []
        else:
            mean, denominator = self._mean()
            self._forward = [mean]
        self._names = ["log_probs" if loss.entropy or loss.picks else "the loss"]
        self._names += ["the entropy"] * loss.entropy
        self.shapes = dict.fromkeys(self._names, () if self._is_mean else target.shape)
        self.shapes |= _gradient_shapes(case)
        self._gradients: list[Expected] = []
        if not loss.differentiated:
            return
        if case.grad is not None and not self._is_mean:
            grad, none = sign * self._sample_rows(case.grad), torch.zeros_like(scores.values)
            # The terms of a class that is picked twice may cancel, but their errors do not.
            signed, unsigned = (
                bounds.gradient(
                    none.scatter_add(-1, picked, each), logs.exact, scores.units, log=True
                )
                for each in (grad, grad.abs())
            )
            dz = Expected(signed.exact, unsigned.units)
        else:
            upstream = (1 if case.grad is None else case.grad.double()) / denominator
            dz = Expected(*(part * upstream for part in self._gradient(scores, logs, picked)))
        self._gradients = scores.chain(dz.first(workload.width))

    def errors(self, *results: Tensor, strict: bool = True) -> _Errors:
        dtype, count = self._case.inputs[0].dtype, len(self._names)
        forward = map(Tensor.double if self._is_mean else self._sample_rows, results[:count])
        wide = torch.promote_types(dtype, torch.float32)
        gradients = map(self._sample, results[count:])
        errors = _errors(self._names, forward, self._forward, wide, strict)
        return errors | _errors(_GRADIENTS, gradients, self._gradients, dtype, strict)

    def _sample_rows(self, array: Tensor) -> Tensor:
        """The sampled rows of an array that is shaped like the target."""
        return self._sample(array.reshape(self._target.shape))

    def _mean(self) -> tuple[Expected, Tensor]:
        """The mean loss and its denominator. These need every row, not only the sample."""
        workload, sums = self._case.workload, []
        longest = max(workload.batch)
        whole = [slice(None)] * workload.batch.index(longest)
        step = max(_CHUNK_ELEMENTS * longest // workload.elements, 1)
        for start in range(0, longest, step):
            rows = partial(take_rows, workload, (*whole, slice(start, start + step)))
            scores, picked = Scores(self._case, self._included, rows), rows(self._target).long()
            logs = bounds.log_softmax(scores.values, scores.units)
            factors, weights = self._factors(scores, picked)
            exact = -(factors * logs.exact.nan_to_num(neginf=0)).sum()
            units = (factors * logs.units).sum()
            if self._loss.z_loss:
                lse = _lse(scores, logs)
                slope = self._loss.z_loss * lse.exact * (weights > 0)
                exact = exact + (slope * lse.exact).sum()
                units = units + (2 * slope.abs() * lse.units).sum()
            sums.append(torch.stack([exact, units + 16 * exact, weights.sum()]))
        exact, units, denominator = torch.stack(sums).sum(0)
        return Expected(exact / denominator, units / denominator), denominator

    def _factors(self, scores: Scores, picked: Tensor) -> tuple[Tensor, Tensor]:
        """The factor of each class's log-probability in its row's loss, and each row's weight."""
        smoothing, counted = self._loss.label_smoothing, picked != IGNORE_INDEX
        picked = picked * counted
        ones = scores.values.new_ones(self._case.workload.width)
        weight = self._case.keywords.get("weight", ones).double()
        included = scores.of_included(ones).expand(*picked.shape[:-1], -1)
        shares = included * (smoothing / included.sum(-1, keepdim=True))
        shares.scatter_add_(-1, picked, torch.full_like(picked, 1 - smoothing, dtype=ones.dtype))
        return scores.padded(shares * weight * counted), weight[picked] * counted

    def _gradient(self, scores: Scores, logs: Expected, picked: Tensor) -> Expected:
        """The gradient of each row's loss with respect to its scores."""
        factors, weights = self._factors(scores, picked)
        dz = bounds.gradient(-factors, logs.exact, scores.units, log=True)
        if not self._loss.z_loss:
            return dz
        y, lse = bounds.softmax(scores.values, scores.units), _lse(scores, logs)
        slope = 2 * self._loss.z_loss * (weights > 0).double()
        units = (y.units + 16 * y.exact) * lse.exact.abs() + y.exact * lse.units
        return Expected(dz.exact + slope * lse.exact * y.exact, dz.units + slope * units)


def _lse(scores: Scores, logs: Expected) -> Expected:
    """Each row's logsumexp, derived from its first class, which is never excluded."""
    log, units = logs.first(1)
    lse = scores.values[..., :1] - log
    return Expected(lse, units + lse.abs())


def _gradient_shapes(case: Case) -> dict[str, Sequence[int]]:
    return {name: leaf.shape for name, leaf in zip(_GRADIENTS, case.leaves, strict=False)}


def _errors(
    names: Iterable[str],
    results: Iterable[Tensor],
    expected: Sequence[Expected],
    dtype: torch.dtype,
    strict: bool,
) -> _Errors:
    return {
        name: wanted.error(result, dtype, strict=strict)
        for name, result, wanted in zip(names, results, expected, strict=False)
    }


def reference_for(case: Case) -> Reference:
    if case.workload.loss:
        return LossReference(case, case.workload.loss)
    attention = case.workload.attention
    return AttentionReference(case, attention) if attention else PlainReference(case)
