"""The GPU's tables and sweeps: each line's share of the memory ceiling."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from softlight.bench import summary
from softlight.bench.arrays import Buffers
from softlight.bench.ceiling import Ceilings
from softlight.bench.compiling import call_each_once, compiled_peer_ahead
from softlight.bench.measure import measure
from softlight.bench.peers import COMPILED, GPU_PEERS, contenders
from softlight.bench.peers.library import Library
from softlight.bench.results import SOFTLIGHT, Line
from softlight.bench.settings import Settings
from softlight.bench.timing import Clock, eager_clock, graph_clock
from softlight.bench.workloads import Workload

_COMPILED_LINES = 20


def run_table(
    workloads: Sequence[Workload],
    settings: Settings,
    device: str = "cuda",
    clock: Clock = graph_clock,
) -> Iterator[Line]:
    libraries = contenders(GPU_PEERS, settings.peers)
    if settings.jobs > 1:
        # A call that fails there fails again below, where it is reported with its line.
        call_each_once(workloads, device, settings.jobs, {})
    with compiled_peer_ahead(workloads if COMPILED in libraries else (), device, settings.jobs):
        yield from shares(workloads, libraries, device, clock)


def run_sweep(workloads: Sequence[Workload], settings: Settings) -> Iterator[Line]:
    return run_table(workloads, replace(settings, peers=settings.peers or ()))


def run_mixed(
    workloads: Sequence[Workload],
    settings: Settings,
    device: str = "cuda",
    clock: Clock = graph_clock,
) -> Iterator[Line]:
    """`torch.compile` takes seconds for each line, so it runs last and only on the worst lines."""
    asked, lines = settings.peers or (), []
    quick = [name for name in asked if name != COMPILED.name]
    for line in run_table(workloads, replace(settings, peers=quick), device, clock):
        lines.append(line)
        yield line
    if COMPILED.name not in asked:
        return
    worst = {line.name: line for line in summary.worst_first(lines)[:_COMPILED_LINES]}
    chosen, buffers = [each for each in workloads if each.name in worst], Buffers(device)
    with compiled_peer_ahead(chosen, device, settings.jobs):
        for workload in chosen:
            worst[workload.name].outcomes.update(measure(buffers.case(workload), [COMPILED], clock))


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
