"""Calls taken from real models, and the mixed sweep: seeded draws of any dense call."""

import random
from dataclasses import replace
from functools import partial
from typing import Any

from softlight.bench.workloads import Attention, Loss, Sparsity, Workload, log_uniform

MIXED_ELEMENTS = 1 << 26
_WIDTHS = (2, 65536)
_MOST_OPTIONS = 3
# The ceiling ignores broadcast arrays, so they must be this many times smaller than the input.
_LEAST_SHARING = 32

# The forms of each option, as (word in the line's name, fields to set).
_Options = dict[str, list[tuple[str, dict[str, Any]]]]
_SCORE_OPTIONS: _Options = {
    "scale": [("scale", {"scale": 0.125})],
    "temperature": [("temperature", {"temperature": 0.7})],
    "softcap": [("softcap", {"softcap": 30.0})],
    "bias": [("bias", {"full_bias": True}), ("shared-bias", {"shared_axes": 1})],
    "mask": [("mask", {"mask": 0}), ("shared-mask", {"mask": 1})],
    "lengths": [("lengths", {"lengths": True})],
    "causal": [("causal", {"causal": True})],
    "sink": [("sink", {"sink": 1.0})],
    "dropout": [("dropout", {"dropout": 0.1})],
}
_LOSS_OPTIONS: _Options = {
    "smoothing": [("smoothing", {"label_smoothing": 0.1})],
    "weight": [("weight", {"weighted": True})],
    "ignore": [("ignore", {"ignored": 0.1})],
    "z_loss": [("z_loss", {"z_loss": 1e-4})],
}


def table() -> list[Workload]:
    """Targets are shares of the ceiling on an H100 SXM."""

    def line(name: str, dtype: str, shape: tuple[int, ...], target: float, **rest: Any) -> Workload:
        train = name.endswith("train")
        return Workload(name, dtype, shape, target=target, train=train, replayed=True, **rest)

    scaled, vit = partial(Attention, scale=0.125), (256, 12, 197, 197)
    graph, edges = (1 << 18, 1 << 18, 8), partial(Sparsity, 1 << 22, skew=2)
    capped, spatial = Attention(softcap=30.0), Attention()
    swin, t5 = scaled(shared_axes=1), scaled(shared_axes=1, dropout=0.1)
    unimol = scaled(full_bias=True, frozen_bias=True, dropout=0.1)
    gemma = scaled(softcap=50.0, causal=True)
    return [
        line("loss 2 classes", "f32", (1 << 24, 2), 0.75, loss=Loss()),
        line("loss 19 classes", "bf16", (8, 19, 512, 1024), 0.75, dim=1, loss=Loss()),
        line("loss softcap", "bf16", (2048, 256000), 0.85, loss=Loss(), attention=capped),
        line("picks 64", "bf16", (2048, 151936), 0.80, loss=Loss(picks=64)),
        line("swin bias train", "f16", (8192, 4, 49, 49), 0.75, attention=swin),
        line("t5 bias train", "bf16", (32, 12, 512, 512), 0.88, attention=t5),
        line("unimol train", "f16", (128, 64, 123, 123), 0.85, attention=unimol),
        line("vit dropout train", "bf16", vit, 0.85, attention=scaled(dropout=0.1)),
        line("vit causal", "bf16", vit, 0.78, attention=scaled(causal=True)),
        line("gemma softcap train", "bf16", (2, 16, 2048, 2048), 0.80, attention=gemma),
        line("deeplab", "bf16", (16, 21, 513, 513), 0.90, dim=1),
        line(
            "spatial tuple",
            "bf16",
            (64, 256, 63, 63),
            0.60,
            dim=1,
            further_dims=(3,),
            attention=spatial,
        ),
        line("background cut", "bf16", (1 << 20, 91), 0.90, sliced=True),
        line("gat sorted ids", "f32", graph, 0.50, sparsity=edges(ids="sorted")),
        line("gat unsorted", "f32", graph, 0.25, sparsity=edges(ids="unsorted")),
    ]


def picks() -> list[Workload]:
    """`log_probs` of many classes a row, whose cost is not that of their bytes."""
    counts = {(2048, 151936): 1024, (8192, 8000): 1024, (65536, 1000): 64, (2, 100000): 100000}
    return [
        Workload(
            f"picks {count} bf16 {shape}", "bf16", shape, loss=Loss(picks=count), replayed=True
        )
        for shape, count in counts.items()
    ]


def mixed(seed: int, count: int, elements: int = MIXED_ELEMENTS) -> list[Workload]:
    """A longer sweep starts with the lines of a shorter one."""
    draw = random.Random(seed)
    lines: dict[str, Workload] = {}
    while len(lines) < count:
        line = _draw(draw, elements)
        lines[line.name] = line
    return list(lines.values())


def _draw(draw: random.Random, elements: int) -> Workload:
    operation = draw.choice(("softmax", "log_softmax", "loss"))
    train, last, sliced, odd = (draw.random() < 0.5 for _ in range(4))
    dtype = draw.choice(("bf16", "f16", "f32"))
    width = min(log_uniform(draw, *_WIDTHS) // 2 * 2 + odd, _WIDTHS[1] - odd)

    offered = _SCORE_OPTIONS | (_LOSS_OPTIONS if operation == "loss" else {})
    allowed = {"causal": last, "dropout": operation == "softmax"}
    kinds = [kind for kind in offered if allowed.get(kind, True)]
    drawn = draw.sample(kinds, draw.randint(0, _MOST_OPTIONS))
    attention, loss, names = Attention(), Loss(forward_only=not train), []
    for kind in sorted(drawn, key=kinds.index):
        name, fields = draw.choice(offered[kind])
        names.append(name)
        if kind in _LOSS_OPTIONS:
            loss = replace(loss, **fields)
        else:
            attention = replace(attention, **fields)

    shape = _shape(draw, elements // width, width, last, attention)
    dim = len(shape) - 1 if last else 1
    cut = draw.choice((dim, len(shape) - 1))
    words = [dtype, "x".join(map(str, shape)), f"dim{dim}", *[f"sliced{cut}"] * sliced, *names]
    return Workload(
        f"{operation} {'train' if train else 'fwd'} {'/'.join(words)}",
        dtype,
        shape,
        dim,
        log=operation == "log_softmax",
        sliced=sliced,
        sliced_dim=cut,
        attention=attention,
        train=train,
        target=0.60,
        loss=loss if operation == "loss" else None,
        replayed=True,
    )


def _shape(
    draw: random.Random, rows: int, width: int, last: bool, attention: Attention
) -> tuple[int, ...]:
    most = max(rows // (_LEAST_SHARING if attention.shared_axes or attention.mask else 2), 2)
    if attention.causal:
        queries = min(width, most)
        return round(rows / queries), queries, width
    if last and draw.random() < 0.5:
        return rows, width
    batch = max(round(rows / log_uniform(draw, 2, most)), 2)
    rest = round(rows / batch)
    return (batch, rest, width) if last else (batch, width, rest)
