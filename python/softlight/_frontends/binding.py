"""Prepares the arrays among a call's options for the extension, for any array library."""

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, NamedTuple, Protocol

import numpy as np

from softlight._core import Framework, Request, is_numeric_seed
from softlight._frontends import ambiguity as _ambiguity

# The places in a tuple of operands. Autograd differentiates those before MASK.
BIAS, SECOND_BIAS, TEMPERATURE, SINK, MASK, LENGTHS, SEED = range(7)
NONE = (None,) * 7

FLOATING = ("bias", "temperature", "sink", "weight")
# A target may also hold floats.
INTEGRAL = ("lengths", "index", "offsets", "target")
_AFTER_BIAS = ("temperature", "sink", "mask", "lengths", "seed")
_ALLOWED = {
    "bias": "it must hold floats (a boolean mask goes in mask)",
    "temperature": "it must hold floats",
    "sink": "it must hold floats",
    "mask": "it must be boolean, with True for included (an additive mask goes in bias)",
    "lengths": "it must hold integers",
    "weight": "it must hold floats",
    "index": "it must hold integers",
    "offsets": "it must hold integers",
    "target": "it must hold integers (classes) or floats (probabilities)",
    "seed": "it must be int64 (seed, offset), boolean (a mask) or uint8 (a packed mask)",
}


class Gathering(Protocol):
    """What `gather` needs of an array library."""

    @property
    def operand(self) -> Callable[[Any, str, Any], Any]:
        """(value, name, like): an array that the extension can read, or raises the reason."""

    @property
    def strides(self) -> Callable[[Any], Sequence[int] | None]:
        """Those of an array, or None if each element counts as its own even where they are 0."""

    @property
    def add(self) -> Callable[[Any, Any], Any]:
        """The sum of two arrays, in f32 or wider."""

    @property
    def check_bias(self) -> Callable[[Any, Any], None]:
        """(like, bias): refuses what a call would."""


class Library(NamedTuple):
    """One whose arrays the extension reads and makes, as it does all but JAX's."""

    framework: Framework
    operand: Callable[[Any, str, Any], Any]
    strides: Callable[[Any], Sequence[int] | None]
    add: Callable[[Any, Any], Any]

    @property
    def check_bias(self) -> Callable[[Any, Any], None]:
        return self.framework.check_bias


def gather(
    library: Gathering, request: Request, like: Any, has_target: bool = False
) -> tuple[Any, ...]:
    """Takes the arrays, if any, out of `request`. `like` has the call's shape and device."""
    arrays = request.take_arrays()
    if arrays is None:
        return ()
    biases = [] if arrays[0] is None else _listed_biases(library, arrays[0], like)
    operands = two_biases(library, biases, like)
    for name, value in zip(_AFTER_BIAS, arrays[1:], strict=True):
        operands.append(None if value is None else library.operand(value, name, like))
    _, _, temperature, sink, mask, lengths, _ = operands
    has_rows = not (temperature is None and sink is None and lengths is None)
    if has_rows or (has_target and mask is not None) or len(biases) > 1:
        options = temperature, sink, lengths, mask if has_target else None
        _ambiguity.warn_of_arrays(like, request.dim, options, biases)
    return tuple(operands)


def seed_for(library: Gathering, seed: Any, like: Any) -> Any:
    if seed is None:
        raise ValueError("seed is missing; give an integer, a pair of them or an int64 array")
    return seed if is_numeric_seed(seed) else library.operand(seed, "seed", like)


def packed_size(shape: Sequence[int]) -> tuple[int]:
    return ((math.prod(shape) + 7) // 8,)


def wrong_dtype(name: str, dtype: object) -> TypeError:
    return TypeError(f"{name} has dtype {dtype}; {_ALLOWED[name]}")


def _listed_biases(library: Gathering, given: Any, like: Any) -> list[Any]:
    several = isinstance(given, list | tuple) and not (given and _holds_only_numbers(given))
    listed = given if several else (given,)
    return [library.operand(bias, "bias", like) for bias in listed if bias is not None]


def two_biases(library: Gathering, biases: list[Any], like: Any) -> list[Any]:
    """The same sum in two arrays, or fewer and None."""
    if len(biases) <= 2:
        return biases + [None] * (2 - len(biases))
    for bias in biases:
        library.check_bias(like, bias)
    biases = [_unexpanded(bias, library.strides(bias)) for bias in biases]
    biases.sort(key=lambda bias: math.prod(bias.shape))
    groups = cheapest_split([bias.shape for bias in biases])
    return [functools.reduce(library.add, [biases[at] for at in group]) for group in groups]


def _holds_only_numbers(values: Sequence[Any]) -> bool:
    """Such a list is one array, and not a list of them."""
    return all(isinstance(value, Number | np.generic | list | tuple) for value in values)


def _unexpanded(array: Any, strides: Sequence[int] | None) -> Any:
    if strides is None or 0 not in strides:
        return array
    return array[tuple(slice(None if stride else 1) for stride in strides)]


def cheapest_split(shapes: Sequence[Sequence[int]]) -> list[list[int]]:
    """Two groups of indices, whose sums are both smaller than x wherever any split allows that.

    A small sum lacks an axis, so it is enough to split by each axis, or to set one bias apart.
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

    # Dynamo traces this, and cannot trace `min` with a key.
    return sorted(filter(all, splits), key=new_elements)[0]
