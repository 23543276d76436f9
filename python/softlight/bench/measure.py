"""One line of a table: every library is set up, checked against f64, and then timed."""

import importlib.util
import math
from collections.abc import Mapping, Sequence

import torch
from torch.utils.dlpack import from_dlpack

from softlight.bench.accuracy import Reference, reference_for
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
    return timed(checked_calls(case, libraries), clock)


def timed(checked: Mapping[str, Call | Outcome], clock: Clock) -> dict[str, Outcome]:
    found = dict(checked)
    calls = {name: each for name, each in found.items() if not isinstance(each, Outcome)}
    for name, got in clock(calls).items():
        found[name] = Outcome.from_error(got) if isinstance(got, Exception) else Outcome("ok", got)
    return {name: each for name, each in found.items() if isinstance(each, Outcome)}


def _checked_call(library: Library, case: Case, reference: Reference) -> Call | Outcome:
    missing = [name for name in library.modules if importlib.util.find_spec(name) is None]
    if missing:
        return Outcome("missing", reason=f"cannot find {' or '.join(missing)}")
    try:
        call = library.prepare(case)
        case.out.fill_(math.nan)
        result = call()
        arrays = result if isinstance(result, tuple) else (result,)
        fault = reference.fault(*map(_tensor, arrays), strict=library.name == SOFTLIGHT)
    except Refused as refusal:
        return Outcome("refused", reason=str(refusal))
    except Exception as error:
        return Outcome.from_error(error)
    return Outcome("wrong", reason=fault) if fault else call


def _tensor(array: object) -> torch.Tensor:
    return array.detach() if isinstance(array, torch.Tensor) else from_dlpack(array)
