"""What the command line asked for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    suites: Sequence[str] = ()
    filters: Sequence[str] = ()
    list_only: bool = False
    peers: Sequence[str] | None = None  # None leaves the choice to each suite
    json: Path | None = None
    jobs: int = 1
    batch_invariant: bool = False
    seed: int = 0
    saved: Sequence[Path] = ()  # results to show, in place of a run
    chart: Path | None = None
    count: int = 200  # of the mixed sweep's lines
    logits: Path | None = None  # a model's own, for `sampling`

    def selects(self, name: str) -> bool:
        """Filters match whole words, so that "rows f32 10" leaves out "rows f32 1024"."""
        patterns = [rf"(?<!\w){re.escape(words)}(?!\w)" for words in self.filters]
        return not patterns or any(re.search(pattern, name) for pattern in patterns)
