"""The most memory that a loss's forward and backward passes add, over the size of the logits."""

import gc
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from softlight.bench.arrays import Buffers
from softlight.bench.measure import checked_calls
from softlight.bench.peers import GPU_PEERS, contenders
from softlight.bench.results import SOFTLIGHT, Line, Outcome
from softlight.bench.settings import Settings
from softlight.bench.timing import Call
from softlight.bench.workloads import Loss, Workload, from_name

_LOSS = from_name("loss bf16 (4096, 128256)")
# One gradient or none, and a hundredth for the rows' states.
LINES = [
    replace(_LOSS, name=f"memory {_LOSS.name}", target=1.01),
    replace(_LOSS, name=f"memory {_LOSS.name} in place", loss=Loss(in_place=True), target=0.01),
]


def run(workloads: Sequence[Workload], settings: Settings) -> Iterator[Line]:
    buffers = Buffers("cuda")
    for workload in workloads:
        case = buffers.case(workload)
        outcomes = {
            name: call if isinstance(call, Outcome) else peak(call, case.inputs[0].nbytes)
            for name, call in checked_calls(case, contenders(GPU_PEERS, settings.peers)).items()
        }
        figure = outcomes[SOFTLIGHT].figure
        yield Line(workload.name, outcomes, "x logits", figure, workload.target, at_most=True)


def peak(call: Call, unit: int) -> Outcome:
    gc.collect()  # garbage freed during the call would lower the measured peak
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    try:
        call()
    except Exception as error:
        return Outcome.from_error(error)
    return Outcome("ok", figure=(torch.cuda.max_memory_allocated() - before) / unit)
