"""The host's time for calls that are too small to fill the GPU, beside PyTorch's own operations."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import softlight as sl
from softlight._frontends.torch import private
from softlight.bench.arrays import Buffers, Case
from softlight.bench.measure import measure, speed_over_peers
from softlight.bench.peers.library import always
from softlight.bench.results import SOFTLIGHT, Line
from softlight.bench.suites.switch import on_and_off
from softlight.bench.timing import Call, host_clock
from softlight.bench.workloads import Attention, Loss, Workload

_LOSS = Workload("loss", "f32", (256, 1000), loss=Loss())
_SCORES = Workload("", "bf16", (8, 12, 128, 128))
_BIASED = replace(_SCORES, name="scale and bias", attention=Attention(0.125, key_mask=True))
_DROPPED = replace(_SCORES, name="dropout", attention=Attention(dropout=0.1))
_OPERATOR = Workload("host time operator", "f32", (4, 8), target=10)

LINES = [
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
    case = Buffers(device).case(replace(workload, train=True))
    settle = torch.get_device_module(device).synchronize
    with _forward_calls(case) as forwards:
        steps = {name: _step(case, forward) for name, forward in forwards.items()}
        timed = steps if workload.train else forwards

        # A forward line is checked with its gradients too, which shows that autograd records it.
        def clock(right: Mapping[str, Call]) -> dict[str, float | Exception]:
            return host_clock({name: timed[name] for name in right}, settle)

        outcomes = measure(case, [always(*each) for each in steps.items()], clock)
    speed = speed_over_peers(outcomes)
    figure = 1 / speed if speed else None
    return Line(workload.name, outcomes, "x pytorch", figure, workload.target, at_most=True)


@contextmanager
def _forward_calls(case: Case) -> Iterator[dict[str, Call]]:
    x, attention = case.inputs[0], case.workload.attention
    if attention is None:
        own = partial(sl.cross_entropy, x, case.inputs[1])
        peer: Call = partial(functional.cross_entropy, x, case.inputs[1])
    elif attention.dropout:
        own = partial(sl.softmax, x, -1, dropout=attention.dropout)
        peer = partial(_softmax_and_dropout, x, attention.dropout)
    else:
        own = partial(sl.softmax, x, -1, scale=attention.scale, bias=case.inputs[1])
        peer = partial(_biased_softmax, x, attention.scale, case.inputs[1])
    with on_and_off(peer) as switched:
        yield switched if "enabled" in case.workload.name else {SOFTLIGHT: own, "pytorch": peer}


def _softmax_and_dropout(x: Tensor, rate: float) -> Tensor:
    return functional.dropout(torch.softmax(x, -1), rate)


def _biased_softmax(x: Tensor, scale: float, bias: Tensor) -> Tensor:
    return torch.softmax(x * scale + bias, -1)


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
    outcomes = measure(case, [always(*each) for each in calls.items()], host_clock)
    seconds = outcomes[SOFTLIGHT].seconds
    figure = seconds * 1e6 if seconds else None
    return Line(workload.name, outcomes, "us", figure, workload.target, at_most=True)
