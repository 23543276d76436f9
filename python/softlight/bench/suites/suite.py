"""What the runner asks of a suite."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from softlight.bench.results import Line
from softlight.bench.settings import Settings
from softlight.bench.workloads import Workload


@dataclass(frozen=True)
class Suite:
    title: str
    workloads: Callable[[Settings], list[Workload]]
    # Yields a line for each workload, in order.
    run: Callable[[Sequence[Workload], Settings], Iterator[Line]]
    needs_gpu: bool = True
    summarised: bool = False  # too long to print whole
    median_target: float | None = None
