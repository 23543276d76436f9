"""`sample` on a language model's logits, and `topk_softmax` on a router's."""

import importlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

import softlight as sl
from softlight._usage import UsageError
from softlight.bench.arrays import DTYPES
from softlight.bench.contests import Contest, Entry, disagreement
from softlight.bench.measure import timed
from softlight.bench.peers.library import Refused
from softlight.bench.peers.pytorch import compile_anew
from softlight.bench.results import SOFTLIGHT, Line
from softlight.bench.settings import Settings
from softlight.bench.timing import Call, Clock, graph_clock

_CLASSES, _TEMPERATURE, _SEED = 151936, 0.8, 2024
_ONE_READ = "one read"
# softlight's columns in a line of `sample`: the logits' deviation, and whether options are per row.
_INPUTS = {
    "flat": (1, False),
    "peaked": (4, False),
    "flat, arrays": (1, True),
    "peaked, arrays": (4, True),
}
# As shares of the mass: how far softlight's cut, its draw and a peer's cut may be from f64's.
_CUT_MARGIN, _DRAW_MARGIN, _PEER_MARGIN = 1e-4, 1e-3, 0.05


@dataclass(frozen=True)
class Sampling(Contest):
    top_k: int | None = None
    top_p: float | None = None
    # Rows to time against flat ones. They are repeated to fill the shape.
    given: Tensor | None = field(default=None, compare=False, repr=False)

    def entries(self, device: str) -> dict[str, Entry]:
        flat = _logits(self, device)
        if self.given is not None:
            rows = self.given[torch.arange(len(flat)) % len(self.given)]
            return {
                SOFTLIGHT: self._own(torch.empty_like(flat).copy_(rows)),
                "flat": self._own(flat),
            }
        lenient = partial(self._fault, flat, strict=False)
        return {
            SOFTLIGHT: self._own(flat),
            _ONE_READ: Entry(lambda: partial(sl.logsumexp, flat, -1)),
            **{
                name: self._own(flat * deviation, arrays=arrays)
                for name, (deviation, arrays) in _INPUTS.items()
                if name != "flat"
            },
            "pytorch": Entry(lambda: partial(self._by_sorting, flat), lenient),
            "flashinfer": Entry(partial(self._flashinfer, flat), lenient),
        }

    def _own(self, logits: Tensor, *, arrays: bool = False) -> Entry:
        numbers = {"temperature": _TEMPERATURE, "top_k": self.top_k, "top_p": self.top_p}
        options: dict[str, Any] = {
            name: torch.full((len(logits),), value, device=logits.device) if arrays else value
            for name, value in numbers.items()
            if value is not None
        }
        return Entry(
            lambda: partial(sl.sample, logits, seed=_SEED, **options),
            partial(self._fault, logits, strict=True),
        )

    def _by_sorting(self, logits: Tensor) -> Tensor:
        scores, order = logits.float() / _TEMPERATURE, None
        if self.top_p is not None:
            scores, order = scores.sort(descending=True)
            scores[:, self.top_k or self.width :].fill_(-math.inf)
            mass = scores.softmax(-1)
            scores.masked_fill_(mass.cumsum(-1) - mass >= self.top_p, -math.inf)
        # The exponential race that `multinomial` uses, without its checks.
        place = (scores.softmax(-1) / torch.empty_like(scores).exponential_()).argmax(-1)
        return place if order is None else order.gather(-1, place[:, None])[:, 0]

    def _flashinfer(self, logits: Tensor) -> Call:
        sampling, wide = importlib.import_module("flashinfer.sampling"), logits.float()
        cuts = {name: value for name in ("top_k", "top_p") if (value := getattr(self, name))}
        draw = getattr(sampling, "_".join([*cuts, "sampling_from_probs"]))
        return lambda: draw(sampling.softmax(wide, _TEMPERATURE), **cuts, seed=_SEED, offset=0)

    def _fault(self, logits: Tensor, classes: Tensor, *, strict: bool) -> str | None:
        """softlight must draw the same class as f64. A peer may draw any class in the cut."""
        if (
            classes.shape != logits.shape[:1]
            or not 0 <= classes.min() <= classes.max() < self.width
        ):
            return "it does not give a class for each row"
        for row in sorted({0, len(logits) // 2, len(logits) - 1}):
            scores, found = logits[row].double() / _TEMPERATURE, int(classes[row])
            if strict:
                masses = (self._kept(scores, margin) for margin in (-_CUT_MARGIN, _CUT_MARGIN))
                is_right = any(_draws(mass, found, _uniform(row)) for mass in masses)
            else:
                is_right = bool(scores[found] >= scores[self._kept(scores, _PEER_MARGIN) > 0].min())
            if not is_right:
                return f"row {row} cannot give class {found}"
        return None

    def _kept(self, scores: Tensor, margin: float) -> Tensor:
        """A row's probabilities after the cut."""
        ranked, order = (each[: self.top_k] for each in scores.sort(descending=True, stable=True))
        mass = ranked.softmax(0)
        if self.top_p is not None:
            mass = mass * (mass.cumsum(0) - mass < self.top_p + margin)
        return torch.zeros_like(scores).scatter_(0, order, mass / mass.sum())


def _draws(mass: Tensor, found: int, uniform: float) -> bool:
    before, own = float(mass[:found].sum()), float(mass[found])
    return own > 0 and before - _DRAW_MARGIN <= uniform <= before + own + _DRAW_MARGIN


def _uniform(row: int) -> float:
    """A row's uniform draw: Philox4x32-10 with the seed as key and the row as counter."""
    (a, b, c, d), (low, high), word = (row, 0, 0, 0), (_SEED, 0), 1 << 32
    for _ in range(10):
        first, second = divmod(0xD2511F53 * a, word), divmod(0xCD9E8D57 * c, word)
        a, b, c, d = second[0] ^ b ^ low, second[1], first[0] ^ d ^ high, first[1]
        low, high = (low + 0x9E3779B9) % word, (high + 0xBB67AE85) % word
    return ((b * word + a) >> 11) / (1 << 53)


@dataclass(frozen=True)
class Routing(Contest):
    """`topk_softmax` with `renormalize=True`."""

    k: int = 1

    def entries(self, device: str) -> dict[str, Entry]:
        x, k = _logits(self, device), self.k
        ranked, order = (each[:, :k] for each in x.sort(descending=True, stable=True))
        exact = ranked.double().softmax(-1)

        def own_fault(found: Sequence[Tensor]) -> str | None:
            if not torch.equal(found[1], order):
                return "its indices are not the first k in rank order"
            return disagreement("the values", found[0], exact, 1e-5)

        def peer_fault(found: Sequence[Tensor]) -> str | None:
            return disagreement("the values", found[0], exact, 2.0**-5)

        def plain(logits: Tensor) -> tuple[Tensor, Tensor]:
            values, indices = logits.topk(k)
            return values.softmax(-1, dtype=torch.float32), indices

        def quack() -> Call:
            topk = importlib.import_module("quack.topk")
            if k.bit_count() > 1 or self.width.bit_count() > 1:
                raise Refused("only powers of two")
            return partial(topk.topk_fwd, x, k, softmax=True)

        return {
            SOFTLIGHT: Entry(lambda: partial(sl.topk_softmax, x, k, renormalize=True), own_fault),
            _ONE_READ: Entry(lambda: partial(sl.logsumexp, x, -1)),
            "pytorch": Entry(lambda: partial(plain, x), peer_fault),
            "compile": Entry(lambda: partial(compile_anew(plain), x), peer_fault),
            "quack": Entry(quack, peer_fault),
        }


def _logits(workload: Contest, device: str) -> Tensor:
    torch.manual_seed(0)
    return torch.randn(workload.shape, dtype=DTYPES[workload.dtype], device=device)


_CUTS: dict[str, dict[str, Any]] = {
    "no cut": {},
    "k and p": {"top_k": 50, "top_p": 0.9},
    "p alone": {"top_p": 0.9},
}
# For each number of rows, the target in microseconds for each cut, in bf16.
_TARGETS = {
    1: (8, 15, 16),
    16: (11, 18, 20),
    64: (19, 32, 40),
    256: (55, 85, 105),
    1024: (190, 280, 370),
}


def _sampling(dtype: str, rows: int, cut: str, target: float) -> Sampling:
    shape = rows, _CLASSES
    return Sampling(f"sample {dtype} {shape} {cut}", dtype, shape, target=target, **_CUTS[cut])


def _against_flat(kind: str, given: Tensor, width: int, target: float | None) -> Iterator[Sampling]:
    for cut, rows in itertools.product(_CUTS, _TARGETS):
        name = f"sample bf16 {(rows, width)} {cut} {kind}"
        yield Sampling(name, "bf16", (rows, width), target=target, given=given, **_CUTS[cut])


def _routing(dtype: str, shape: tuple[int, int], k: int, target: float) -> Routing:
    return Routing(f"topk {dtype} {shape} k {k}", dtype, shape, target=target, k=k)


SAMPLING = [
    *(
        _sampling(dtype, rows, cut, factor * targets[at])
        for dtype, factor in (("bf16", 1), ("f32", 2))
        for at, cut in enumerate(_CUTS)
        for rows, targets in _TARGETS.items()
    ),
    *_against_flat("one value", torch.ones(1, 1), _CLASSES, 2),
]
ROUTING = [
    _routing("bf16", (64, 128), 8, 3),
    _routing("bf16", (16384, 8), 2, 3),
    _routing("bf16", (16384, 128), 8, 5),
    _routing("bf16", (16384, 512), 10, 16),
    _routing("bf16", (262144, 256), 8, 70),
]
CPU_LINES = [
    *(_sampling("f32", rows, cut, 20) for cut in ("k and p", "p alone") for rows in (1, 16)),
    _routing("f32", (4096, 128), 8, 3),
]


def lines(settings: Settings) -> list[Sampling]:
    if settings.logits is None:
        return SAMPLING
    try:
        real = torch.load(settings.logits, map_location="cpu", weights_only=True)
    except Exception as error:  # PyTorch raises many kinds for a file that is not its own
        raise UsageError(f"cannot read {settings.logits} as a tensor: {error}") from error
    if not (isinstance(real, Tensor) and real.ndim > 0 and real.numel() > 0):
        raise UsageError(f"{settings.logits} must hold one tensor of logits, with the classes last")
    width = real.shape[-1]
    return [*SAMPLING, *_against_flat("real", real.detach().reshape(-1, width), width, None)]


def run(
    workloads: Sequence[Contest],
    settings: Settings,
    device: str = "cuda",
    clock: Clock = graph_clock,
) -> Iterator[Line]:
    for workload in workloads:
        outcomes = timed(workload.checked_calls(device, settings.peers), clock)
        unit, one = "us", 1e-6
        if "peaked" in outcomes:  # the slowest input counts, or one that failed
            outcomes = {SOFTLIGHT: outcomes[SOFTLIGHT], "flat": outcomes[SOFTLIGHT]} | outcomes
            inputs = [outcomes[name] for name in _INPUTS]
            outcomes[SOFTLIGHT] = max(inputs, key=lambda each: each.seconds or math.inf)
        elif "flat" in outcomes:
            flat = outcomes["flat"]
            outcomes[SOFTLIGHT] = outcomes[SOFTLIGHT] if flat.seconds else flat
            unit, one = "x flat", flat.seconds or math.nan
        own = outcomes[SOFTLIGHT].seconds
        yield Line(workload.name, outcomes, unit, own and own / one, workload.target, at_most=True)
