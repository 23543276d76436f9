"""Sends a call to the front end of its arrays, or to PyTorch's operators.

`options` are the arguments of a `Request` after the operation.
"""

from typing import Any, TypeAlias

from softlight._core import Operation, Request
from softlight._frontends.dispatch import front_ends
from softlight._tracing import is_traced

_Options: TypeAlias = tuple[Any, ...]

OPERATIONS = dict(Operation.__members__)


def forward(name: str, x: Any, dtype: Any, out: Any, options: _Options) -> Any:
    if is_traced(x, out, options):
        from softlight._frontends.torch import traced

        return traced.forward(name, x, dtype, out, traced.Options(*options))
    return front_ends[type(x)].forward(Request(OPERATIONS[name], *options), x, dtype, out)


def backward(name: str, grad: Any, y: Any, x: Any, dtype: Any, out: Any, options: _Options) -> Any:
    if is_traced(grad, y, x, out, options):
        from softlight._frontends.torch import traced

        return traced.backward(name, grad, y, x, dtype, out, traced.Options(*options))
    # The gradient of one of SciPy's sparse arrays may be NumPy's.
    saved = x if y is None else y
    front_end = front_ends[type(saved if hasattr(saved, "tocoo") else grad)]
    return front_end.backward(Request(OPERATIONS[name], *options), grad, y, x, dtype, out)


def dropout_mask(like: Any, p: Any, seed: Any, packed: bool) -> Any:
    if is_traced(like, seed):
        from softlight._frontends.torch import traced

        return traced.dropout_mask(like, p, seed, packed)
    return front_ends[type(like)].dropout_mask(like, p, seed, packed)
