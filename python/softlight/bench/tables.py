"""Results as tables for people."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from softlight.bench import summary
from softlight.bench.results import SOFTLIGHT, Line, Outcome, peers_of
from softlight.bench.suites import Suite
from softlight.bench.wording import duration, number

_WORST_LINES = 20


def print_suite(console: Console, suite: Suite[Any], lines: Sequence[Line]) -> None:
    console.print(f"\n{suite.title}", style="bold")
    if suite.summarised:
        console.print(_spreads_table(lines))
        console.print("The worst lines", style="bold")
        console.print(_lines_table(summary.worst_first(lines)[:_WORST_LINES]))
    else:
        console.print(_lines_table(lines))
    judged = [line.met for line in lines if line.met is not None]
    if judged:
        console.print(f"{sum(judged)} of {len(judged)} lines reach their target; ! marks the rest.")
    if suite.median_target:
        median = summary.spreads(lines)[summary.ALL].median
        verdict = "reaches" if median >= suite.median_target else "misses"
        console.print(
            f"The median, {number(median)}, {verdict} its target of {suite.median_target}."
        )
    _print_peer_troubles(console, lines)


def fault_text(line: Line) -> Text:
    outcome = line.outcomes[SOFTLIGHT]
    return Text(f"softlight {outcome.status.upper()} on {line.name}: {outcome.reason}", "bold red")


def _table(first: str, *others: str) -> Table:
    columns = [Column(name, justify="right", overflow="fold") for name in others]
    return Table(Column(first, overflow="fold"), *columns, box=box.SIMPLE_HEAD, show_edge=False)


def _lines_table(lines: Sequence[Line]) -> Table:
    peers = peers_of(lines)
    with_ceiling = any("ceiling_seconds" in line.details for line in lines)
    units = {line.unit for line in lines}
    heading = lines[0].unit if len(units) == 1 else "figure"
    table = _table("workload", *["ceiling"] * with_ceiling, SOFTLIGHT, heading, "target", *peers)
    for line in lines:
        unit = "" if len(units) == 1 else f" {line.unit}"
        figure = "" if line.figure is None else f"{number(line.figure)}{unit}"
        table.add_row(
            Text(line.name),
            *[duration(line.details.get("ceiling_seconds"))] * with_ceiling,
            _cell(line, SOFTLIGHT),
            Text(f"! {figure}".strip(), "yellow") if line.met is False else figure,
            "" if line.target is None else f"{'<= ' * line.at_most}{line.target:g}",
            *(_cell(line, peer) for peer in peers),
        )
    return table


def _spreads_table(lines: Sequence[Line]) -> Table:
    heads, *rows = summary.table(lines, number)
    table = _table(*heads)
    for row in rows:
        table.add_row(*row, style="bold" if row[0] == summary.ALL else None)
    return table


def _cell(line: Line, library: str) -> Text | str:
    outcome = line.outcomes.get(library)
    if outcome is None:
        return ""
    if outcome.status != "ok":
        return Text(outcome.status, "bold red" if library == SOFTLIGHT else "dim")
    if outcome.seconds is None:
        return "" if outcome.figure is None else number(outcome.figure)
    if "elements" in line.details:
        return f"{number(outcome.seconds * 1e9 / line.details['elements'])} ns"
    if "ceiling_seconds" in line.details and library != SOFTLIGHT:
        return number(line.details["ceiling_seconds"] / outcome.seconds)
    return duration(outcome.seconds)


def _print_peer_troubles(console: Console, lines: Sequence[Line]) -> None:
    troubles: dict[tuple[str, Outcome], list[str]] = {}
    for line in lines:
        for name, outcome in line.outcomes.items():
            if name != SOFTLIGHT and outcome.status != "ok":
                troubles.setdefault((name, outcome), []).append(line.name)
    for (name, outcome), where in troubles.items():
        place = where[0] if len(where) == 1 else f"{len(where)} lines"
        console.print(Text(f"{name} {outcome.status} on {place}: {outcome.reason}", "dim"))
