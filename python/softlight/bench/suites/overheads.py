"""What a GPU call costs besides its kernel: host time, compiling and loading."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from softlight.bench import compiling
from softlight.bench.compiling import FirstCall
from softlight.bench.results import SOFTLIGHT, Line, Outcome
from softlight.bench.settings import Settings
from softlight.bench.suites import small_calls
from softlight.bench.workloads import Workload, rows

_NEW = Workload("first call of a new kernel", "", (), target=0.5)
_CACHED = replace(_NEW, name="first call from the disk cache", target=0.01)
OVERHEADS = [*small_calls.LINES, _NEW, _CACHED]
KERNELS = [replace(rows("bf16", 8192), name="kernels bf16 widths 1 to 8192", target=64)]

_NO_ENTRIES = Outcome("failed", reason="no kernel reached the disk cache")

# Each needs a different kernel. Together they cover every schedule, both directions, and log.
_FIRST_CALLS = (
    Workload("", "f32", (2048, 1024)),
    Workload("", "bf16", (16384, 197)),
    Workload("", "bf16", (2048, 4096), backward=True),
    Workload("", "bf16", (512, 50257), log=True),
    Workload("", "f32", (262144, 10), log=True, backward=True),
    Workload("", "f32", (1, 151936)),
    Workload("", "f32", (1, 1 << 23)),
    Workload("", "f32", (8, 21, 16384), dim=1),
    Workload("", "bf16", (4096, 1024), dim=0),
)


def run_overheads(
    workloads: Sequence[Workload], _: Settings, device: str = "cuda"
) -> Iterator[Line]:
    for workload in workloads:
        if workload not in (_NEW, _CACHED):
            yield small_calls.line(workload, device)
    if _NEW not in workloads and _CACHED not in workloads:
        return
    with TemporaryDirectory() as folder:
        cold = compiling.first_calls(_FIRST_CALLS, device, Path(folder))
        if _NEW in workloads:
            yield first_call_line(_NEW, cold, cold)
        if _CACHED in workloads:
            warm = compiling.first_calls(_FIRST_CALLS, device, Path(folder))
            yield first_call_line(_CACHED, warm, cold)


def first_call_line(
    workload: Workload, calls: Sequence[FirstCall], cold: Sequence[FirstCall]
) -> Line:
    """The median time of those `calls` that compiled a new kernel in the `cold` run."""
    line = partial(Line, workload.name, unit="s", target=workload.target, at_most=True)
    faults = [call.outcome for call in calls if call.outcome.status != "ok"]
    times = [
        call.outcome.seconds
        for call, before in zip(calls, cold, strict=True)
        if before.new_entries and call.outcome.seconds
    ]
    if faults or not times:
        return line({SOFTLIGHT: faults[0] if faults else _NO_ENTRIES})
    median = statistics.median(times)
    details = {"calls": len(times), "first_seconds": times[0], "slowest_seconds": max(times)}
    return line({SOFTLIGHT: Outcome("ok", median)}, figure=median, details=details)


def run_kernels(
    workloads: Sequence[Workload], settings: Settings, device: str = "cuda"
) -> Iterator[Line]:
    for workload in workloads:
        every_width = [
            replace(workload, shape=(workload.elements // width, width))
            for width in range(1, workload.width + 1)
        ]
        with TemporaryDirectory() as folder:
            environment = compiling.cache_environment(Path(folder))
            faults = compiling.call_each_once(every_width, device, settings.jobs, environment)
            count = compiling.cache_entries(Path(folder))
        outcome = faults[0] if faults else Outcome("ok") if count else _NO_ENTRIES
        figure = count if outcome.status == "ok" else None
        yield Line(
            workload.name, {SOFTLIGHT: outcome}, "kernels", figure, workload.target, at_most=True
        )
