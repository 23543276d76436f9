"""A way past the options for a call that gives none, or only `out`.

A small call is bound by host time. Dynamo cannot look into the extension, so it takes the long way.
"""

import functools
from collections.abc import Callable
from sys import modules
from typing import Any, TypeVar, cast

from softlight._core import Operation, Request
from softlight._core.torch import backward_shortcut, forward_shortcut
from softlight._front_ends import front_ends

_Call = TypeVar("_Call", bound=Callable[..., Any])

_DEFAULT_SCORE = 1.0, None, None, 1.0, None, None, None, False, None, None


def _requests(operation: Operation) -> tuple[Request, ...]:
    return tuple(
        Request(operation, dim, ..., _DEFAULT_SCORE, False, False, "zero", 0.0, None)
        for dim in range(-16, 16)
    )


def with_shortcut(operation: Operation) -> Callable[[_Call], _Call]:
    shortcut = forward_shortcut(_requests(operation), front_ends)

    def decorate(function: _Call) -> _Call:
        @functools.wraps(function)
        def call(x: Any, dim: Any = -1, **options: Any) -> Any:
            if "torch._dynamo" in modules and modules["torch.compiler"].is_dynamo_compiling():
                return function(x, dim, **options)
            result = shortcut(x, dim, options)
            return function(x, dim, **options) if result is None else result

        return cast(_Call, call)

    return decorate


def with_backward_shortcut(operation: Operation) -> Callable[[_Call], _Call]:
    shortcut = backward_shortcut(_requests(operation), front_ends)

    def decorate(function: _Call) -> _Call:
        @functools.wraps(function)
        def call(grad: Any, y: Any = None, dim: Any = -1, **options: Any) -> Any:
            if "torch._dynamo" in modules and modules["torch.compiler"].is_dynamo_compiling():
                return function(grad, y, dim, **options)
            result = shortcut(grad, y, dim, options)
            return function(grad, y, dim, **options) if result is None else result

        return cast(_Call, call)

    return decorate
