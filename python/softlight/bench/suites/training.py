"""Lines that run forward and backward, and are judged on wall-clock time or on peak memory."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from softlight.bench.contests import Contest
from softlight.bench.measure import timed
from softlight.bench.results import SOFTLIGHT, Line, Outcome, times_of
from softlight.bench.settings import Settings
from softlight.bench.suites.memory import peak
from softlight.bench.timing import Call, wall_clock

PRODUCTS, CEILING = "products", "ceiling"  # yardsticks, whose memory is not measured
_GIB = 1 << 30


@dataclass(frozen=True)
class Training(Contest):
    memory: bool = False  # the line's figure is the peak, and not a time

    def time_line(self, outcomes: dict[str, Outcome]) -> Line:
        own = outcomes[SOFTLIGHT].seconds
        return Line(self.name, outcomes, "ms", own and own * 1e3, self.target, at_most=True)


def ratio(outcomes: dict[str, Outcome], above: str, below: str) -> float | None:
    times = times_of(outcomes)
    return times[above] / times[below] if above in times and below in times else None


def with_memory(line: Training, gib: float) -> list[Training]:
    return [line, replace(line, name=f"{line.name} memory", memory=True, target=gib)]


def run(workloads: Sequence[Training], settings: Settings, device: str = "cuda") -> Iterator[Line]:
    """A workload's time and its memory share one set of inputs and checks."""
    for _, group in itertools.groupby(
        workloads, lambda each: replace(each, name="", target=None, memory=False)
    ):
        yield from _lines(list(group), settings.peers, device)
        torch.cuda.empty_cache()


def _lines(group: Sequence[Training], peers: Sequence[str] | None, device: str) -> list[Line]:
    calls = group[0].checked_calls(device, peers)
    return [
        _memory_line(each, calls) if each.memory else each.time_line(timed(calls, wall_clock))
        for each in group
    ]


def _memory_line(workload: Training, calls: dict[str, Call | Outcome]) -> Line:
    outcomes = {
        name: call if isinstance(call, Outcome) else peak(call, _GIB)
        for name, call in calls.items()
        if name not in (PRODUCTS, CEILING)
    }
    figure = outcomes[SOFTLIGHT].figure
    return Line(workload.name, outcomes, "GiB", figure, workload.target, at_most=True)
