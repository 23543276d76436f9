"""Losses on a Projection, and divergences: forward and backward, in time and in peak memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

import softlight as sl
from softlight.bench.arrays import DTYPES
from softlight.bench.contests import Contest, Entry, disagreement
from softlight.bench.peers.pytorch import compile_anew
from softlight.bench.results import SOFTLIGHT, Line, Outcome
from softlight.bench.suites.training import CEILING, PRODUCTS, Training, ratio, with_memory
from softlight.bench.timing import Call

_REFERENCE_ROWS = 1024
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE = 2.0**-10, 2.0**-5

_Function = Callable[..., Any]


@dataclass(frozen=True)
class Projected(Training):
    """Mean cross-entropy. The shape is (tokens, hidden, classes)."""

    frozen: bool = False  # the weight gets no gradient
    alone: bool = False  # measure only softlight

    def entries(self, device: str) -> dict[str, Entry]:
        tokens, features, classes = self.shape
        normal = _normal(self, device)
        hidden, weight = normal(tokens, features), normal(classes, features).mul_(2 / features**0.5)
        target = torch.randint(classes, (tokens,), device=device)
        arrays = hidden.requires_grad_(), target, weight.requires_grad_(not self.frozen)
        entries = _libraries(_own_loss, _plain_loss, arrays, liger=_liger_loss)
        if self.alone:
            return {SOFTLIGHT: entries[SOFTLIGHT]}
        products = Entry(partial(_products, hidden.detach(), weight.detach()))
        return {SOFTLIGHT: entries[SOFTLIGHT], PRODUCTS: products} | entries

    def time_line(self, outcomes: dict[str, Outcome]) -> Line:
        figure = ratio(outcomes, SOFTLIGHT, PRODUCTS)
        return Line(self.name, outcomes, "x products", figure, self.target, at_most=True)


@dataclass(frozen=True)
class Divergence(Training):
    """The mean over the rows, with the student's gradient."""

    kind: Literal["kl", "reverse kl", "js"] = "kl"

    def entries(self, device: str) -> dict[str, Entry]:
        normal = _normal(self, device)
        arrays = normal(*self.shape).requires_grad_(), normal(*self.shape)
        kl = partial(sl.kl_divergence, reverse=self.kind == "reverse kl")
        own: _Function = sl.js_divergence if self.kind == "js" else kl
        entries = _libraries(own, partial(_plain_divergence, self.kind), arrays)

        def ceiling() -> Call:
            """An addition that moves as many bytes as four reads and one write."""
            x, y, out = (normal(self.elements * 5 // 3) for _ in range(3))
            return partial(torch.add, x, y, out=out)

        return {SOFTLIGHT: entries[SOFTLIGHT], CEILING: Entry(ceiling)} | entries


def _projected(shape: tuple[int, ...], target: float, words: str = "", **more: Any) -> Projected:
    return Projected(f"projection bf16 {shape}{words}", "bf16", shape, target=target, **more)


def _divergence(kind: Any, milliseconds: float) -> Divergence:
    shape = 4096, 151936
    return Divergence(f"{kind} bf16 {shape}", "bf16", shape, target=milliseconds, kind=kind)


PROJECTIONS = [
    *with_memory(_projected((16384, 2048, 128256), 1.15), 1.55),
    *with_memory(_projected((8192, 4096, 151936), 1.05), 3.55),
    *with_memory(_projected((16384, 768, 50257), 1.45), 0.55),
    # One chunk, the padded weight, and the gradient of hidden.
    _projected((16384, 768, 50257), 0.3, " frozen memory", memory=True, alone=True, frozen=True),
    # Ten times the tokens add only to the gradient of hidden.
    _projected((163840, 768, 50257), 0.77, " memory", memory=True, alone=True),
]
DIVERGENCES = [
    *with_memory(_divergence("kl", 2.7), 1.17),
    *with_memory(_divergence("reverse kl", 2.7), 1.17),
    *with_memory(_divergence("js", 4.2), 1.17),
]
CPU_LINES = [Divergence("kl f32 (64, 50257)", "f32", (64, 50257), target=3.0)]


def _normal(workload: Contest, device: str) -> Callable[..., Tensor]:
    torch.manual_seed(0)
    return partial(torch.randn, dtype=DTYPES[workload.dtype], device=device)


def _libraries(
    own: _Function, plain: _Function, arrays: Sequence[Tensor], **others: Callable[[], _Function]
) -> dict[str, Entry]:
    expected = _reference(plain, arrays)

    def fault(found: Sequence[Tensor]) -> str | None:
        faults = (
            disagreement("a gradient", mine, right, _GRADIENT_TOLERANCE)
            if right.ndim
            else disagreement("the loss", mine, right, _LOSS_TOLERANCE)
            for mine, right in zip(found, expected, strict=True)
        )
        return next(filter(None, faults), None)

    def entry(make: Callable[[], _Function]) -> Entry:
        return Entry(lambda: partial(_step, make(), *arrays), fault)

    makers = {
        SOFTLIGHT: lambda: own,
        "pytorch": lambda: plain,
        "compile": lambda: compile_anew(lambda *given: plain(*given)),
    }
    return {name: entry(make) for name, make in (makers | others).items()}


def _step(function: _Function, *arrays: Tensor) -> tuple[Tensor, ...]:
    loss = function(*arrays)
    return loss.detach(), *torch.autograd.grad(loss, [x for x in arrays if x.requires_grad])


def _reference(plain: _Function, arrays: Sequence[Tensor]) -> list[Tensor]:
    """`_step` in f32 sums of a few rows at a time. Only the first two arrays have rows."""
    first, second, *shared = arrays
    sums = [first.new_zeros((), dtype=torch.float32)]
    sums += [torch.zeros_like(x, dtype=torch.float32) for x in arrays if x.requires_grad]
    for start in range(0, len(first), _REFERENCE_ROWS):
        rows = slice(start, start + _REFERENCE_ROWS)
        found = _step(plain, first[rows], second[rows], *shared)
        for total, part in zip([sums[0], sums[1][rows], *sums[2:]], found, strict=True):
            total.add_(part, alpha=len(first[rows]) / len(first))
    return sums


def _own_loss(hidden: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return sl.cross_entropy(sl.Projection(hidden, weight), target)


def _plain_loss(hidden: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return functional.cross_entropy(functional.linear(hidden, weight).float(), target)


def _liger_loss() -> _Function:
    from liger_kernel.transformers.fused_linear_cross_entropy import (
        LigerFusedLinearCrossEntropyLoss,
    )

    loss = LigerFusedLinearCrossEntropyLoss(accum_dtype=torch.float32)
    return lambda hidden, target, weight: loss(weight, hidden, target)


def _products(hidden: Tensor, weight: Tensor) -> Call:
    """The three bare matrix products, with the classes padded if rows would be misaligned."""
    if len(weight) % 8:
        weight = functional.pad(weight, (0, 0, 0, -len(weight) % 64))

    def products() -> tuple[Tensor, Tensor]:
        logits = hidden @ weight.T
        return logits @ weight, logits.T @ hidden

    return products


def _plain_divergence(kind: str, student: Tensor, teacher: Tensor) -> Tensor:
    kl = partial(functional.kl_div, reduction="batchmean", log_target=True)
    log_q, log_p = (torch.log_softmax(each.float(), -1) for each in (student, teacher))
    if kind != "js":
        return kl(log_q, log_p) if kind == "kl" else kl(log_p, log_q)
    log_m = torch.logaddexp(log_p, log_q) - math.log(2)
    return (kl(log_m, log_p) + kl(log_m, log_q)) / 2
