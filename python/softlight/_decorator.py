"""Decorates a function so that a process-wide setting holds only while the function runs."""

import functools
import inspect
import threading
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, TypeAlias

# A function that changes the setting and returns its earlier value.
_Setter: TypeAlias = Callable[[bool], bool]

_lock = threading.RLock()
_open: list["_Hold"] = []


class _Hold:
    """One call's setting. A generator enters it anew at each step, with the value it last had."""

    def __init__(self, setter: _Setter, value: bool) -> None:
        self._setter, self._value = setter, value

    def __enter__(self) -> None:
        with _lock:
            self._earlier = self._setter(self._value)
            _open.append(self)

    def __exit__(self, *_error: object) -> None:
        with _lock:
            at = _open.index(self)
            del _open[at]
            if at == len(_open):
                self._value = self._setter(self._earlier)
            else:  # a later call in another thread is still running, and will restore the setting
                _open[at]._earlier = self._earlier


@types.coroutine
def _in_steps(hold: _Hold, steps: Any) -> Generator[Any, Any, Any]:
    """Runs a generator or an awaitable, with the setting released whenever it is suspended."""
    resume, value = steps.send, None
    while True:
        try:
            with hold:
                item = resume(value)
        except StopIteration as end:
            return end.value
        try:
            resume, value = steps.send, (yield item)
        except BaseException as error:
            resume, value = steps.throw, error


def holding(setter: _Setter, value: bool, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `function` in the setting. A generator or coroutine function stays one."""

    def plain(*arguments: Any, **options: Any) -> Any:
        with _Hold(setter, value):
            return function(*arguments, **options)

    def generator(*arguments: Any, **options: Any) -> Generator[Any, Any, Any]:
        steps: Any = _in_steps(_Hold(setter, value), function(*arguments, **options))
        return (yield from steps)

    async def coroutine(*arguments: Any, **options: Any) -> Any:
        return await _in_steps(_Hold(setter, value), function(*arguments, **options))

    async def both(*arguments: Any, **options: Any) -> AsyncGenerator[Any, Any]:
        hold, steps = _Hold(setter, value), function(*arguments, **options)
        step = steps.asend(None)
        while True:
            try:
                item = await _in_steps(hold, step)
            except StopAsyncIteration:
                return
            try:
                step = steps.asend((yield item))
            except BaseException as error:
                step = steps.athrow(error)

    if inspect.isclass(function) or not callable(function):
        raise TypeError(f"got {function!r} to decorate; it must be a function or a method")
    wrapper: Callable[..., Any] = plain
    if inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isasyncgenfunction(function):
        wrapper = both
    return functools.wraps(function)(wrapper)
