"""What is measured: the lines of the GPU table, of the sweep and of the CPU table."""

import ast
import csv
import math
import random
import re
import statistics
from dataclasses import dataclass, replace
from importlib import resources
from typing import Literal

ROWS_ELEMENTS = 1 << 27
SWEEP_WIDTHS = 200
SWEEP_RANGE = (2, 262144)
# Memory is fetched in pieces of this size, so nothing is saved by skipping part of one.
_FETCH_BYTES = 64


@dataclass(frozen=True)
class Attention:
    """What is fused into a softmax over (..., heads, queries, keys), or into any dense call."""

    scale: float = 1.0
    key_mask: bool = False  # additive, and shared by the heads and queries
    shared_axes: int = 0  # above 0: a pair bias, shared by this many leading axes
    causal: bool = False
    dropout: float = 0.0
    full_bias: bool = False  # of the input's shape
    frozen_bias: bool = False  # it gets no gradient in training
    mask: int | None = None  # a boolean one, shared by this many leading axes
    lengths: bool = False  # one for each index of the first axis, from half the width up
    temperature: float = 1.0
    softcap: float | None = None
    sink: float | None = None


@dataclass(frozen=True)
class Loss:
    """Mean cross-entropy, forward and backward, over the classes along the workload's axis."""

    entropy: bool = False  # instead: one log-probability and the entropy of each row, forward only
    in_place: bool = False  # softlight may write the gradient over the logits
    per_row: bool = False  # with no reduction
    picks: int = 0  # instead: the log-probabilities of so many classes a row
    forward_only: bool = False
    label_smoothing: float = 0.0
    z_loss: float = 0.0
    weighted: bool = False  # by class
    ignored: float = 0.0  # the share of the rows whose class is `ignore_index`

    @property
    def differentiated(self) -> bool:
        return not (self.entropy or self.forward_only)


@dataclass(frozen=True)
class Sparsity:
    """A coalesced COO tensor of shape (n, n), or (n, n, heads) with the heads dense."""

    entries: int
    skew: int = 1  # an entry's row is floor(n u^skew) for a uniform u; columns are uniform
    prepared: bool = False  # softlight may group the entries beforehand
    ids: Literal["sorted", "unsorted"] | None = None  # no tensor: values, and each one's row


@dataclass(frozen=True)
class Workload:
    name: str
    dtype: str
    shape: tuple[int, ...]
    dim: int = -1
    log: bool = False
    backward: bool = False  # from the saved output
    sliced: bool = False  # the input is a larger array, less the last entry of `sliced_dim`
    sliced_dim: int = 1
    channels_last: bool = False
    attention: Attention | None = None
    train: bool = False  # forward and backward, through PyTorch's autograd
    batch_invariant: bool = False
    threads: int = 1  # on the CPU
    target: float | None = None
    loss: Loss | None = None
    sparsity: Sparsity | None = None
    further_dims: tuple[int, ...] = ()  # that a row spans, after `dim`
    replayed: bool = False  # from a CUDA graph, whatever its kind

    @property
    def elements(self) -> int:
        """The number of stored elements."""
        if self.sparsity:
            return self.sparsity.entries * math.prod(self.shape[2:])
        return math.prod(self.shape)

    @property
    def dims(self) -> tuple[int, ...]:
        return self.dim % len(self.shape), *self.further_dims

    @property
    def batch(self) -> list[int]:
        return [size for dim, size in enumerate(self.shape) if dim not in self.dims]

    @property
    def width(self) -> int:
        return math.prod(self.shape[dim] for dim in self.dims)

    @property
    def along_last_axis(self) -> bool:
        return self.dims == (len(self.shape) - 1,)

    @property
    def eager(self) -> bool:
        """Whether it is timed as the host launches it, and not from a CUDA graph."""
        return not self.replayed and (self.train or bool(self.loss or self.sparsity))

    @property
    def differentiated(self) -> bool:
        """Whether a call is a forward and a backward pass."""
        return self.loss.differentiated if self.loss else self.train

    @property
    def traffic(self) -> tuple[float, int]:
        """The least that must be read and written, in arrays of `elements`."""
        byte = 1 / self._element_bytes
        one_int64 = 8 * byte / self.elements
        if self.sparsity:
            return (2 if self.backward else 1) + self.sparsity.entries * one_int64, 1
        options, included = self.attention or Attention(), self._included_share
        scores = included * (1 + options.full_bias + (options.mask == 0) * byte)
        scores += options.lengths * self.shape[0] * one_int64
        if self.loss and not self.loss.entropy:
            scores += max(self.loss.picks, 1) * self.elements // self.width * one_int64
        if not self.differentiated:
            return scores + self.backward * included, 0 if self.loss else 1
        # With no scale or cap, a full bias's gradient is that of x.
        learned = options.full_bias and not options.frozen_bias
        gradients = 2 if learned and (options.scale != 1 or options.softcap) else 1
        if self.loss:
            return 2 * scores, gradients
        # The backward pass reads y if that is enough, and else the scores again.
        saved = scores if options.dropout or options.softcap else included
        return scores + included + saved, 1 + gradients

    @property
    def _element_bytes(self) -> int:
        return int(self.dtype[-2:]) // 8

    @property
    def _included_share(self) -> float:
        options = self.attention or Attention()
        if math.prod(self.shape[self.dim :]) * self._element_bytes <= _FETCH_BYTES:
            return 1.0
        # Each option cuts a uniformly distributed share off a row's end, and the longer cut counts.
        causal = self.shape[-2] / self.shape[-1] if options.causal else 0
        lengths = 0.5 * options.lengths
        spread = [(step + 0.5) / 32 for step in range(32)]
        cut = statistics.fmean(max(a * causal, b * lengths) for a in spread for b in spread)
        ignored = self.loss.ignored if self.loss and self.along_last_axis else 0
        return (1 - cut) * (1 - ignored)


_MODELS = {
    "bert": ("f16", (32, 16, 512, 512), Attention(key_mask=True, dropout=0.1)),
    "evoformer": ("bf16", (1, 256, 8, 256, 256), Attention(key_mask=True, shared_axes=2)),
    "causal": ("bf16", (2, 16, 2048, 2048), Attention(causal=True)),
}


def rows(dtype: str, width: int, *, log: bool = False, backward: bool = False) -> Workload:
    """Enough rows of one width to be far larger than any cache."""
    elements = ROWS_ELEMENTS // 2 if dtype == "f64" else ROWS_ELEMENTS
    name = f"{'log ' if log else ''}{'back' if backward else 'rows'} {dtype} {width}"
    return Workload(name, dtype, (elements // width, width), log=log, backward=backward)


def from_name(name: str) -> Workload:
    if match := re.fullmatch(r"(rows|back) (\w+) (\d+)", name):
        return rows(match[2], int(match[3]), backward=match[1] == "back")
    if match := re.fullmatch(r"(?:few|axis) (\w+) (\(.*\))(?: dim (\d+))?", name):
        return Workload(name, match[1], ast.literal_eval(match[2]), dim=int(match[3] or -1))
    if match := re.fullmatch(r"view (\w+) \[:, :-1\]", name):
        # A language model's logits, less the last position.
        return Workload(name, match[1], (8, 512, 32000), sliced=True)
    if match := re.fullmatch(r"attn (\w+) (fwd|train)", name):
        dtype, shape, attention = _MODELS[match[1]]
        return Workload(name, dtype, shape, attention=attention, train=match[2] == "train")
    if match := re.fullmatch(r"(loss|entropy) (\w+) (\(.*\))", name):
        loss = Loss(entropy=match[1] == "entropy")
        return Workload(name, match[2], ast.literal_eval(match[3]), loss=loss)
    if match := re.fullmatch(r"sparse (back )?(uniform|skewed) (?:dim (\d)|(\d+) heads)", name):
        back, spread, dim, heads = match.groups()
        shape = (1 << 18, 1 << 18, int(heads)) if heads else (1 << 20, 1 << 20)
        sparsity = Sparsity(16 * shape[0], skew=3 if spread == "skewed" else 1)
        return Workload(name, "f32", shape, int(dim or 1), backward=bool(back), sparsity=sparsity)
    raise ValueError(f"targets.csv names an unknown workload: {name!r}")


def gpu_table() -> list[Workload]:
    """Targets are shares of the ceiling on an H100 SXM."""
    text = resources.files("softlight.bench").joinpath("targets.csv").read_text("utf-8")
    return [
        replace(from_name(line["workload"]), target=float(line["target_share"]))
        for line in csv.DictReader(text.splitlines())
    ]


def log_uniform(draw: random.Random, low: float, high: float) -> int:
    return round(math.exp(draw.uniform(math.log(low), math.log(high))))


def sweep_widths(seed: int) -> list[int]:
    """Different widths, drawn log-uniformly."""
    draw = random.Random(seed)
    widths: set[int] = set()
    while len(widths) < SWEEP_WIDTHS:
        widths.add(log_uniform(draw, *SWEEP_RANGE))
    return sorted(widths)


def sweep(seed: int, *, batch_invariant: bool) -> list[Workload]:
    widths = sweep_widths(seed)
    return [
        replace(
            rows(dtype, width, log=log, backward=backward),
            batch_invariant=batch_invariant,
            target=0.70 if batch_invariant else 0.80,
        )
        for dtype in ("bf16", "f32")
        for log in (False, True)
        for backward in (False, True)
        for width in widths
    ]


def cpu_table() -> list[Workload]:
    """Targets are speeds over the fastest peer's."""

    def line(
        dtype: str, shape: tuple[int, ...], target: float, dim: int = -1, backward: bool = False
    ) -> Workload:
        name = f"{'back ' if backward else ''}{dtype} {shape}{f' dim {dim}' if dim >= 0 else ''}"
        return Workload(name, dtype, shape, dim, backward=backward, target=target)

    def loss(shape: tuple[int, ...]) -> Workload:
        return Workload(f"loss f32 {shape} dim 1", "f32", shape, 1, loss=Loss(), target=1.5)

    def picks(part: str) -> Workload:
        kind = Loss(picks=100_000, forward_only=part == "fwd")
        return Workload(f"picks f32 (2, 100000) {part}", "f32", (2, 100_000), loss=kind, target=1.0)

    return [
        replace(workload, name=f"{workload.name} threads {threads}", threads=threads)
        for threads in (1, 2)
        for workload in (
            line("f32", (4096, 128), 1.25),
            line("f32", (1024, 1024), 1.1),
            line("f32", (64, 50257), 1.2),
            line("f32", (1, 151936), 1.1 if threads == 1 else 1.5),
            line("f32", (40, 30522), 1.2),
            line("f32", (262144, 10), 3.0),
            line("f32", (8192, 4096), 1.4),
            line("f32", (8, 21, 128, 128), 1.6, dim=1),
            line("f32", (4096, 1024), 1.1, dim=0),
            line("bf16", (1024, 1024), 1.8),
            line("f64", (1024, 1024), 1.5),
            line("f32", (1024, 1024), 1.0, backward=True),
            Workload(
                "scale and mask f32 (8, 12, 256, 256)",
                "f32",
                (8, 12, 256, 256),
                attention=Attention(scale=0.125, key_mask=True),
                target=2.0,
            ),
            Workload(
                "coo f32 1000000 entries",
                "f32",
                (1 << 16, 1 << 16),
                dim=1,
                sparsity=Sparsity(1_000_000),
                target=5.0,
            ),
            *map(loss, ((8, 2, 256, 256), (4, 19, 128, 256), (200_000, 2))),
            *map(picks, ("fwd", "train")),
        )
    ]
