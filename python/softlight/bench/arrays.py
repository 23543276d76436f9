"""A workload's inputs and output, cut from buffers that last the whole suite."""

import math
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from softlight._frontends.torch import private
from softlight.bench import bounds
from softlight.bench.workloads import Attention, Loss, Sparsity, Workload

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
IGNORE_INDEX = -100
_MASKED_SHARE = 0.1
# The gradient of a mean over millions of rows would vanish in f16, so training scales the loss.
_F16_LOSS_SCALE = 1024.0


@dataclass(frozen=True)
class Case:
    workload: Workload
    # (x, *biases); (logits, classes, *biases) for a loss; (grad, y) for a backward call,
    # and x if sparse
    inputs: tuple[torch.Tensor, ...]
    out: torch.Tensor  # empty for losses and sparse lines, whose calls allocate their results
    grad: torch.Tensor | None = None  # in training, the gradient with respect to y
    # Further arrays, by softlight's names for them: mask, lengths, weight and a segment's index.
    keywords: dict[str, torch.Tensor] = field(default_factory=dict)

    @property
    def leaves(self) -> tuple[torch.Tensor, ...]:
        """The inputs whose gradients are wanted."""
        return tuple(array for array in self.inputs if array.requires_grad)

    @property
    def biases(self) -> tuple[torch.Tensor, ...]:
        return self.inputs[2 if self.workload.loss else 1 :]

    @property
    def segment_ids(self) -> torch.Tensor:
        """The segment of each entry of a sparse case."""
        if "index" in self.keywords:
            return self.keywords["index"]
        return self.inputs[0].indices()[1 - self.workload.dim]

    def included(self) -> torch.Tensor | None:
        """Where the mask, lengths and causality include an element. It broadcasts to x."""
        workload, device = self.workload, self.inputs[0].device
        shape, included = workload.shape, self.keywords.get("mask")
        ends = [self.keywords["lengths"]] if "lengths" in self.keywords else []
        if workload.attention and workload.attention.causal:
            ends.append(torch.arange(shape[-1] - shape[-2], shape[-1], device=device)[:, None] + 1)
        for end in ends:
            positions = torch.arange(shape[workload.dim], device=device)
            before = positions.view(-1, *[1] * len(shape[workload.dim :][1:])) < end
            included = before if included is None else included & before
        return included


class Buffers:
    """Random arrays by role. Those of one role share memory, so one case is live at a time."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._flat: dict[str, torch.Tensor] = {}

    def take(self, role: str, dtype: str, shape: tuple[int, ...]) -> torch.Tensor:
        elements = math.prod(shape)
        flat = self._flat.get(role)
        if flat is None or flat.dtype != DTYPES[dtype] or flat.numel() < elements:
            flat = self._flat[role] = torch.randn(
                1 << (elements - 1).bit_length(),
                dtype=DTYPES[dtype],
                device=self._device,
                generator=self._generator(role),
            )
        return flat[:elements].view(shape)

    def case(self, workload: Workload) -> Case:
        dtype, shape = workload.dtype, workload.shape
        if workload.sparsity:
            return self._sparse_case(workload, workload.sparsity)
        if workload.sliced:
            cut = workload.sliced_dim
            larger = tuple(size + (axis == cut) for axis, size in enumerate(shape))
            x = self.take("x", dtype, larger).narrow(cut, 0, shape[cut])
        elif workload.channels_last:
            x = self.take("x", dtype, (shape[0], *shape[2:], shape[1])).movedim(-1, 1)
        else:
            x = self.take("x", dtype, shape)
        if workload.loss:
            return self._loss_case(self._with_options(workload, x, x.new_empty(0)), workload.loss)
        out = self.take("out", dtype, shape)
        if workload.attention:
            grad = self.take("grad", dtype, shape) if workload.train else None
            return replace(self._with_options(workload, x, out), grad=grad)
        if not workload.backward:
            return Case(workload, (x,), out)
        forward = torch.log_softmax if workload.log else torch.softmax
        y = forward(x, workload.dim, out=self.take("y", dtype, shape))
        return Case(workload, (self.take("grad", dtype, shape), y), out)

    def _with_options(self, workload: Workload, x: torch.Tensor, out: torch.Tensor) -> Case:
        options, train = workload.attention or Attention(), workload.differentiated
        shape, device, generator = workload.shape, self._device, self._generator("options")
        inputs, keywords = [x.detach().requires_grad_(train)], {}
        if options.key_mask:
            inputs.append(_padding((*shape[:-3], 1, 1, shape[-1])).to(x))
        if options.shared_axes or options.full_bias:
            bias = self.take("bias", workload.dtype, _shared(shape, options.shared_axes))
            inputs.append(bias.detach().requires_grad_(train and not options.frozen_bias))
        if options.mask is not None:
            draws = torch.rand(_shared(shape, options.mask), device=device, generator=generator)
            draws.select(workload.dim, 0).fill_(1)  # so that no row is empty
            keywords["mask"] = draws > _MASKED_SHARE
        if options.lengths:
            ranks = torch.randperm(shape[0], device=device, generator=generator)
            cuts = (2 * ranks + 1) * (workload.width // 2 + 1) // (2 * shape[0])
            keywords["lengths"] = (workload.width - cuts).view(-1, *[1] * (len(shape) - 1))
        return Case(workload, tuple(inputs), out, keywords=keywords)

    def _loss_case(self, case: Case, loss: Loss) -> Case:
        workload, (logits, *biases) = case.workload, case.inputs
        dim, classes, keywords = workload.dim, workload.width, dict(case.keywords)
        shape = list(workload.shape)
        shape[dim] = max(loss.picks, 1)
        drawn: dict[str, Any] = {"device": self._device, "generator": self._generator("target")}
        target = torch.randint(classes, shape, **drawn)
        if (included := case.included()) is not None:  # the first class is always included
            target *= included.expand(workload.shape).gather(dim, target)
        if loss.ignored:
            target.masked_fill_(torch.rand(shape, **drawn) < loss.ignored, IGNORE_INDEX)
        if loss.weighted:
            keywords["weight"] = torch.rand(classes, **drawn) + 0.5
        grad = None
        if loss.picks and loss.differentiated:
            grad = torch.randn(shape, **drawn)
        elif loss.per_row and loss.differentiated:
            grad = self.take("grad", workload.dtype, tuple(shape)).squeeze(dim)
        elif workload.dtype == "f16" and loss.differentiated:
            grad = torch.tensor(_F16_LOSS_SCALE, device=self._device)
        inputs = logits, target if loss.picks else target.squeeze(dim), *biases
        return Case(workload, inputs, case.out, grad, keywords)

    def _generator(self, role: str) -> torch.Generator:
        return torch.Generator(self._device).manual_seed(zlib.crc32(role.encode()))

    def _sparse_case(self, workload: Workload, sparsity: Sparsity) -> Case:
        stored = (sparsity.entries, *workload.shape[2:])
        arrays = [self.take("x", workload.dtype, stored)]
        if sparsity.ids:
            generator = self._generator("ids")
            draws = torch.rand(
                stored[0], dtype=torch.float64, device=self._device, generator=generator
            )
            ids = draws.pow_(sparsity.skew).mul_(workload.shape[0]).long()
            index = ids.sort().values if sparsity.ids == "sorted" else ids
            return Case(workload, (arrays[0],), arrays[0].new_empty(0), keywords={"index": index})
        indices = _random_pattern(workload.shape[0], sparsity, self._device)
        if workload.backward:
            y = bounds.softmax(arrays[0].double(), index=indices[1 - workload.dim]).exact
            arrays[:0] = self.take("grad", workload.dtype, stored), y.to(arrays[0].dtype)
        new = private.new_coo
        inputs = tuple(new(indices, values, workload.shape, is_coalesced=True) for values in arrays)
        return Case(workload, inputs, arrays[0].new_empty(0))


def _shared(shape: tuple[int, ...], axes: int) -> tuple[int, ...]:
    return (1,) * axes + shape[axes:]


def _random_pattern(side: int, sparsity: Sparsity, device: str) -> torch.Tensor:
    """Sorted, distinct (row, column) pairs."""
    generator = torch.Generator(device).manual_seed(side)
    places = torch.empty(0, dtype=torch.int64, device=device)
    while missing := sparsity.entries - len(places):
        draws = torch.rand(2, missing, dtype=torch.float64, device=device, generator=generator)
        draws[0].pow_(sparsity.skew)
        rows, columns = draws.mul_(side).long()
        places = torch.unique(torch.cat([places, rows * side + columns]))
    return torch.stack([places // side, places % side])


def _padding(shape: tuple[int, ...]) -> torch.Tensor:
    """An additive mask that hides up to half of each sequence's keys, at the end."""
    *batch, keys = shape
    generator = torch.Generator().manual_seed(keys)
    lengths = torch.randint((keys + 1) // 2, keys + 1, (*batch, 1), generator=generator)
    return torch.zeros(shape).masked_fill(torch.arange(keys) >= lengths, -math.inf)
