"""The time that a plain streaming kernel takes to move a workload's least bytes."""

import math
from functools import partial

import torch

from softlight.bench.arrays import Buffers
from softlight.bench.timing import Call, Clock
from softlight.bench.workloads import Workload

# Sizes that agree in this many leading bits share one measurement, scaled to each.
_SIZE_BITS = 8
_MOST_RUNS, _AGREEMENT = 5, 0.02
_ROLES = ("x", "out", "grad")


class Ceilings:
    def __init__(self, buffers: Buffers, clock: Clock) -> None:
        self._buffers = buffers
        self._clock = clock
        self._measured: dict[tuple[str, int, int], dict[str, float]] = {}

    def seconds(self, workload: Workload) -> dict[str, float]:
        """The time of each streaming kernel that fits the workload; the least is the ceiling."""
        reads, writes = workload.traffic
        moved = workload.elements * (reads + writes)
        seconds = self._streams(workload.dtype, moved, arrays=3 if reads > writes else 2)
        if workload.sparsity:  # its traffic matches neither kernel, so time both
            seconds |= self._streams(workload.dtype, moved, arrays=2)
        # A reduction may run below the memory's speed, so it competes with the addition.
        return seconds if writes else seconds | self._streams(workload.dtype, moved, arrays=1)

    def _streams(self, dtype: str, moved: float, arrays: int) -> dict[str, float]:
        elements = round(moved / arrays)
        step = 1 << max(elements.bit_length() - _SIZE_BITS, 0)
        size = -(-elements // step) * step
        key = (dtype, size, arrays)
        if key not in self._measured:
            self._measured[key] = self._steady(self._kernels(*key))
        scale = elements / size
        return {name: seconds * scale for name, seconds in self._measured[key].items()}

    def _kernels(self, dtype: str, size: int, arrays: int) -> dict[str, Call]:
        x, *others = (self._buffers.take(role, dtype, (size,)) for role in _ROLES[:arrays])
        match others:
            case [out, grad]:
                return {"add": partial(torch.add, x, grad, out=out)}
            case [out]:
                # A copy goes to the driver, which on some GPUs is slower than a kernel.
                return {"copy": partial(out.copy_, x), "negate": partial(torch.neg, x, out=out)}
        return {"sum": x.sum}

    def _steady(self, kernels: dict[str, Call]) -> dict[str, float]:
        """Repeats until two runs agree, since a disturbed one would flatter many lines."""
        best = dict.fromkeys(kernels, math.inf)
        for _ in range(_MOST_RUNS):
            agreed = True
            for name, seconds in self._clock(kernels).items():
                if isinstance(seconds, Exception):
                    raise seconds
                agreed &= math.isclose(seconds, best[name], rel_tol=_AGREEMENT)
                best[name] = min(best[name], seconds)
            if agreed:
                break
        return best
