"""Tells an eager call from one that PyTorch must see as an operator, without importing it."""

from sys import modules
from typing import Any

from softlight._frontends.dispatch import front_ends


def is_traced(first: Any, *others: Any) -> bool:
    """Whether `first` is a tensor, and more than memory is at stake.

    That is so under Dynamo, a dispatch mode, torch.func, torch.jit.trace or forward-mode
    differentiation, and for a meta tensor or a subclass with `__torch_dispatch__`. What follows
    a True must be Python that Dynamo can trace, up to the operator. An import statement is:
    Dynamo runs it.
    """
    torch = modules.get("torch")
    if torch is None or not isinstance(first, torch.Tensor):
        return False
    if torch.compiler.is_dynamo_compiling():
        return True
    front_end: Any = front_ends[type(first)]
    traced: bool = front_end.is_traced(first, others)
    return traced
