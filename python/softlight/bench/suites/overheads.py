"""What a GPU call costs besides its kernel: host time, compiling and loading."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import softlight as sl
from softlight.bench import compiling
from softlight.bench.arrays import Buffers
from softlight.bench.compiling import FirstCall
from softlight.bench.measure import measure, speed_over_peers
from softlight.bench.peers.library import Library, always
from softlight.bench.results import SOFTLIGHT, Line, Outcome
from softlight.bench.settings import Settings
from softlight.bench.suites import small_calls
from softlight.bench.suites.switch import on_and_off
from softlight.bench.timing import host_clock
from softlight.bench.workloads import Workload, rows

_HOST = Workload("host time", "f32", (4, 128), target=1.1)
_HOST_GRAD = replace(_HOST, name="host time with grad", target=1.5)
_SWITCHED = replace(_HOST, name="host time enabled")
_SWITCHED_GRAD = replace(_HOST_GRAD, name="host time enabled with grad")
_HOST_LINES = [_HOST, _HOST_GRAD, _SWITCHED, _SWITCHED_GRAD]
_NEW = Workload("first call of a new kernel", "", (), target=0.5)
_CACHED = replace(_NEW, name="first call from the disk cache", target=0.01)
OVERHEADS = [*_HOST_LINES, *small_calls.LINES, _NEW, _CACHED]
KERNELS = [replace(rows("bf16", 8192), name="kernels bf16 widths 1 to 8192", target=64)]

_NO_ENTRIES = Outcome("failed", reason="no kernel reached the disk cache")

# Each needs another kernel: every schedule, both directions and both forms are among them.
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

# As users call them: allocating the result, and through autograd where it records.
_EAGER = (
    Library(SOFTLIGHT, lambda case: partial(sl.softmax, case.inputs[0], -1)),
    Library("pytorch", lambda case: partial(torch.softmax, case.inputs[0], -1)),
)


def run_overheads(
    workloads: Sequence[Workload], _: Settings, device: str = "cuda"
) -> Iterator[Line]:
    for workload in workloads:
        if workload in _HOST_LINES:
            yield _host_line(workload, device)
        elif workload not in (_NEW, _CACHED):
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


def _host_line(workload: Workload, device: str) -> Line:
    case = Buffers(device).case(workload)
    x = case.inputs[0].clone().requires_grad_(workload in (_HOST_GRAD, _SWITCHED_GRAD))
    clock = partial(host_clock, settle=torch.get_device_module(device).synchronize)
    with on_and_off(partial(torch.softmax, x, -1)) as calls:
        switched = [always(*each) for each in calls.items()]
        both = switched if workload in (_SWITCHED, _SWITCHED_GRAD) else _EAGER
        outcomes = measure(replace(case, inputs=(x,)), both, clock)
    speed = speed_over_peers(outcomes)
    figure = 1 / speed if speed else None
    return Line(workload.name, outcomes, "x pytorch", figure, workload.target, at_most=True)


def first_call_line(
    workload: Workload, calls: Sequence[FirstCall], cold: Sequence[FirstCall]
) -> Line:
    """The median over those of `calls` that needed a kernel of their own in the `cold` run."""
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
