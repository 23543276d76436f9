"""Finds the front end of a call's arrays, without importing any framework."""

import functools
import importlib
import inspect
from collections.abc import Callable
from sys import modules
from typing import Any, TypeVar, cast

from softlight._frontends.projection import Projection
from softlight._frontends.signature import Signature, shortcuts

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Each front end, with the module and the names of the types that it serves. NumPy's has the rest.
_SERVED = (
    ("torch.calls", "torch", ("Tensor",)),
    ("jax.calls", "jax", ("Array",)),
    ("jax.calls", "jax.core", ("Tracer",)),
    ("cupy", "cupy", ("ndarray",)),
    ("scipy", "scipy.sparse", ("sparray", "spmatrix")),
)


def declares(
    family: str, *, backward: bool = False, lead: int = 0, **fixed: Any
) -> Callable[[_Function], _Function]:
    """Makes a call of `family` from a function that is only a signature and a docstring."""

    def decorate(function: _Function) -> _Function:
        signature = Signature(function, family, backward, lead, **fixed)
        shortcut = signature.binder.shortcut

        def call(*arguments: Any, **keywords: Any) -> Any:
            if (
                "torch._dynamo" not in modules
                or not modules["torch.compiler"].is_dynamo_compiling()
            ):
                result = shortcut(arguments, keywords)
                if result is not None:
                    return result
            function(*arguments, **keywords)  # lets Python raise for bad arguments
            return dispatch(signature, dict(zip(signature.positional, arguments), **keywords))  # noqa: B905

        # Dynamo limits the graphs of each code object, and profilers go by its name.
        call.__code__ = call.__code__.replace(co_name=function.__name__)
        # For tools that do not follow `__wrapped__`.
        vars(call).update(__signature__=inspect.signature(function), signature=signature)
        return cast(_Function, functools.update_wrapper(call, function))

    return decorate


def dispatch(signature: Signature, given: dict[str, Any]) -> Any:
    """`given` has the arguments that the caller gave, by name. Dynamo can trace this."""
    lead = given[signature.lead]
    lead = lead.hidden if isinstance(lead, Projection) else lead
    torch = modules.get("torch")
    if (
        torch is not None
        and isinstance(lead, torch.Tensor)
        and torch.compiler.is_dynamo_compiling()
    ):
        from softlight._frontends.torch import calls  # Dynamo runs an import statement

        return calls.call(signature, given)
    if signature.backward:  # a sparse SciPy array may have a dense NumPy gradient
        for saved in (given.get("x"), given.get("y")):
            lead = saved if hasattr(saved, "tocoo") else lead
    return front_end_of(type(lead)).call(signature, given)


def _front_end_of(kind: type) -> Any:
    """A module with `call(signature, given)`, and `prepare_index(index, num_segments)`."""
    front_end = importlib.import_module(f"softlight._frontends.{_name_for(kind)}")
    if kind in getattr(front_end, "PLAIN_TYPES", ()):
        shortcuts[kind] = front_end.eager
    return front_end


front_end_of: Callable[[type], Any] = functools.cache(_front_end_of)


def _name_for(kind: type) -> str:
    for name, module_name, type_names in _SERVED:
        # If the module is not loaded, no array of its types can exist.
        module = modules.get(module_name)
        if issubclass(kind, tuple(getattr(module, each, ()) for each in type_names)):
            return name
    return "numpy"
