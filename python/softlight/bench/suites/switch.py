"""PyTorch's own calls with `softlight.torch.enable()` on and off, over seeded shapes."""

import math
import random
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch.nn import functional

from softlight import torch as switch
from softlight.bench.accuracy import reference_for
from softlight.bench.arrays import Buffers, Case
from softlight.bench.compiling import call_each_once
from softlight.bench.peers.library import torch_call
from softlight.bench.processes import fresh_processes
from softlight.bench.results import SOFTLIGHT, Line, Outcome
from softlight.bench.settings import Settings
from softlight.bench.timing import Call, paired_turns
from softlight.bench.workloads import Attention, Loss, Workload, log_uniform

_SHAPES = 120
_CLASSES = (2, 200_000)
_ELEMENTS = {"cuda": (1 << 25, 1 << 28), "cpu": (1 << 17, 1 << 21)}
_OPERATIONS = ("softmax", "log_softmax", "cross_entropy")
# A shorter call is mostly host time, and the switch promises nothing for it.
_SHORTEST_JUDGED_SECONDS = 0.3e-3
# PyTorch adds up a mean over a channel axis with atomics of the input's type, so its error varies.
_PYTORCH_RUNS, _PYTORCH_MARGIN = 32, 2
# Make glibc keep freed arrays and merge them at once. By default, the first dozen results after
# `enable()` land on cold or new pages, whichever kernel writes them.
_MALLOC = {"mmap_threshold": 32 << 20, "trim_threshold": 1 << 30, "tcache_count": 0, "mxfast": 0}
_STEADY_HEAP = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{k}={v}" for k, v in _MALLOC.items())}

_buffers = cache(Buffers)


def workloads(device: str, settings: Settings) -> list[Workload]:
    """Each shape forward, and forward with backward."""
    draw = random.Random(settings.seed)
    shapes = [_draw(draw, _OPERATIONS[at % 3], device) for at in range(_SHAPES)]
    return [
        replace(
            each,
            name=each.name.format("train" if train else "fwd"),
            train=train,
            loss=each.loss and replace(each.loss, forward_only=not train),
        )
        for each in sorted(shapes, key=lambda each: each.dtype)
        for train in (False, True)
    ]


def _draw(draw: random.Random, operation: str, device: str) -> Workload:
    # Few classes are where the switch is most likely to lose, so half of the shapes have them.
    classes = log_uniform(draw, _CLASSES[0], draw.choice((256, _CLASSES[1])))
    rows = max(log_uniform(draw, *_ELEMENTS[device]) // classes, 1)
    layout = draw.choice(("last", "last", "channel", "channel", "channels_last"))
    shape: tuple[int, ...] = rows, classes
    if layout != "last":
        batch = log_uniform(draw, 1, min(rows, 64))
        side = math.isqrt(rows // batch)
        side = side if draw.random() < 0.5 or side < 16 else side // 8 * 8
        shape = batch, classes, side, side
    dtype = draw.choice(("f32", "f32", "bf16", "bf16", "f64"))
    loss = Loss(per_row=draw.random() < 0.5) if operation == "cross_entropy" else None
    label = f"{dtype}/{layout}/{'x'.join(map(str, shape))}{'/none' * bool(loss and loss.per_row)}"
    return Workload(
        f"{operation} {{}} {label}",
        dtype,
        shape,
        dim=1,
        log=operation == "log_softmax",
        attention=Attention(),
        loss=loss,
        channels_last=layout == "channels_last",
        target=0.95,
    )


def run(device: str, lines: Sequence[Workload], settings: Settings) -> Iterator[Line]:
    if device == "cpu":
        with fresh_processes(1, _STEADY_HEAP) as child:
            yield from (child.submit(line, each, device).result() for each in lines)
        return
    if settings.jobs > 1:
        call_each_once(lines, device, settings.jobs, {}, _switched)
    yield from (line(each, device) for each in lines)
    _buffers.cache_clear()


def line(workload: Workload, device: str) -> Line:
    case = _buffers(device).case(workload)
    with on_and_off(_step(case)) as calls:
        try:
            fault = _fault(case, calls)
            turns = {} if fault else paired_turns(calls, device)
        except Exception as error:
            return Line(workload.name, {SOFTLIGHT: Outcome.from_error(error)}, "speed-up")
    if fault:
        return Line(workload.name, {SOFTLIGHT: Outcome("wrong", reason=fault)}, "speed-up")
    seconds = {name: statistics.median(times) for name, times in turns.items()}
    pairs = zip(turns["pytorch"], turns[SOFTLIGHT], strict=True)
    return Line(
        workload.name,
        {name: Outcome("ok", each) for name, each in seconds.items()},
        "speed-up",
        statistics.median(theirs / ours for theirs, ours in pairs),
        workload.target if seconds["pytorch"] > _SHORTEST_JUDGED_SECONDS else None,
    )


@contextmanager
def on_and_off(call: Call) -> Iterator[dict[str, Call]]:
    """`call` with the switch on, and with it off. The warm-up call of a turn flips the switch."""
    enabled = False

    def switched(wanted: bool) -> object:
        nonlocal enabled
        if enabled is not wanted:
            (switch.enable if wanted else switch.disable)()
            enabled = wanted
        return call()

    with switch.disable():
        yield {SOFTLIGHT: partial(switched, True), "pytorch": partial(switched, False)}


def _switched(case: Case) -> Call:
    return switch.enable()(_step(case))


def _step(case: Case) -> Call:
    workload = case.workload
    if workload.loss:
        reduction = "none" if workload.loss.per_row else "mean"
        return torch_call(case, partial(functional.cross_entropy, reduction=reduction))
    return torch_call(case, partial(torch.log_softmax if workload.log else torch.softmax, dim=1))


def _fault(case: Case, calls: dict[str, Any]) -> str | None:
    """The switch leaves some calls to PyTorch, so errors as large as PyTorch's are allowed."""

    def results(name: str) -> list[torch.Tensor]:
        found = calls[name]()
        return [each.detach() for each in (found if case.leaves else [found])]

    reference, own = reference_for(case), results(SOFTLIGHT)
    if fault := reference.plain_fault(*own):
        return fault
    excess = {name: error for name, error in reference.errors(*own).items() if error > 1}
    for _ in range(_PYTORCH_RUNS):
        if not excess:
            break
        theirs = reference.errors(*results("pytorch"))
        excess = {
            name: error for name, error in excess.items() if error > _PYTORCH_MARGIN * theirs[name]
        }
    for name, error in excess.items():
        return f"{name}: its error is {error:.3g} times the bound, and PyTorch's {theirs[name]:.3g}"
    return None
