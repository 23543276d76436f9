"""One line of a table: every library is set up, checked against f64, and then timed."""

import importlib.util
import math
from collections.abc import Sequence

import torch
from torch.utils.dlpack import from_dlpack

from softlight.bench.accuracy import Judge, reference_for
from softlight.bench.arrays import Case
from softlight.bench.peers.library import Library, Refused
from softlight.bench.results import SOFTLIGHT, Outcome
from softlight.bench.timing import Call, Clock


def checked_calls(case: Case, libraries: Sequence[Library]) -> dict[str, Call | Outcome]:
    """Each library's call if it gave the right result, and else what went wrong."""
    with torch.no_grad():
        reference = reference_for(case)
    return {library.name: _checked_call(library, case, reference) for library in libraries}


def measure(case: Case, libraries: Sequence[Library], clock: Clock) -> dict[str, Outcome]:
    checked = checked_calls(case, libraries)
    outcomes = {name: each for name, each in checked.items() if isinstance(each, Outcome)}
    calls = {name: each for name, each in checked.items() if not isinstance(each, Outcome)}
    outcomes |= {name: Outcome.from_time(seconds) for name, seconds in clock(calls).items()}
    return {library.name: outcomes[library.name] for library in libraries}


def speed_over_peers(outcomes: dict[str, Outcome]) -> float | None:
    """The fastest peer's time over softlight's."""
    times = {name: outcome.seconds for name, outcome in outcomes.items() if outcome.seconds}
    own = times.pop(SOFTLIGHT, None)
    return min(times.values()) / own if own and times else None


def _checked_call(library: Library, case: Case, reference: Judge) -> Call | Outcome:
    missing = [name for name in library.modules if importlib.util.find_spec(name) is None]
    if missing:
        return Outcome("missing", reason=f"cannot find {' or '.join(missing)}")
    try:
        call = library.prepare(case)
        case.out.fill_(math.nan)
        fault = reference.fault(*_tensors(call()), strict=library.name == SOFTLIGHT)
    except Refused as refusal:
        return Outcome("refused", reason=str(refusal))
    except Exception as error:
        return Outcome.from_error(error)
    return Outcome("wrong", reason=fault) if fault else call


def _tensors(result: object) -> list[torch.Tensor]:
    arrays = result if isinstance(result, tuple) else (result,)
    return [
        array.detach() if isinstance(array, torch.Tensor) else from_dlpack(array)
        for array in arrays
    ]
