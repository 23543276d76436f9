"""Saves results as JSON while they come in, so that a killed run still leaves some."""

import json
import time
from datetime import datetime, timezone

from softlight._usage import UsageError
from softlight.bench import machine, saved, summary
from softlight.bench.results import Line
from softlight.bench.settings import Settings
from softlight.bench.suites import SUITES

_SAVE_EVERY_SECONDS = 3.0


class Record:
    def __init__(self, settings: Settings) -> None:
        self.lines: dict[str, list[Line]] = {}
        self._path = settings.json
        self._head = {
            "format": saved.FORMAT,
            "started": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "machine": machine.describe() if self._path else None,
            "seed": settings.seed,
            "batch_invariant": settings.batch_invariant,
        }
        self._saved = 0.0
        try:
            self.save(complete=False)
        except OSError as error:
            raise UsageError(f"cannot write {self._path}: {error.strerror}") from error

    def add(self, suite: str, line: Line) -> None:
        self.lines.setdefault(suite, []).append(line)
        if time.monotonic() - self._saved > _SAVE_EVERY_SECONDS:
            self.save(complete=False)

    def save(self, *, complete: bool) -> None:
        if self._path is None:
            return
        suites = {name: _suite(name, lines) for name, lines in self.lines.items()}
        document = self._head | {"complete": complete, "suites": suites}
        self._path.write_text(json.dumps(document, default=vars) + "\n", encoding="utf-8")
        self._saved = time.monotonic()


def _suite(name: str, lines: list[Line]) -> dict[str, object]:
    document: dict[str, object] = {"lines": [vars(line) | {"met": line.met} for line in lines]}
    if SUITES[name].summarised:
        document["summary"] = summary.spreads(lines)
    return document
