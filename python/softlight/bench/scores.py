"""The exact scores of some of a case's rows, and the chain rule from them back to the inputs."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from softlight.bench.arrays import Case
from softlight.bench.bounds import Expected
from softlight.bench.workloads import Attention, Workload

Rows = Callable[[Tensor], Tensor]

_SAMPLE_ELEMENTS = 1 << 20
_SAMPLE_ROWS = (4, 1024)


def take_rows(workload: Workload, rows: tuple[slice | Tensor, ...], array: Tensor) -> Tensor:
    """The selected rows of `array` in f64, each along the last axis."""
    count = len(workload.dims)
    moved = array.detach().movedim(workload.dims, tuple(range(-count, 0)))
    return moved[rows].flatten(-count).double()


def sampler(case: Case) -> Rows:
    """A function that takes a random sample of rows, including the first and the last.

    The axes that share a pair bias stay whole, since its gradient sums over them.
    """
    workload = case.workload
    shared = workload.attention.shared_axes if workload.attention else 0
    batch, elements = workload.batch[shared:], math.prod(workload.batch[:shared]) * workload.width
    rows, count = math.prod(batch), int(np.clip(_SAMPLE_ELEMENTS // elements, *_SAMPLE_ROWS))
    drawn = np.random.default_rng(elements).choice(rows, min(count, rows), replace=False)
    indices = np.unravel_index(np.union1d(drawn, [0, rows - 1]), batch) if batch else ()
    chosen = (torch.tensor(each, device=case.out.device) for each in indices)
    return partial(take_rows, workload, (*[slice(None)] * shared, *chosen))


class Scores:
    """`values` and their `units` end in a column for the sink, if there is one."""

    def __init__(self, case: Case, included: Tensor | None, rows: Rows) -> None:
        self._options = options = case.workload.attention or Attention()
        shape = case.workload.shape
        self._included = None if included is None else rows(included.expand(shape)) > 0
        values = options.scale * rows(case.inputs[0])
        size = values.abs()
        self._tanh: Tensor | float = 0.0
        if options.softcap:
            self._tanh = tanh = torch.tanh(values / options.softcap)
            values, size = options.softcap * tanh, torch.full_like(size, options.softcap)
        for bias in (rows(array.expand(shape)) for array in case.biases):
            values, size = values + bias, size + bias.nan_to_num(neginf=0).abs()
        if self._included is not None:
            values = values.where(self._included, -math.inf)
        self.values = self.padded(values / options.temperature, options.sink)
        rounded = case.biases or options.softcap or (options.scale, options.temperature) != (1, 1)
        self.units = self.padded(size * (4 / options.temperature)) if rounded else None

    def padded(self, array: Tensor, value: float | None = 0) -> Tensor:
        return array if self._options.sink is None else functional.pad(array, (0, 1), value=value)

    def of_included(self, array: Tensor) -> Tensor:
        return array if self._included is None else array * self._included

    def chain(self, dz: Expected) -> list[Expected]:
        """The gradients of x and of the bias."""
        options, square = self._options, self._tanh**2
        exact, units = (part / options.temperature for part in dz)
        dx = Expected(exact * options.scale * (1 - square), units * options.scale * (1 + square))
        if shared := tuple(range(options.shared_axes)):
            exact, units = (part.sum(shared, keepdim=True) for part in (exact, units))
        return [dx, Expected(exact, units)]
