"""A workload's inputs and output, cut from buffers that last the whole suite."""

import math
import zlib
from dataclasses import dataclass

import torch

from softlight._frontends.torch import private
from softlight.bench import segments
from softlight.bench.workloads import Attention, Loss, Sparsity, Workload

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}


@dataclass(frozen=True)
class Case:
    workload: Workload
    # (x, *biases); (logits, classes) for a loss; (grad, y) for a backward call, and x if sparse
    inputs: tuple[torch.Tensor, ...]
    out: torch.Tensor  # empty for losses and sparse lines, whose calls allocate their results
    grad: torch.Tensor | None = None  # in training, the gradient with respect to y

    @property
    def leaves(self) -> tuple[torch.Tensor, ...]:
        """The inputs whose gradients are wanted."""
        return tuple(array for array in self.inputs if array.requires_grad)


class Buffers:
    """Random arrays by role. Those of one role share memory, so one case is live at a time."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._flat: dict[str, torch.Tensor] = {}

    def take(self, role: str, dtype: str, shape: tuple[int, ...]) -> torch.Tensor:
        elements = math.prod(shape)
        flat = self._flat.get(role)
        if flat is None or flat.dtype != DTYPES[dtype] or flat.numel() < elements:
            generator = torch.Generator(self._device).manual_seed(zlib.crc32(role.encode()))
            flat = self._flat[role] = torch.randn(
                1 << (elements - 1).bit_length(),
                dtype=DTYPES[dtype],
                device=self._device,
                generator=generator,
            )
        return flat[:elements].view(shape)

    def case(self, workload: Workload) -> Case:
        dtype, shape = workload.dtype, workload.shape
        if workload.loss:
            return self._loss_case(workload, workload.loss)
        if workload.sparsity:
            return self._sparse_case(workload, workload.sparsity)
        if workload.sliced:
            x = self.take("x", dtype, (shape[0], shape[1] + 1, *shape[2:]))[:, :-1]
        else:
            x = self.take("x", dtype, shape)
        out = self.take("out", dtype, shape)
        if workload.attention:
            return self._attention_case(workload, workload.attention, x, out)
        if not workload.backward:
            return Case(workload, (x,), out)
        forward = torch.log_softmax if workload.log else torch.softmax
        y = forward(x, workload.dim, out=self.take("y", dtype, shape))
        return Case(workload, (self.take("grad", dtype, shape), y), out)

    def _attention_case(
        self, workload: Workload, attention: Attention, x: torch.Tensor, out: torch.Tensor
    ) -> Case:
        dtype, shape, shared = workload.dtype, workload.shape, attention.shared_axes
        inputs = [x.detach().requires_grad_(workload.train)]
        if attention.key_mask:
            inputs.append(_padding((*shape[:-3], 1, 1, shape[-1])).to(x))
        if shared:
            bias = self.take("bias", dtype, (1,) * shared + shape[shared:])
            inputs.append(bias.detach().requires_grad_(workload.train))
        grad = self.take("grad", dtype, shape) if workload.train else None
        return Case(workload, tuple(inputs), out, grad)

    def _loss_case(self, workload: Workload, loss: Loss) -> Case:
        rows, classes = workload.shape
        logits = self.take("x", workload.dtype, workload.shape).detach()
        target = torch.randint(classes, (rows,), generator=torch.Generator().manual_seed(classes))
        inputs = logits.requires_grad_(not loss.entropy), target.to(self._device)
        return Case(workload, inputs, logits.new_empty(0))

    def _sparse_case(self, workload: Workload, sparsity: Sparsity) -> Case:
        indices = _random_pattern(workload.shape[0], sparsity, self._device)
        stored = (sparsity.entries, *workload.shape[2:])
        arrays = [self.take("x", workload.dtype, stored)]
        if workload.backward:
            y = segments.softmax(arrays[0].double(), indices[1 - workload.dim]).exact
            arrays[:0] = self.take("grad", workload.dtype, stored), y.to(arrays[0].dtype)
        new = private.new_coo
        inputs = tuple(new(indices, values, workload.shape, is_coalesced=True) for values in arrays)
        return Case(workload, inputs, arrays[0].new_empty(0))


def _random_pattern(side: int, sparsity: Sparsity, device: str) -> torch.Tensor:
    """Sorted (row, column) pairs. One that comes up twice is drawn again."""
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
