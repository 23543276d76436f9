"""Lines whose workload defines its own inputs, calls and checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from softlight.bench.peers import PEER_NAMES
from softlight.bench.peers.library import Refused
from softlight.bench.results import SOFTLIGHT, Outcome
from softlight.bench.timing import Call
from softlight.bench.workloads import Workload


class Entry(NamedTuple):
    """One column of a line: a library, or a yardstick such as the bare products."""

    prepare: Callable[[], Call]
    fault: Callable[[Any], str | None] = lambda _: None  # what is wrong with the call's result


@dataclass(frozen=True)
class Contest(Workload):
    def entries(self, device: str) -> dict[str, Entry]:
        raise NotImplementedError

    def checked_calls(self, device: str, peers: Sequence[str] | None) -> dict[str, Call | Outcome]:
        """Each entry's call if it gave the right result, and else what went wrong."""
        return {
            name: _checked_call(name, entry)
            for name, entry in self.entries(device).items()
            if peers is None or name in peers or name not in PEER_NAMES
        }

    def beside_pytorch(self, peers: Sequence[str] | None) -> dict[str, Call | Outcome]:
        """`checked_calls` on the CPU, for softlight and PyTorch only."""
        names = [SOFTLIGHT, *["pytorch"] * (peers is None or "pytorch" in peers)]
        entries = self.entries("cpu")
        return {name: _checked_call(name, entries[name]) for name in names}


def _checked_call(name: str, entry: Entry) -> Call | Outcome:
    try:
        call = entry.prepare()
        fault = entry.fault(call())
    except Refused as refusal:
        return Outcome("refused", reason=str(refusal))
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and name != SOFTLIGHT:
            return Outcome("missing", reason=f"cannot find {error.name}")
        return Outcome.from_error(error)
    return Outcome("wrong", reason=fault) if fault else call


def disagreement(name: str, found: Tensor, expected: Tensor, share: float) -> str | None:
    """The tolerance is `share` of the largest expected value."""
    error = float((found.detach() - expected).abs().max() / expected.abs().max())
    return None if error <= share else f"{name}: its error is {error:.3g} of the largest value"
