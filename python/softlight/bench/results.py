"""What a run found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

SOFTLIGHT = "softlight"


@dataclass(frozen=True)
class Outcome:
    """How one library did on one line."""

    status: Literal["ok", "missing", "refused", "failed", "wrong"]
    seconds: float | None = None  # per call
    reason: str = ""
    figure: float | None = None  # in the line's unit, where the line measures no time

    @staticmethod
    def from_error(error: Exception) -> "Outcome":
        summary = str(error).strip().partition("\n")[0]
        return Outcome("failed", reason=f"{type(error).__name__}: {summary}")


@dataclass(frozen=True)
class Line:
    name: str
    outcomes: dict[str, Outcome]  # softlight's first
    unit: str  # of `figure` and `target`
    figure: float | None = None
    target: float | None = None
    at_most: bool = False  # whether the target is an upper limit
    details: dict[str, float] = field(default_factory=dict)

    @property
    def broken(self) -> bool:
        return self.outcomes[SOFTLIGHT].status != "ok"

    @property
    def met(self) -> bool | None:
        if self.broken:
            return False
        if self.figure is None or self.target is None:
            return None
        return self.figure <= self.target if self.at_most else self.figure >= self.target


def peers_of(lines: Sequence[Line]) -> list[str]:
    names = dict.fromkeys(name for line in lines for name in line.outcomes)
    return [name for name in names if name != SOFTLIGHT]


def times_of(outcomes: Mapping[str, Outcome]) -> dict[str, float]:
    """The seconds of each library that was timed."""
    return {name: outcome.seconds for name, outcome in outcomes.items() if outcome.seconds}


def speed_over_peers(outcomes: Mapping[str, Outcome]) -> float | None:
    """The fastest peer's time over softlight's."""
    times = times_of(outcomes)
    own = times.pop(SOFTLIGHT, None)
    return min(times.values()) / own if own and times else None
