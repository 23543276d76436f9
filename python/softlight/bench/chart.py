"""Saved results as a chart: a bar for softlight and a mark for each peer, line by line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from softlight._usage import UsageError
from softlight.bench.results import SOFTLIGHT, Line, peers_of, times_of
from softlight.bench.saved import SavedSuite
from softlight.bench.wording import PEERS

_MEASURES = {"gpu": "share of the memory ceiling", "cpu": "speed over the fastest peer"}
_BAR_COLOUR = "#9fd0f0"
_WIDTH_INCHES, _LINE_INCHES, _MARGIN_INCHES = 8.0, 0.26, 1.2
# Text stays text, with any $ in it, and the same results give the same file.
_STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": SOFTLIGHT}


@matplotlib.rc_context(_STYLE)
def draw(suites: Sequence[SavedSuite], path: Path) -> None:
    if path.suffix not in (".svg", ".png"):
        raise UsageError(f"the chart's name must end in .svg or .png, not {path.name!r}")
    panels = [suite for suite in suites if suite.name in _MEASURES]
    if not panels:
        raise UsageError("a chart needs lines of the gpu or the cpu suite")
    heights = [_MARGIN_INCHES + _LINE_INCHES * len(suite.lines) for suite in panels]
    figure = Figure((_WIDTH_INCHES, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(panels), height_ratios=heights)
    for place, suite in enumerate(panels):
        _panel(figure.add_subplot(grid[place]), suite)
    try:
        figure.savefig(path, metadata={"Date": None, "Creator": None})
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def speeds(line: Line) -> dict[str, float]:
    """Each library's speed as a share of the ceiling's, or else of the fastest peer's."""
    times = times_of(line.outcomes)
    fastest_peer = min((time for name, time in times.items() if name != SOFTLIGHT), default=None)
    unit = line.details.get("ceiling_seconds", fastest_peer)
    return {name: unit / time for name, time in times.items()} if unit else {}


def _panel(axes: Axes, suite: SavedSuite) -> None:
    lines = list(suite.lines.values())
    rows = [speeds(line) for line in lines]
    own = [row.get(SOFTLIGHT, 0.0) for row in rows]
    handles: list[Any] = [axes.barh(range(len(rows)), own, 0.7, color=_BAR_COLOUR)]
    names = [SOFTLIGHT]
    for peer in peers_of(lines):
        if points := [(row[peer], place) for place, row in enumerate(rows) if peer in row]:
            name, marker, colour = PEERS.get(peer, (peer, "x", "grey"))
            xs, ys = zip(*points, strict=True)
            handles += axes.plot(xs, ys, marker, color=colour, markersize=5, clip_on=False)
            names.append(name)
    axes.axvline(1, color="grey", linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(rows)), list(suite.lines))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlim(left=0)
    axes.set_xlabel(f"{_MEASURES[suite.name]}, on {suite.hardware}")
    figures = axes.secondary_yaxis("right")
    figures.set_yticks(range(len(rows)), [f"{speed:.2f}" if speed else "" for speed in own])
    for each in (axes, figures):
        each.tick_params(axis="y", length=0, labelsize=9)
        each.spines[["top", "right"]].set_visible(False)
    axes.legend(
        handles,
        names,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=len(names),
        frameon=False,
        fontsize=9,
        columnspacing=1,
        handletextpad=0.3,
    )
