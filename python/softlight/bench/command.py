"""The arguments of `softlight bench`. Nothing here imports PyTorch, so that help is quick."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from softlight._usage import UsageError, require
from softlight.bench import markdown, saved
from softlight.bench.settings import Settings


def main(options: Mapping[str, Any]) -> int:
    """`options` are those of `add_arguments`, by name. Returns the exit status."""
    settings = Settings(**options)
    if settings.saved:
        return _show(settings)
    if settings.chart:
        raise UsageError("--chart draws saved results; save some with --json, and give --from")
    require("torch", "rich")
    from softlight.bench.runner import run

    return run(settings)


def _show(settings: Settings) -> int:
    results = saved.load(settings)
    if settings.chart is None:
        print(markdown.document(results))
        return 0
    require("matplotlib")
    from softlight.bench.chart import draw

    draw(results, settings.chart)
    return 0


def _names(text: str) -> list[str]:
    return [] if text == "none" else [name.strip() for name in text.split(",")]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def add_arguments(bench: argparse.ArgumentParser) -> None:
    bench.argument_default = argparse.SUPPRESS  # Settings has the defaults
    bench.add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        help="gpu, sweep, models, mixed, picks, projections, divergences, sampling, routing, "
        "whole-models, overheads, kernels, scaling, memory, switch, switch-cpu or cpu "
        "(default: gpu if there is one, else cpu)",
    )
    bench.add_argument(
        "-k",
        "--filter",
        dest="filters",
        action="append",
        metavar="WORDS",
        help="run only lines whose name holds these words, such as 'rows bf16'; may be repeated",
    )
    bench.add_argument("--list", dest="list_only", action="store_true", help="only print the names")
    bench.add_argument(
        "--peers",
        type=_names,
        metavar="NAMES",
        help="'none', or a comma-separated list of pytorch, compile, cudnn, liger, quack, pyg, "
        "flashinfer, onnxruntime, jax and scipy (default: all; none for the sweeps)",
    )
    bench.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    bench.add_argument(
        "--jobs", type=_count, metavar="N", help="compile GPU kernels ahead in N processes"
    )
    bench.add_argument("--batch-invariant", action="store_true", help="sweep with that option")
    bench.add_argument("--seed", type=int, help="draws the shapes of a sweep (default: 0)")
    bench.add_argument(
        "--count", type=_count, metavar="N", help="the mixed sweep's lines (default: 200)"
    )
    bench.add_argument(
        "--logits", type=Path, metavar="FILE", help="for sampling: a saved tensor of real logits"
    )
    bench.add_argument(
        "--from",
        dest="saved",
        action="append",
        type=Path,
        metavar="FILE",
        help="measure nothing, and print these saved results as Markdown; may be repeated",
    )
    bench.add_argument(
        "--chart", type=Path, metavar="FILE", help="with --from: draw them instead, as SVG or PNG"
    )
