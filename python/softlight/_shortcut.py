"""Hands a dense call's arguments to the extension as they come: a small call is bound by host time.

The function itself runs for what the extension hands back: a tracer's calls, wrong keywords and the
first array of each type. It also runs under Dynamo, which cannot look into the extension.
"""

import functools
import inspect
from collections.abc import Callable
from sys import modules
from typing import Any, TypeVar, cast

from softlight._core import Operation
from softlight._core.torch import Keywords, backward_shortcut, forward_shortcut
from softlight._frontends.dispatch import front_ends

_Call = TypeVar("_Call", bound=Callable[..., Any])

# What a call does about an option that its signature lacks.
_ABSENT = {
    **dict.fromkeys(("accumulate", "return_lse", "return_undropped", "keepdim", "keepdims"), False),
    **dict.fromkeys(("seed", "out", "x")),
    "empty": "zero",
    "dropout": 0.0,
}


def _keywords(operation: Operation, function: Any) -> Keywords:
    return Keywords(operation, function.__kwdefaults__, _ABSENT)


def _in_place_of(function: _Call, call: Any) -> _Call:
    # Dynamo limits the graphs of each code object, and profilers go by its name.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    call.__signature__ = inspect.signature(function)  # for tools that do not follow `__wrapped__`
    return cast(_Call, functools.update_wrapper(call, function))


def with_shortcut(operation: Operation) -> Callable[[_Call], _Call]:
    def decorate(function: _Call) -> _Call:
        shortcut = forward_shortcut(_keywords(operation, function), front_ends)

        def call(x: Any, dim: Any = -1, **options: Any) -> Any:
            if "torch._dynamo" in modules and modules["torch.compiler"].is_dynamo_compiling():
                return function(x, dim, **options)
            result = shortcut(x, dim, options)
            return function(x, dim, **options) if result is None else result

        return _in_place_of(function, call)

    return decorate


def with_backward_shortcut(operation: Operation) -> Callable[[_Call], _Call]:
    def decorate(function: _Call) -> _Call:
        shortcut = backward_shortcut(_keywords(operation, function), front_ends)

        def call(grad: Any, y: Any = None, dim: Any = -1, **options: Any) -> Any:
            if "torch._dynamo" in modules and modules["torch.compiler"].is_dynamo_compiling():
                return function(grad, y, dim, **options)
            result = shortcut(grad, y, dim, options)
            return function(grad, y, dim, **options) if result is None else result

        return _in_place_of(function, call)

    return decorate
