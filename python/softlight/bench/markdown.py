"""Saved results as the tables of docs/performance.md. Bold marks a missed target."""

from collections.abc import Iterable, Sequence

from softlight.bench import summary
from softlight.bench.results import SOFTLIGHT, Line, Outcome, peers_of, times_of
from softlight.bench.saved import SavedSuite
from softlight.bench.wording import duration, library, number


def document(suites: Sequence[SavedSuite]) -> str:
    tables = {"gpu": _shares, "models": _shares, "cpu": _speed_ups}
    tables |= dict.fromkeys(("sweep", "mixed", "switch", "switch-cpu"), _spreads)
    return "\n\n".join(
        f"`{suite.command}` on {suite.hardware}\n\n"
        + tables.get(suite.name, _figures)(list(suite.lines.values()))
        for suite in suites
    )


def _shares(lines: Sequence[Line]) -> str:
    peers = _peers_that_ran(lines)

    def row(line: Line) -> Iterable[str]:
        times = times_of(line.outcomes)
        yield from (f"`{line.name}`", f"{times[SOFTLIGHT] * 1e6:.1f}" if SOFTLIGHT in times else "")
        yield from (_figure(line, "{:.3f}"), f"{line.target:.2f}" if line.target else "")
        for peer in peers:
            share = line.details["ceiling_seconds"] / times[peer] if peer in times else None
            yield "" if share is None else f"{share:.2f}" if share >= 0.1 else _two_digits(share)

    heads = ["workload", "time, µs", "share", "target", *map(library, peers)]
    return _table(heads, map(row, lines))


def _spreads(lines: Sequence[Line]) -> str:
    heads, *rows = summary.table(lines, "{:.3f}".format, "`")
    return _table(heads, rows)


def _speed_ups(lines: Sequence[Line]) -> str:
    """One row for each workload, with its thread counts side by side."""
    workloads: dict[str, dict[str, Line]] = {}
    for line in lines:
        name, _, threads = line.name.rpartition(" threads ")
        workloads.setdefault(name, {})[threads] = line
    counts = sorted({threads for group in workloads.values() for threads in group})

    def cells(line: Line | None) -> Iterable[str]:
        if line is None:
            return "", "", ""
        times = times_of(line.outcomes)
        own = times.pop(SOFTLIGHT, None)
        return (
            f"{own * 1e9 / line.details['elements']:.2f}" if own else "",
            library(min(times, key=times.__getitem__, default="")),
            _figure(line, "{:.2f}"),
        )

    rows = [
        (
            f"`{name}`",
            *(cell for threads in counts for cell in cells(group.get(threads))),
            "; ".join(dict.fromkeys(f"{line.target:g}" for line in group.values() if line.target)),
        )
        for name, group in workloads.items()
    ]
    times = [f"ns, {threads} thread{'s' * (threads != '1')}" for threads in counts]
    heads = [head for time in times for head in (time, "peer", "speed-up")]
    return _table(["workload", *heads, "target"], rows)


def _figures(lines: Sequence[Line]) -> str:
    libraries = [SOFTLIGHT, *_peers_that_ran(lines)]
    rows = [
        (
            line.name,
            *(_amount(line.outcomes.get(name)) for name in libraries),
            f"{_figure(line)} {line.unit}",
            "" if line.target is None else f"{'at most ' * line.at_most}{line.target:g}",
        )
        for line in lines
    ]
    return _table(["measure", *map(library, libraries), "figure", "target"], rows)


def _amount(outcome: Outcome | None) -> str:
    if outcome is None:
        return ""
    if outcome.figure is not None:
        return number(outcome.figure)
    return duration(outcome.seconds).replace("us", "µs")


def _figure(line: Line, form: str | None = None) -> str:
    if line.broken:
        return f"**{line.outcomes[SOFTLIGHT].status}**"
    if line.figure is None:
        return ""
    text = form.format(line.figure) if form else number(line.figure)
    return f"**{text}**" if line.met is False else text


def _two_digits(share: float) -> str:
    """Two significant digits, with no exponent however small the share is."""
    return f"{share:.{1 - int(f'{share:.1e}'.partition('e')[2])}f}"


def _peers_that_ran(lines: Sequence[Line]) -> list[str]:
    ran = {name for line in lines for name, each in line.outcomes.items() if each.status == "ok"}
    return [peer for peer in peers_of(lines) if peer in ran]


def _table(heads: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows))
