"""Judges a result against f64, on a sample of rows that holds the first and the last."""

import math
from typing import Protocol

import torch
from torch import Tensor

from softlight._frontends.torch import private
from softlight.bench import bounds, segments
from softlight.bench.arrays import Case
from softlight.bench.bounds import Expected
from softlight.bench.workloads import Attention, Loss

_DROPOUT_DEVIATIONS = 6
_CHUNK_ELEMENTS = 1 << 24


class Judge(Protocol):
    def fault(self, *results: Tensor, strict: bool = True) -> str | None:
        """What is wrong with a call's results. `strict` holds them to softlight's bounds."""


class Reference:
    """The exact results of a case with no options."""

    def __init__(self, case: Case) -> None:
        workload = case.workload
        self._dim = workload.dim
        self._out = case.out
        batch = case.out.movedim(self._dim, -1).shape[:-1]
        self._rows = bounds.sample_rows(batch, workload.width, case.out.device)
        inputs = [self._sample(array) for array in case.inputs]
        if workload.backward:
            self._expected = bounds.gradient(*inputs, log=workload.log)
        else:
            self._expected = (bounds.log_softmax if workload.log else bounds.softmax)(inputs[0])

    def fault(self, *results: Tensor, strict: bool = True) -> str | None:
        (result,) = results
        return bounds.plain_fault(result, self._out.shape) or self._expected.fault(
            self._sample(result), self._out.dtype, strict=strict
        )

    def _sample(self, array: Tensor) -> Tensor:
        return array.movedim(self._dim, -1)[self._rows].double()


class AttentionReference:
    """The exact probabilities of an attention case and, in training, its gradients."""

    def __init__(self, case: Case, attention: Attention) -> None:
        self._case = case
        self._dropout, self._scale = attention.dropout, attention.scale
        shape, device = case.out.shape, case.out.device
        # The axes that share a pair bias stay whole, since its gradient sums over them.
        self._shared = tuple(range(attention.shared_axes))
        whole, batch = shape[: len(self._shared)], shape[len(self._shared) : -1]
        rows = bounds.sample_rows(batch, math.prod(whole) * shape[-1], device)
        self._rows: tuple[slice | Tensor, ...] = (*(slice(None) for _ in whole), *rows)

        x, *biases = (self._sample(array.expand(shape)) for array in case.inputs)
        terms = torch.stack([attention.scale * x, *biases])
        scores = terms.sum(0)
        if attention.causal:
            future = torch.arange(shape[-1], device=device) > rows[-1][:, None]
            scores.masked_fill_(future, -math.inf)
        self._score_units = None
        if biases or attention.scale != 1:
            self._score_units = 4 * terms.nan_to_num(neginf=0).abs().sum(0)
        self._probabilities = bounds.softmax(scores, self._score_units)

    def fault(self, *results: Tensor, strict: bool = True) -> str | None:
        """For y and the gradient of each of the case's leaves."""
        case = self._case
        names = ("y", "the gradient of x", "the gradient of the bias")
        named = dict(zip(names, results, strict=False))
        for (name, result), like in zip(named.items(), (case.out, *case.leaves), strict=True):
            if fault := bounds.plain_fault(result, like.shape):
                return f"{name}: {fault}"
        sampled_y = self._sample(results[0])
        if fault := self._dropout_fault(sampled_y):
            return fault
        for (name, result), wanted in zip(named.items(), self._expected(sampled_y), strict=False):
            if fault := wanted.fault(self._sample(result), case.out.dtype, strict=strict):
                return f"{name}: {fault}"
        return None

    def _expected(self, y: Tensor) -> list[Expected]:
        exact, units = self._probabilities
        # Each library draws its own mask, which its zeros give away.
        kept = (y != 0).double() / (1 - self._dropout) if self._dropout else 1.0
        forward = Expected(exact * kept, units * kept)
        if self._case.grad is None:
            return [forward]
        grad = self._sample(self._case.grad) * kept
        if self._dropout:
            dx = bounds.gradient(grad, exact, self._score_units)
        else:
            dx = bounds.gradient(grad, y)  # the saved output counts as exact
        scaled = Expected(*(part * self._scale for part in dx))
        if not self._shared:
            return [forward, scaled]
        return [forward, scaled, Expected(*(part.sum(self._shared, keepdim=True) for part in dx))]

    def _dropout_fault(self, y: Tensor) -> str | None:
        if not self._dropout:
            return None
        included = y[self._probabilities.exact > 0]
        dropped = float((included == 0).double().mean())
        deviation = math.sqrt(self._dropout * (1 - self._dropout) / included.numel())
        if abs(dropped - self._dropout) > _DROPOUT_DEVIATIONS * deviation:
            return f"it drops {dropped:.3g} of the elements, not {self._dropout}"
        return None

    def _sample(self, array: Tensor) -> Tensor:
        return array.detach()[self._rows].double()


class LossReference:
    """The exact mean loss and its gradient, or each row's log-probability and entropy."""

    def __init__(self, case: Case, loss: Loss) -> None:
        logits, target = (array.detach() for array in case.inputs)
        rows, classes = self._shape = logits.shape
        self._dtype = logits.dtype
        self._rows = bounds.sample_rows((rows,), classes, logits.device)
        scores, sampled_target = logits[self._rows].double(), target[self._rows]
        self._entropy = loss.entropy
        if loss.entropy:
            self._expected = _picked(scores, sampled_target), bounds.entropy(scores)
            return
        # A mean needs every row.
        step = max(_CHUNK_ELEMENTS // classes, 1)
        chunks = zip(torch.split(logits, step), torch.split(target, step), strict=True)
        picked = [_picked(chunk.double(), part) for chunk, part in chunks]
        exact, units = (torch.cat(parts).mean() for parts in zip(*picked, strict=True))
        upstream = torch.zeros_like(scores).scatter_(-1, sampled_target[:, None], -1 / rows)
        gradient = bounds.gradient(upstream, bounds.log_softmax(scores).exact, log=True)
        self._expected = Expected(-exact, units - 16 * exact), gradient

    def fault(self, *results: Tensor, strict: bool = True) -> str | None:
        wide = torch.promote_types(self._dtype, torch.float32)
        kinds: list[tuple[str, tuple[int, ...], torch.dtype]]
        if self._entropy:
            kinds = [(name, self._shape[:1], wide) for name in ("log_probs", "the entropy")]
        else:
            kinds = [("the loss", (), wide), ("the gradient", self._shape, self._dtype)]
        for (name, shape, dtype), result, exact in zip(kinds, results, self._expected, strict=True):
            if fault := bounds.plain_fault(result, shape) or exact.fault(
                (result[self._rows] if shape else result).double(), dtype, strict=strict
            ):
                return f"{name}: {fault}"
        return None


def _picked(scores: Tensor, target: Tensor) -> Expected:
    return Expected(
        *(part.gather(-1, target[:, None])[:, 0] for part in bounds.log_softmax(scores))
    )


class SparseReference:
    """The exact value of every entry. A peer may give the values alone."""

    def __init__(self, case: Case) -> None:
        self._indices, self._dtype = case.inputs[0].indices(), case.inputs[0].dtype
        index = self._indices[1 - case.workload.dim]
        values = [array.values().double() for array in case.inputs]
        if case.workload.backward:
            self._expected = segments.gradient(values[0], values[1], index)
        else:
            self._expected = segments.softmax(values[0], index)

    def fault(self, *results: Tensor, strict: bool = True) -> str | None:
        (result,) = results
        if result.is_sparse:
            indices, result = private.coo_parts(result)
            if not torch.equal(indices, self._indices):
                return "its pattern is not the input's"
        return bounds.plain_fault(result, self._expected.exact.shape) or self._expected.fault(
            result.double(), self._dtype, strict=strict
        )


def reference_for(case: Case) -> Judge:
    if case.workload.loss:
        return LossReference(case, case.workload.loss)
    if case.workload.sparsity:
        return SparseReference(case)
    attention = case.workload.attention
    return AttentionReference(case, attention) if attention else Reference(case)
