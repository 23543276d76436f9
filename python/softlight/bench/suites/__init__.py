"""The suites, by the names that the command line takes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from softlight.bench import models, workloads
from softlight.bench.results import Line
from softlight.bench.settings import Settings
from softlight.bench.suites import (
    cpu,
    memory,
    overheads,
    projections,
    sampling,
    scaling,
    shares,
    switch,
    training,
    whole_models,
)
from softlight.bench.workloads import Workload

_Kind = TypeVar("_Kind", bound=Workload)


@dataclass(frozen=True)
class Suite(Generic[_Kind]):
    title: str
    workloads: Callable[[Settings], list[_Kind]]
    # Yields a line for each workload, in order.
    run: Callable[[Sequence[_Kind], Settings], Iterator[Line]]
    needs_gpu: bool = True
    summarised: bool = False  # too long to print whole
    median_target: float | None = None


SUITES: dict[str, Suite[Any]] = {
    "gpu": Suite(
        "GPU: share of the memory ceiling (targets are for an H100)",
        lambda _: workloads.gpu_table(),
        shares.run_table,
    ),
    "sweep": Suite(
        "GPU: share of the memory ceiling, over a sweep of widths",
        lambda settings: workloads.sweep(settings.seed, batch_invariant=settings.batch_invariant),
        shares.run_sweep,
        summarised=True,
    ),
    "models": Suite(
        "GPU: share of the memory ceiling, on real models' shapes",
        lambda _: models.table(),
        shares.run_table,
    ),
    "mixed": Suite(
        "GPU: share of the memory ceiling, over a sweep of mixed calls",
        lambda settings: models.mixed(settings.seed, settings.count),
        shares.run_mixed,
        summarised=True,
        median_target=0.92,
    ),
    "picks": Suite(
        "GPU: share of the memory ceiling, for log_probs of many classes a row",
        lambda _: models.picks(),
        shares.run_table,
    ),
    "projections": Suite(
        "GPU: cross-entropy on a Projection of (tokens, hidden, classes), forward and backward",
        lambda _: projections.PROJECTIONS,
        training.run,
    ),
    "divergences": Suite(
        "GPU: divergences, forward and backward", lambda _: projections.DIVERGENCES, training.run
    ),
    "sampling": Suite("GPU: sample, on the slowest of its inputs", sampling.lines, sampling.run),
    "routing": Suite("GPU: topk_softmax", lambda _: sampling.ROUTING, sampling.run),
    "whole-models": Suite(
        "GPU: a training step of Transformers' models, patched",
        lambda _: whole_models.LINES,
        training.run,
    ),
    "overheads": Suite("GPU: overheads", lambda _: overheads.OVERHEADS, overheads.run_overheads),
    "kernels": Suite("GPU: kernels compiled", lambda _: overheads.KERNELS, overheads.run_kernels),
    "scaling": Suite("GPU: sparse calls against each other", lambda _: scaling.LINES, scaling.run),
    "memory": Suite("GPU: a loss's peak extra memory", lambda _: memory.LINES, memory.run),
    "switch": Suite(
        "GPU: PyTorch's calls under the switch, over their own speed",
        partial(switch.workloads, "cuda"),
        partial(switch.run, "cuda"),
        summarised=True,
    ),
    "switch-cpu": Suite(
        "CPU: PyTorch's calls under the switch, over their own speed",
        partial(switch.workloads, "cpu"),
        partial(switch.run, "cpu"),
        needs_gpu=False,
        summarised=True,
    ),
    "cpu": Suite(
        "CPU: time an element, and speed over the fastest peer",
        lambda _: cpu.table(),
        cpu.run,
        needs_gpu=False,
    ),
}
