"""A sparse array's pattern, grouped once."""

import importlib
from typing import Any

from softlight._frontends import patterns
from softlight._frontends.dispatch import front_end_of
from softlight._frontends.patterns import Entries, SparseOptions
from softlight._types import A, Array, Like

# Maps the library names stored in pickles to the modules that handle their sparse arrays.
_MODULES = {
    "softlight._sparse.torch": "softlight._frontends.torch.sparse",
    "softlight._sparse.scipy": "softlight._frontends.scipy",
}


class PreparedPattern:
    """The pattern of the sparse array `x`, with its entries grouped once for calls along `dim`.

    The methods accept only arrays with the same layout and positions as `x`. A tensor that shares
    the indices of `x` is accepted at once; any other is compared with them, which waits for the
    GPU. Do not change those indices in place.
    """

    def __init__(self, x: Array, dim: int = -1) -> None:
        library = _library_of(x)
        self.__setstate__((library, _module(library).pattern_of(x), dim))

    def __getstate__(self) -> tuple[str, Entries, int]:
        # The groups suit one kind of device, and the indices may be loaded onto another.
        return self._library, self._entries._replace(groups=None), self._entries.grouped_dim

    def __setstate__(self, state: tuple[str, Entries, int]) -> None:
        self._library, entries, dim = state
        self._entries: Entries = patterns.grouped(_module(self._library).framework, entries, dim)

    def softmax(
        self, x: Like[A], *, scale: float = 1.0, temperature: float = 1.0, dtype: Any = None
    ) -> A:
        """`softlight.softmax(x, dim, ...)`. Its backward pass uses the groups too."""
        return self._run(x, False, scale, temperature, dtype)

    def log_softmax(
        self, x: Like[A], *, scale: float = 1.0, temperature: float = 1.0, dtype: Any = None
    ) -> A:
        """`softlight.log_softmax(x, dim, ...)`."""
        return self._run(x, True, scale, temperature, dtype)

    def _run(self, x: Any, log: bool, scale: float, temperature: float, dtype: Any) -> Any:
        if _library_of(x) != self._library:
            raise TypeError(f"x has type {type(x).__name__}; the pattern is another library's")
        options = SparseOptions(self._entries.grouped_dim, log, scale, temperature)
        return _module(self._library).normalise(options, x, dtype, self._entries)


def _library_of(x: Any) -> str:
    package = front_end_of(type(x)).__name__.removesuffix(".calls")
    for library, module in _MODULES.items():
        if module.startswith(package):
            return library
    raise TypeError(f"x has type {type(x).__name__}; it must be sparse, of PyTorch or SciPy")


def _module(library: str) -> Any:
    return importlib.import_module(_MODULES[library])
