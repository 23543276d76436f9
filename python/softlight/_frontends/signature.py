"""How the parameters of a public function map to its family's table."""

import inspect
from collections.abc import Callable
from typing import Any

from softlight import _core
from softlight._frontends.tables import FAMILIES

# For each array type seen so far, the runner that lets the extension make a call without Python.
shortcuts: dict[type, _core.Eager] = {}


class Signature:
    """A public function's parameters, bound to its family's table.

    `fixed` holds the options that the function implies. The positional argument at index `lead`
    picks the array library.
    """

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
        # Map each parameter to the name of its array, its option, or both, in the table.
        found = self.binder.parameters()
        self.arrays = {keyword: array for keyword, array, _ in found if array is not None}
        self.options = {keyword: option for keyword, _, option in found if option is not None}
