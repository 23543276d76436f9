"""Summarises a sweep by its median and its worst line."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from softlight.bench.results import Line

ALL = "all"


@dataclass(frozen=True)
class Spread:
    lines: int
    median: float
    worst: float
    worst_line: str
    under_target: int


def worst_first(lines: Sequence[Line]) -> list[Line]:
    """Lines with no figure, where softlight failed, are the worst of all."""
    return sorted(_judged(lines), key=_figure)


def spreads(lines: Sequence[Line]) -> dict[str, Spread]:
    """For each kind of line (its name without the last word), and for all that have a target."""
    lines = _judged(lines)
    groups: dict[str, list[Line]] = {}
    for line in lines:
        groups.setdefault(line.name.rpartition(" ")[0], []).append(line)
    return {name: _spread(group) for name, group in (groups | {ALL: list(lines)}).items() if group}


def table(
    lines: Sequence[Line], figure: Callable[[float], str], quote: str = ""
) -> list[list[str]]:
    """The header row, then a row for each spread. `quote` surrounds the names of lines."""
    rows = [["workloads", "lines", "median", "worst", "worst line", "under target"]]
    for name, each in spreads(lines).items():
        kind, worst = name if name == ALL else quote + name + quote, quote + each.worst_line + quote
        figures = figure(each.median), figure(each.worst)
        rows.append([kind, str(each.lines), *figures, worst, str(each.under_target)])
    return rows


def _judged(lines: Sequence[Line]) -> list[Line]:
    return [line for line in lines if line.target is not None or line.broken]


def _spread(lines: Sequence[Line]) -> Spread:
    worst = min(lines, key=_figure)
    return Spread(
        lines=len(lines),
        median=statistics.median(map(_figure, lines)),
        worst=_figure(worst),
        worst_line=worst.name,
        under_target=sum(line.met is False for line in lines),
    )


def _figure(line: Line) -> float:
    return line.figure or 0.0
