"""Reads back what `record` wrote. It needs no PyTorch."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from softlight.bench.results import Line, Outcome
from softlight.bench.settings import Settings, UsageError


@dataclass
class SavedSuite:
    name: str
    batch_invariant: bool
    hardware: str
    lines: dict[str, Line] = field(default_factory=dict)

    @property
    def command(self) -> str:
        return f"softlight bench {self.name}{' --batch-invariant' * self.batch_invariant}"


def load(settings: Settings) -> list[SavedSuite]:
    """The chosen lines. A later file's replace an earlier one's from the same hardware."""
    suites: dict[tuple[str, bool, str], SavedSuite] = {}
    for path in settings.saved:
        for key, line in _read(path):
            if (not settings.suites or key[0] in settings.suites) and settings.selects(line.name):
                suites.setdefault(key, SavedSuite(*key)).lines[line.name] = line
    if not suites:
        raise UsageError(f"no line of {' or '.join(map(str, settings.saved))} matches")
    return list(suites.values())


def _read(path: Path) -> list[tuple[tuple[str, bool, str], Line]]:
    try:
        document = json.loads(path.read_text())
        return [
            (
                (
                    name,
                    name == "sweep" and document["batch_invariant"],
                    document["machine"]["cpu" if name == "cpu" else "gpu"] or "no GPU",
                ),
                _line(line),
            )
            for name, suite in document["suites"].items()
            for line in suite["lines"]
        ]
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} does not hold results saved with --json") from error


def _line(saved: dict[str, Any]) -> Line:
    outcomes = {name: Outcome(**outcome) for name, outcome in saved["outcomes"].items()}
    others = (saved[key] for key in ("unit", "figure", "target", "at_most", "details"))
    return Line(saved["name"], outcomes, *others)
