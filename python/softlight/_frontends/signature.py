"""How the parameters of a public function map to its family's table."""

import inspect
from collections.abc import Callable
from typing import Any

from softlight import _core
from softlight._frontends.tables import FAMILIES

# For each type of array that has been seen, what lets the extension make a call on it alone.
shortcuts: dict[type, _core.Eager] = {}


class Signature:
    """The function stands for the options `fixed`. The array at `lead` picks the library."""

    def __init__(
        self, function: Callable[..., Any], family: str, backward: bool, lead: int, **fixed: Any
    ) -> None:
        parameters = inspect.signature(function).parameters.values()
        self.family, self.backward, self.fixed = FAMILIES[family], backward, fixed
        self.positional = tuple(p.name for p in parameters if p.kind is not p.KEYWORD_ONLY)
        self.lead = self.positional[lead]
        self.defaults = defaults = {p.name: p.default for p in parameters}
        required = sum(p.default is p.empty for p in parameters)
        self.binder = _core.Binder(
            family, backward, fixed, defaults, len(self.positional), required, lead, shortcuts
        )
        # The names in the table of each parameter that takes an array, and an option.
        found = self.binder.parameters()
        self.arrays = {keyword: array for keyword, array, _ in found if array is not None}
        self.options = {keyword: option for keyword, _, option in found if option is not None}
