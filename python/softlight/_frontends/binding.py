"""Builds a Call from a caller's arguments, for any array library. Dynamo can trace this."""

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from softlight import _core
from softlight._frontends import ambiguity
from softlight._frontends.call import Call
from softlight._frontends.signature import Signature

_ALLOWED = {
    "floats": "it must hold floats",
    "integers": "it must hold integers",
    "booleans": "it must be boolean, with True for included",
    "mask": "it must be boolean, with True for included, or int32 with a bit for each class",
    "seeds": "it must be int64 (seed, offset)",
    "target": "it must hold integers (classes) or floats (probabilities)",
    "seed": "it must be int64 (seed, offset), boolean (a mask) or uint8 (a packed mask)",
}
_MISPLACED = {
    ("bias", "floats"): " (a boolean mask goes in mask)",
    ("mask", "booleans"): " (an additive mask goes in bias)",
}


class Library(NamedTuple):
    """What binding needs of an array library."""

    # Converts (value, keyword, holds, like) to an array that the extension can read, or raises.
    operand: Callable[[Any, str, str, Any], Any]
    # The same for `out`, which is written in place.
    writable: Callable[[Any], Any]
    # The extension's name for the library's float type.
    dtype_name: Callable[[Any], str]
    # The sum of two arrays, in f32 or wider.
    add: Callable[[Any, Any], Any]
    # Shrinks an array's broadcast axes to size 1, where that changes no result.
    unexpanded: Callable[[Any], Any]
    # Whether the array's sizes are plain integers rather than a tracer's symbols.
    is_static: Callable[[Any], bool] = lambda _array: True
    warn: Callable[[Call, list[Any]], None] = ambiguity.warn_of_shapes


def bind(
    library: Library, signature: Signature, given: dict[str, Any], options: dict[str, Any]
) -> Call:
    """`given` holds the arguments by name, and `options` those that the extension has parsed."""
    family, lead = signature.family, signature.lead
    first = signature.arrays[lead]
    like = library.operand(given[lead], lead, family.arrays[first].holds, None)
    arrays, biases = {first: like}, []
    for keyword, value in given.items():
        if value is None or keyword == lead or signature.options.get(keyword) in options:
            continue
        if keyword == "dtype":
            options = {**options, "dtype": library.dtype_name(value)}
        elif keyword == "out":
            arrays[signature.arrays[keyword]] = library.writable(value)
        elif keyword == "bias":
            biases = _listed_biases(library, value, like)
            arrays.update(zip(("bias", "second_bias"), _two_biases(library, biases, like)))  # noqa: B905
        elif keyword in signature.arrays:
            name = signature.arrays[keyword]
            arrays[name] = library.operand(value, keyword, family.arrays[name].holds, like)
    call = Call(family, options, arrays, signature.backward)
    if len(biases) > 1 or any(
        name == "mask" or family.arrays[name].extent == "rows" for name in arrays
    ):
        library.warn(call, biases)
    return call


def wrong_dtype(keyword: str, holds: str, dtype: object) -> TypeError:
    hint = _MISPLACED.get((keyword, holds), "")
    return TypeError(f"{keyword} has dtype {dtype}; {_ALLOWED[holds]}{hint}")


def without_zero_strides(array: Any, strides: Sequence[int]) -> Any:
    if 0 not in strides:
        return array
    return array[tuple(slice(None if stride else 1) for stride in strides)]


def _listed_biases(library: Library, given: Any, like: Any) -> list[Any]:
    several = isinstance(given, (list, tuple)) and not (given and _holds_only_numbers(given))
    listed = given if several else (given,)
    return [library.operand(bias, "bias", "floats", like) for bias in listed if bias is not None]


def _holds_only_numbers(values: Sequence[Any]) -> bool:
    """A list of numbers is one bias, not a list of biases."""
    return all(isinstance(value, (int, float, list, tuple, Number, np.generic)) for value in values)


def _two_biases(library: Library, biases: list[Any], like: Any) -> list[Any]:
    """Adds biases together until at most two remain, which is as many as a kernel takes."""
    if len(biases) <= 2:
        return biases
    if all(library.is_static(array) for array in (like, *biases)):
        for bias in biases:
            _core.check_bias(bias.shape, like.shape)
        biases = sorted(map(library.unexpanded, biases), key=lambda bias: math.prod(bias.shape))
        shapes = [bias.shape for bias in biases]
    else:  # comparing the true sizes would tie a graph to them
        shapes = [[1 if size == 1 else 16 for size in bias.shape] for bias in biases]
    groups = _cheapest_split(shapes)
    return [functools.reduce(library.add, [biases[at] for at in group]) for group in groups]


def _cheapest_split(shapes: Sequence[Sequence[int]]) -> list[list[int]]:
    """Splits the biases into the two groups of indices whose sums take the least new memory.

    A sum is smaller than x only if it broadcasts along some axis. So it is enough to try one split
    for each axis, and each bias on its own.
    """
    everyone = range(len(shapes))
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    firsts = [[at] for at in everyone]
    firsts += [[at for at in everyone if padded[at][axis] == 1] for axis in range(rank)]
    splits = [[first, [at for at in everyone if at not in first]] for first in firsts]

    def new_elements(split: list[list[int]]) -> int:
        summed = [[padded[at] for at in group] for group in split if len(group) > 1]
        return sum(math.prod(list(map(max, *group))) for group in summed)

    # Dynamo cannot trace `min` with a key.
    return sorted(filter(all, splits), key=new_elements)[0]
