"""Runs PyTorch's own softmax, log_softmax, softmin, logsumexp and cross-entropy on softlight.

Importing this module does not import PyTorch; calling one of its functions does.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar, cast

from softlight._decorator import holding

__all__ = ["Switch", "define_operators", "disable", "enable", "is_enabled", "stats"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _switch() -> Any:
    return import_module("softlight._frontends.torch.switch")


class Switch:
    """What `enable` and `disable` return. Leaving its `with` block restores the earlier state.

    As a decorator it restores that state at once, and holds its own during each call of the
    function; for a generator or a coroutine, whenever that runs.
    """

    def __init__(self, on: bool) -> None:
        self._on, self._was_on = on, _switch().switch(on)
        self._has_decorated = False

    def __call__(self, function: _Function) -> _Function:
        if not self._has_decorated:
            self._has_decorated = True
            _switch().switch(self._was_on)
        return cast(_Function, holding(_switch().switch, self._on, function))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_error: object) -> None:
        Switch(self._was_on)


def enable() -> Switch:
    """From now on, PyTorch's eager calls run on softlight, in every thread of the process.

    That covers softmax, log_softmax and softmin, dense and sparse, the safe and the masked softmax
    of PyTorch's attention, and cross_entropy, with their backward passes; and logsumexp. What
    softlight does not serve goes to PyTorch's kernel. Use it as a plain call, in a `with` statement
    or as a decorator. No other thread may be in a PyTorch call while the state changes.
    """
    return Switch(True)


def disable() -> Switch:
    """Gives PyTorch its own kernels back. Use it in the same ways as `enable`."""
    return Switch(False)


def is_enabled() -> bool:
    """Whether `enable` is in force."""
    return bool(_switch().is_on())


def stats(*, reset: bool = False) -> dict[str, dict[str, int]]:
    """For each operator, the calls under `enable` that ran on softlight and on PyTorch.

    An entry is such as `"softmax": {"softlight": 24, "pytorch": 0}`.

    Args:
        reset: After reading the counts, start them again from 0.
    """
    return dict(_switch().counts(reset))


def define_operators() -> None:
    """Defines `torch.ops.softlight`, which `torch.export.load` needs. Calls do so by themselves."""
    import_module("softlight._frontends.torch.calls")
