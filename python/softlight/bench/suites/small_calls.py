"""The host's time for calls that are too small to fill the GPU, beside PyTorch's own operations."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import softlight as sl
from softlight._frontends.torch import private
from softlight.bench.arrays import Buffers, Case
from softlight.bench.measure import measure
from softlight.bench.peers.library import Library
from softlight.bench.results import SOFTLIGHT, Line, Outcome, speed_over_peers
from softlight.bench.suites.switch import on_and_off
from softlight.bench.timing import Call, Clock, Times, host_clock
from softlight.bench.workloads import Attention, Loss, Workload

_PLAIN = Workload("host time", "f32", (4, 128), target=1.1)
_LOSS = Workload("loss", "f32", (256, 1000), loss=Loss())
_SCORES = Workload("", "bf16", (8, 12, 128, 128))
_BIASED = replace(_SCORES, name="scale and bias", attention=Attention(0.125, key_mask=True))
_DROPPED = replace(_SCORES, name="dropout", attention=Attention(dropout=0.1))
_OPERATOR = Workload("host time operator", "f32", (4, 8), target=10)

LINES = [
    _PLAIN,
    replace(_PLAIN, name="host time with grad", target=1.5),
    replace(_PLAIN, name="host time enabled"),
    replace(_PLAIN, name="host time enabled with grad", target=1.5),
    *(
        replace(each, name=f"host time {each.name} {part}", train=part == "train", target=target)
        for each, *targets in (
            (_LOSS, 1.0, 1.05),
            (replace(_LOSS, name="loss enabled"), 1.1, 1.1),
            (_BIASED, 0.75, 1.0),
            (_DROPPED, 0.9, 1.0),
        )
        for part, target in zip(("fwd", "train"), targets, strict=True)
    ),
    _OPERATOR,
]


def line(workload: Workload, device: str) -> Line:
    if workload.name == _OPERATOR.name:
        return _operator_line(workload)
    is_plain = not (workload.loss or workload.attention)
    case = Buffers(device).case(replace(workload, train=True))
    if is_plain:
        x = case.inputs[0].clone().requires_grad_(workload.name.endswith("with grad"))
        case = replace(case, inputs=(x,))
    settle = torch.get_device_module(device).synchronize
    own, peer = _forward_calls(case)
    with on_and_off(peer) as switched:
        forwards = switched if "enabled" in workload.name else {SOFTLIGHT: own, "pytorch": peer}
        steps = {name: _step(case, forward) for name, forward in forwards.items()}
        timed = steps if workload.train else forwards

        # A forward line is checked with its gradients too, which shows that autograd records it.
        def clock(right: Mapping[str, Call]) -> Times:
            return host_clock({name: timed[name] for name in right}, settle)

        outcomes = _measure(case, forwards if is_plain else steps, clock)
    speed = speed_over_peers(outcomes)
    figure = 1 / speed if speed else None
    return Line(workload.name, outcomes, "x pytorch", figure, workload.target, at_most=True)


def _measure(case: Case, calls: Mapping[str, Call], clock: Clock) -> dict[str, Outcome]:
    libraries = [Library(name, partial(lambda call, _: call, call)) for name, call in calls.items()]
    return measure(case, libraries, clock)


def _forward_calls(case: Case) -> tuple[Call, Call]:
    """softlight's and PyTorch's, as users call them: they allocate, and autograd may record."""
    (x, *others), options = case.inputs, case.workload.attention
    if case.workload.loss:
        (target,) = others
        return partial(sl.cross_entropy, x, target), partial(functional.cross_entropy, x, target)
    if options is None:
        return partial(sl.softmax, x, -1), partial(torch.softmax, x, -1)
    if rate := options.dropout:
        own = partial(sl.softmax, x, -1, dropout=rate)
        return own, lambda: functional.dropout(torch.softmax(x, -1), rate)
    scale, (bias,) = options.scale, others
    own = partial(sl.softmax, x, -1, scale=scale, bias=bias)
    return own, lambda: torch.softmax(x * scale + bias, -1)


def _step(case: Case, forward: Callable[[], Any]) -> Call:
    def step() -> tuple[Tensor, ...]:
        result = forward()
        return result, *torch.autograd.grad(result, case.inputs[0], case.grad)

    return step


def _operator_line(workload: Workload) -> Line:
    """Both calls are spelled as in the code that Inductor generates."""
    sl.torch.define_operators()
    case = Buffers("cpu").case(workload)
    (x,) = case.inputs
    text = "x operation=softmax dim=1"
    calls: dict[str, Call] = {
        SOFTLIGHT: lambda: torch.ops.softlight.softmax.packed_kernel([x], text, [], [-1])[0],
        "pytorch": partial(private.aten_softmax, x),
    }
    outcomes = _measure(case, calls, host_clock)
    seconds = outcomes[SOFTLIGHT].seconds
    figure = seconds * 1e6 if seconds else None
    return Line(workload.name, outcomes, "us", figure, workload.target, at_most=True)
