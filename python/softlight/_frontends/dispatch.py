"""Finds the module that serves a type of array, without importing any framework."""

import importlib
import sys
from typing import Any, Protocol, cast

from softlight._core import Request


class FrontEnd(Protocol):
    """What each module below offers. An argument that was not given is None."""

    def forward(self, request: Request, x: Any, dtype: Any, out: Any) -> Any: ...

    def backward(
        self, request: Request, grad: Any, y: Any, x: Any, dtype: Any, out: Any
    ) -> Any: ...

    def dropout_mask(self, like: Any, p: Any, seed: Any, packed: bool) -> Any: ...


# Each front end, with the module and the names of the types that it serves. NumPy's has the rest.
_SERVED = (
    ("_frontends.torch", "torch", ("Tensor",)),
    ("_frontends.jax", "jax", ("Array",)),
    ("_frontends.jax", "jax.core", ("Tracer",)),
    ("_frontends.cupy", "cupy", ("ndarray",)),
    ("_frontends.scipy", "scipy.sparse", ("sparray", "spmatrix")),
)


def _front_end_name(kind: type) -> str:
    for name, module_name, type_names in _SERVED:
        # Whoever holds such an array has imported its module already.
        module = sys.modules.get(module_name)
        if issubclass(kind, tuple(getattr(module, each, ()) for each in type_names)):
            return name
    return "_frontends.numpy"


class _FrontEnds(dict[type, FrontEnd]):
    def __missing__(self, kind: type) -> FrontEnd:
        self[kind] = cast(FrontEnd, importlib.import_module(f"softlight.{_front_end_name(kind)}"))
        return self[kind]


front_ends = _FrontEnds()
