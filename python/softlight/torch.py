"""Runs PyTorch's own softmax, log_softmax, softmin and cross-entropy on softlight.

Importing this module does not import PyTorch; calling one of its functions does.
"""

from collections.abc import Callable
from importlib import import_module
from types import TracebackType
from typing import Any, TypeVar, cast

__all__ = ["Switch", "define_operators", "disable", "enable", "is_enabled", "stats"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Switch:
    """What `enable` and `disable` return. Leaving its `with` block restores the earlier state.

    As a decorator it restores that state at once, and holds its own during each call of the
    function; for a generator or a coroutine, whenever that runs.
    """

    def __init__(self, on: bool) -> None:
        from softlight._frontends.torch import switch as overrides

        self._on, self._was_on = on, overrides.switch(on)
        self._has_decorated = False

    def __call__(self, function: _Function) -> _Function:
        from softlight._decorator import holding
        from softlight._frontends.torch import switch as overrides

        if not self._has_decorated:
            self._has_decorated = True
            overrides.switch(self._was_on)
        return cast(_Function, holding(overrides.switch, self._on, function))

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        Switch(self._was_on)


def enable() -> Switch:
    """From now on, PyTorch's eager calls run on softlight, in every thread of the process.

    That covers softmax, log_softmax and softmin, dense and sparse, cross_entropy, and their
    backward passes. What softlight does not serve goes to PyTorch's kernel. Use it as a plain call,
    in a `with` statement or as a decorator. No other thread may be in a PyTorch call while the
    state changes.
    """
    return Switch(True)


def disable() -> Switch:
    """Gives PyTorch its own kernels back. Use it in the same ways as `enable`."""
    return Switch(False)


def is_enabled() -> bool:
    """Whether `enable` is in force."""
    from softlight._frontends.torch import switch as overrides

    return overrides.is_on()


def stats(*, reset: bool = False) -> dict[str, dict[str, int]]:
    """For each operator, the calls under `enable` that ran on softlight and on PyTorch.

    An entry is such as `"softmax": {"softlight": 24, "pytorch": 0}`.

    Args:
        reset: After reading the counts, start them again from 0.
    """
    from softlight._frontends.torch import switch as overrides

    return overrides.counts(reset)


def define_operators() -> None:
    """Defines `torch.ops.softlight`, which `torch.export.load` needs. Calls do so by themselves."""
    for module in ("_frontends.torch.operators", "_loss.operators", "_sparse.operators"):
        import_module(f"softlight.{module}")
