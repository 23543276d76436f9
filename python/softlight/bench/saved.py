"""Reads back what `record` wrote. It needs no PyTorch."""

import json
import re
import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from softlight._usage import UsageError
from softlight.bench.results import SOFTLIGHT, Line, Outcome
from softlight.bench.settings import Settings

# Raise this when older code could no longer read a file. Adding keys does not count.
FORMAT = 1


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
    """The selected lines. On the same hardware, a later file's line replaces an earlier one's."""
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
        # Read bytes, so that the locale does not matter and a byte order mark is accepted.
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 at byte {error.start}; save it as that") from error
    except (ValueError, RecursionError) as error:
        raise _not_results(path, f"it is not JSON ({error})") from error
    if not isinstance(document, dict):
        raise _not_results(path, "it is not a JSON object")
    top = _Part(path, "", document)
    # The first files did not state their format.
    if "format" in document and (version := top.take("format", _COUNT)) > FORMAT:
        raise UsageError(f"{path} has format {version}, which needs a later softlight; upgrade it")
    return [
        (_key(top, name), _line(line, name))
        for name, suite in top.part("suites").parts()
        for _, line in suite.part("lines", _LIST).parts()
    ]


def _key(top: "_Part", suite: str) -> tuple[str, bool, str]:
    device = "cpu" if suite in ("cpu", "switch-cpu") else "gpu"
    hardware = top.part("machine").take(device, _TEXT, or_null=True)
    return suite, suite == "sweep" and top.take("batch_invariant", _FLAG), hardware or "no GPU"


def _line(saved: "_Part", suite: str) -> Line:
    libraries, details = saved.part("outcomes"), saved.part("details")
    libraries.part(SOFTLIGHT)
    outcomes = {name: _outcome(each) for name, each in libraries.parts()}
    timed = any(outcome.seconds for outcome in outcomes.values())
    # The reports divide by these.
    for name, needed_by in (("ceiling_seconds", ("gpu", "models")), ("elements", ("cpu",))):
        if name in details.values or (timed and suite in needed_by):
            details.take(name, _POSITIVE)
    return Line(
        saved.take("name", _TEXT),
        outcomes,
        saved.take("unit", _TEXT),
        saved.take("figure", _NUMBER, or_null=True),
        saved.take("target", _NUMBER, or_null=True),
        saved.take("at_most", _FLAG),
        details.values,
    )


def _outcome(saved: "_Part") -> Outcome:
    full = replace(saved, values={"seconds": None, "reason": "", "figure": None} | saved.values)
    return Outcome(
        full.take("status", _TEXT),
        full.take("seconds", _DURATION, or_null=True),
        full.take("reason", _TEXT),
        full.take("figure", _NUMBER, or_null=True),
    )


class _Kind(NamedTuple):
    words: str
    admits: Callable[[Any], bool]


def _between(least: float, most: float) -> Callable[[Any], bool]:
    return lambda value: type(value) in (int, float) and least <= value <= most


def _is_text(value: Any) -> bool:
    """JSON can encode half a surrogate pair, which cannot be written as UTF-8."""
    return isinstance(value, str) and not re.search("[\ud800-\udfff]", value)


# Far beyond any measurement, yet no ratio of two such numbers overflows.
_LEAST, _MOST = 1e-100, 1e100
_OBJECT = _Kind("an object", lambda value: isinstance(value, dict) and all(map(_is_text, value)))
_LIST = _Kind("a list", lambda value: isinstance(value, list))
_TEXT = _Kind("text", _is_text)
_FLAG = _Kind("true or false", lambda value: isinstance(value, bool))
_COUNT = _Kind("a whole number from 1 up", lambda value: type(value) is int and value >= 1)
_NUMBER = _Kind("a number", lambda value: type(value) is float or _between(-_MOST, _MOST)(value))
_POSITIVE = _Kind("a finite number above 0", _between(_LEAST, _MOST))
_DURATION = _Kind("a finite number from 0 up", lambda value: value == 0 or _POSITIVE.admits(value))


@dataclass(frozen=True)
class _Part:
    """A JSON object or list that knows its place in the file, so that errors can name it."""

    path: Path
    place: str
    values: dict[str, Any]

    def take(self, key: str, kind: _Kind, *, or_null: bool = False) -> Any:
        value = self.values.get(key)
        if key in self.values and (kind.admits(value) or (or_null and value is None)):
            return value
        found = reprlib.repr(value) if isinstance(value, dict | list) else json.dumps(value)
        wanted = kind.words + " or null" * or_null
        found = found if key in self.values else "missing"
        raise _not_results(self.path, f"{self.place}{key} is {found}, but must be {wanted}")

    def part(self, key: str, kind: _Kind = _OBJECT) -> "_Part":
        values = self.take(key, kind)
        if isinstance(values, list):
            values = {str(at): each for at, each in enumerate(values)}
        return _Part(self.path, f"{self.place}{key}.", values)

    def parts(self) -> list[tuple[str, "_Part"]]:
        return [(key, self.part(key)) for key in self.values]


def _not_results(path: Path, cause: str) -> UsageError:
    return UsageError(
        f"{path} does not hold results saved with --json: {cause}; correct it, or measure again"
    )
