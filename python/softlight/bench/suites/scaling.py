"""A sparse call's time over that of a line of the GPU table, both in softlight."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from softlight.bench.arrays import Buffers
from softlight.bench.measure import measure
from softlight.bench.peers.own import OWN
from softlight.bench.results import SOFTLIGHT, Line
from softlight.bench.settings import Settings
from softlight.bench.timing import Clock, eager_clock
from softlight.bench.workloads import Workload, from_name

_MORE = 10


def _variant(name: str, suffix: str, target: float, more: int, prepared: bool) -> Workload:
    plain = from_name(name)
    assert plain.sparsity
    sparsity = replace(plain.sparsity, entries=more * plain.sparsity.entries, prepared=prepared)
    return replace(plain, name=f"{name} {suffix}", sparsity=sparsity, target=target)


LINES = [
    _variant("sparse uniform dim 0", "prepared", 1, more=1, prepared=True),
    *(
        _variant(f"sparse {name}", "ten times the entries", 12, more=_MORE, prepared=False)
        for name in ("uniform dim 1", "uniform dim 0", "skewed dim 1")
    ),
]


def _baseline(workload: Workload) -> Workload:
    assert workload.sparsity
    entries = workload.sparsity.entries // (1 if workload.sparsity.prepared else _MORE)
    return replace(workload, sparsity=replace(workload.sparsity, entries=entries, prepared=False))


def run(
    workloads: Sequence[Workload], _: Settings, device: str = "cuda", clock: Clock = eager_clock
) -> Iterator[Line]:
    buffers = Buffers(device)
    for workload in workloads:
        plain, own = (
            measure(buffers.case(each), [OWN], clock)[SOFTLIGHT]
            for each in (_baseline(workload), workload)
        )
        outcomes = {SOFTLIGHT: own if plain.seconds else plain, "baseline": plain}
        figure = own.seconds / plain.seconds if own.seconds and plain.seconds else None
        yield Line(workload.name, outcomes, "x baseline", figure, workload.target, at_most=True)
