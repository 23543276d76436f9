"""The GPU table and the sweep: each line's share of the memory ceiling."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from softlight.bench.arrays import Buffers
from softlight.bench.ceiling import Ceilings
from softlight.bench.compiling import call_each_once
from softlight.bench.measure import measure
from softlight.bench.peers import GPU_PEERS, contenders
from softlight.bench.peers.library import Library
from softlight.bench.results import SOFTLIGHT, Line
from softlight.bench.settings import Settings
from softlight.bench.timing import Clock, eager_clock, graph_clock
from softlight.bench.workloads import Workload


def run_table(workloads: Sequence[Workload], settings: Settings) -> Iterator[Line]:
    if settings.jobs > 1:
        # A call that fails there fails again below, where it is reported with its line.
        call_each_once(workloads, "cuda", settings.jobs, {})
    yield from shares(workloads, contenders(GPU_PEERS, settings.peers), "cuda", graph_clock)


def run_sweep(workloads: Sequence[Workload], settings: Settings) -> Iterator[Line]:
    return run_table(workloads, replace(settings, peers=settings.peers or ()))


def shares(
    workloads: Sequence[Workload],
    libraries: Sequence[Library],
    device: str,
    clock: Clock,
    train_clock: Clock = eager_clock,
) -> Iterator[Line]:
    buffers = Buffers(device)
    ceilings = Ceilings(buffers, clock)
    for workload in workloads:
        streams = ceilings.seconds(workload)
        ceiling = min(streams.values())
        outcomes = measure(
            buffers.case(workload), libraries, train_clock if workload.eager else clock
        )
        seconds = outcomes[SOFTLIGHT].seconds
        yield Line(
            workload.name,
            outcomes,
            "share",
            figure=ceiling / seconds if seconds else None,
            target=workload.target,
            details={"ceiling_seconds": ceiling}
            | {f"{name}_seconds": time for name, time in streams.items()},
        )
