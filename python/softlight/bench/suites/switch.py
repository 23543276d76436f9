"""PyTorch's own calls with `softlight.torch.enable()` on and off, over seeded shapes."""

import math
import random
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch.nn import functional

from softlight import torch as switch
from softlight.bench.arrays import Buffers
from softlight.bench.measure import speed_over_peers
from softlight.bench.results import SOFTLIGHT, Line, Outcome
from softlight.bench.settings import Settings
from softlight.bench.timing import Call, Clock, eager_clock, settled_clock
from softlight.bench.workloads import Loss, Workload, log_uniform

_SHAPES = 120
_CLASSES = (2, 200_000)
_ELEMENTS = {"cuda": (1 << 25, 1 << 28), "cpu": (1 << 17, 1 << 21)}
_OPERATIONS = ("softmax", "log_softmax", "cross_entropy")
# The switch promises nothing of a shorter call, whose time is mostly the host's.
_SHORTEST_JUDGED_SECONDS = 0.3e-3
_CLOSE, _CLOSE_TURNS = 1.1, 9

_Step = Callable[[], tuple[torch.Tensor, ...]]


def workloads(device: str, settings: Settings) -> list[Workload]:
    """Each shape forward, and forward with backward."""
    draw = random.Random(settings.seed)
    shapes = [_draw(draw, _OPERATIONS[at % 3], device) for at in range(_SHAPES)]
    return [
        replace(each, name=each.name.format("train" if train else "fwd"), train=train)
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
        loss=loss,
        channels_last=layout == "channels_last",
        target=0.95,
    )


def run(device: str, lines: Sequence[Workload], _: Settings) -> Iterator[Line]:
    buffers = Buffers(device)
    for workload in lines:
        with on_and_off(_step(workload, buffers)) as calls:
            line = _line(workload, _outcomes(calls, partial(_in_turns, device, 1)))
            # Where the two are nearly equal, noise would decide.
            if line.figure and line.figure < _CLOSE:
                line = _line(workload, _outcomes(calls, partial(_in_turns, device, _CLOSE_TURNS)))
        yield line


def _line(workload: Workload, outcomes: dict[str, Outcome]) -> Line:
    judged = (outcomes["pytorch"].seconds or 0) > _SHORTEST_JUDGED_SECONDS
    target = workload.target if judged else None
    return Line(workload.name, outcomes, "speed-up", speed_over_peers(outcomes), target)


def _in_turns(device: str, count: int, calls: Mapping[str, Call]) -> dict[str, float | Exception]:
    turns = [(eager_clock if device == "cuda" else settled_clock)(calls) for _ in range(count)]
    return {name: _median([turn[name] for turn in turns]) for name in calls}


def _median(times: list[float | Exception]) -> float | Exception:
    errors = [each for each in times if isinstance(each, Exception)]
    return errors[0] if errors else statistics.median(cast(list[float], times))


@contextmanager
def on_and_off(call: Call) -> Iterator[dict[str, Call]]:
    """`call` with the switch on, and off. A turn's warm-up call throws it."""
    enabled = False

    def switched(wanted: bool) -> object:
        nonlocal enabled
        if enabled is not wanted:
            (switch.enable if wanted else switch.disable)()
            enabled = wanted
        return call()

    with switch.disable():
        yield {SOFTLIGHT: partial(switched, True), "pytorch": partial(switched, False)}


def _step(workload: Workload, buffers: Buffers) -> _Step:
    shape, dtype = workload.shape, workload.dtype
    x = buffers.take("x", dtype, shape).detach()
    if workload.channels_last:
        x = x.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1).detach()
    forward = partial(torch.log_softmax if workload.log else torch.softmax, x, 1)
    if workload.loss:
        target = torch.randint(shape[1], (shape[0], *shape[2:]), device=x.device)
        reduction = "none" if workload.loss.per_row else "mean"
        forward = partial(functional.cross_entropy, x, target, reduction=reduction)
        shape = tuple(target.shape) if workload.loss.per_row else ()
    if not workload.train:
        return lambda: (forward(),)
    grad = buffers.take("grad", dtype, shape)
    x.requires_grad_()

    def train() -> tuple[torch.Tensor, ...]:
        y = forward()
        return y.detach(), *torch.autograd.grad(y, x, grad)

    return train


def _outcomes(calls: dict[str, Call], clock: Clock) -> dict[str, Outcome]:
    try:
        fault = _disagreement(calls[SOFTLIGHT](), calls["pytorch"]())
    except Exception as error:
        return dict.fromkeys(calls, Outcome.from_error(error))
    outcomes = {name: Outcome.from_time(seconds) for name, seconds in clock(calls).items()}
    return outcomes | ({SOFTLIGHT: Outcome("wrong", reason=fault)} if fault else {})


def _disagreement(ours: Any, theirs: Any) -> str:
    for name, mine, other in zip(("result", "gradient"), ours, theirs, strict=False):
        if not (mine - other).abs().max() <= other.abs().max() / 32:
            return f"the {name} differs from PyTorch's by over 1/32 of its largest value"
    return ""
