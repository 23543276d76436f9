"""A sparse array's pattern, grouped once."""

import importlib
from typing import Any

from softlight._frontends.dispatch import front_ends
from softlight._frontends.patterns import Call, Entries
from softlight._types import Array

_MODULES = {"softlight._frontends.torch": "torch.sparse", "softlight._frontends.scipy": "scipy"}
_MOVED = {
    "softlight._sparse.torch": "softlight._frontends.torch.sparse",
    "softlight._sparse.scipy": "softlight._frontends.scipy",
}


class PreparedPattern:
    """The pattern of the sparse array `x`, with its entries grouped for calls along `dim`.

    The calls take any array with that layout and those positions, and refuse another. A tensor
    that shares the indices of `x` is known to fit; any other is compared, which waits for the GPU.
    Those indices must not be changed in place.
    """

    def __init__(self, x: Array, dim: int = -1) -> None:
        module = _module_name(x)
        self.__setstate__((module, importlib.import_module(module).pattern_of(x), dim))

    def __getstate__(self) -> tuple[str, Entries, int]:
        # The groups suit one kind of device, and the indices may be loaded onto another.
        return self._module, self._entries._replace(groups=None), self._entries.grouped_dim

    def __setstate__(self, state: tuple[str, Entries, int]) -> None:
        module, entries, dim = state
        self._module = _MOVED.get(module, module)
        self._entries: Entries = importlib.import_module(self._module).grouped(entries, dim)

    def softmax(
        self, x: Array, *, scale: float = 1.0, temperature: float = 1.0, dtype: Any = None
    ) -> Array:
        """`softlight.softmax(x, dim, ...)`. Its backward pass uses the groups too."""
        return self._run(x, False, scale, temperature, dtype)

    def log_softmax(
        self, x: Array, *, scale: float = 1.0, temperature: float = 1.0, dtype: Any = None
    ) -> Array:
        """`softlight.log_softmax(x, dim, ...)`."""
        return self._run(x, True, scale, temperature, dtype)

    def _run(self, x: Any, log: bool, scale: float, temperature: float, dtype: Any) -> Any:
        if _module_name(x) != self._module:
            raise TypeError(f"x has type {type(x).__name__}; the pattern is another library's")
        call = Call(self._entries.grouped_dim, log, scale, temperature)
        return importlib.import_module(self._module).normalise(call, x, dtype, self._entries)


def _module_name(x: Any) -> str:
    dense: Any = front_ends[type(x)]
    if dense.__name__ not in _MODULES:
        raise TypeError(f"x has type {type(x).__name__}; it must be sparse, of PyTorch or SciPy")
    return f"softlight._frontends.{_MODULES[dense.__name__]}"
