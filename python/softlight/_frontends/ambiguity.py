"""Warns of arguments that are legal, but that a caller may well have meant in another way."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np

from softlight import _core
from softlight._frontends.call import Call


def warn_of_shapes(call: Call, biases: Sequence[Any]) -> None:
    """`biases` are the arrays of the list that the caller gave as `bias`."""
    shapes = {name: array.shape for name, array in call.arrays.items()}
    bits = has_bits(call.arrays)
    judge(call.family.name, call.option("dim"), shapes, [bias.shape for bias in biases], bits)


def has_bits(arrays: Mapping[str, Any]) -> bool:
    """Whether the mask packs its bits into int32 words."""
    return "mask" in arrays and arrays["mask"].dtype.itemsize == 4


def judge(
    family: str, dim: Any, shapes: Mapping[str, Any], biases: Sequence[Any], bits: bool = False
) -> None:
    for text in _core.ambiguities(family, dim, dict(shapes), biases, bits):
        _warn(text)


def warn_of_lost_mask(values: Sequence[Any], name: str) -> None:
    """Warns if a list holds a masked array, since NumPy drops the mask when converting it."""
    if holds_masked(values):
        _warn(
            f"{name} is a list that holds a masked array, whose mask is ignored; give plain "
            "arrays, and exclude elements with the option mask"
        )


def holds_masked(value: Any) -> bool:
    """Whether an array, or any array within nested lists, has a masked element."""
    if not isinstance(value, list | tuple):
        return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))
    nested = any(issubclass(kind, list | tuple | np.ndarray) for kind in set(map(type, value)))
    return nested and any(map(holds_masked, value))


def _warn(text: str) -> None:
    """Attributes the warning to the first caller outside the package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("softlight."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, stacklevel=level)
