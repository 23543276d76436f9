"""Warns of arguments that are legal, but that a caller may well have meant in another way."""

import sys
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from softlight._core import ambiguities

_SEQUENCES = {list, tuple}


def warn_of_shapes(shape: Any, dim: Any, options: Sequence[Any], biases: Sequence[Any]) -> None:
    """`options` are the shapes of temperature, sink, lengths and a loss's mask, or None."""
    for text in ambiguities(shape, dim, tuple(options), biases):
        _warn(text)


def warn_of_arrays(like: Any, dim: Any, options: Sequence[Any], biases: Sequence[Any]) -> None:
    """The same for arrays. `like` is not checked yet, and may be a list."""
    try:
        shape = like.shape if hasattr(like, "shape") else np.shape(like)
    except ValueError:  # a ragged list, which the call refuses by name
        return
    shapes = [None if each is None else each.shape for each in options]
    warn_of_shapes(shape, dim, shapes, [bias.shape for bias in biases])


def warn_of_lost_mask(values: Sequence[Any], name: str) -> None:
    """For a list that NumPy has made an array of."""
    if _holds_masked(values):
        _warn(
            f"{name} is a list that holds a masked array, whose mask is ignored; give plain "
            "arrays, and exclude elements with the option mask"
        )


def _holds_masked(values: Sequence[Any]) -> bool:
    kinds = set(map(type, values))
    if kinds <= {float, int, bool}:
        return False
    return any(
        _holds_masked(value) if type(value) in _SEQUENCES else np.ma.is_masked(value)
        for value in values
    )


def _warn(text: str) -> None:
    """In the name of the first caller outside the package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("softlight."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, stacklevel=level)
