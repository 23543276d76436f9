"""A call's options as the arguments of an operator. Dynamo can trace all of this."""

import functools
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from softlight._frontends import binding as _operands
from softlight._frontends.torch import saving
from softlight._frontends.torch.operands import add, library, traced_operand

SCHEMA = (
    "Tensor? bias, Tensor? second_bias, Tensor? row_temperature, Tensor? row_sink, Tensor? mask, "
    "Tensor? lengths, Scalar scale, Scalar? softcap, Scalar temperature, Scalar? sink, "
    "bool causal, SymInt[]? window, SymInt? diagonal"
)
SETTINGS_SCHEMA = (
    "Tensor? seed, SymInt[]? philox, Scalar dropout, str operation, int[]? dim, str empty, "
    "bool batch_invariant, ScalarType? dtype"
)


class Scores(NamedTuple):
    bias: Tensor | None
    second_bias: Tensor | None
    row_temperature: Tensor | None
    row_sink: Tensor | None
    mask: Tensor | None
    lengths: Tensor | None
    scale: float
    softcap: float | None
    temperature: float
    sink: float | None
    causal: bool
    window: Sequence[int] | None
    diagonal: int | None

    def numbers(self) -> tuple[Any, ...]:
        """The `score` of a `Request`, without the arrays."""
        scale, softcap, temperature, sink, *band = self[6:]
        return scale, softcap, None, temperature, sink, None, None, *band


class Settings(NamedTuple):
    """What else a dense call has, forward or backward."""

    seed: Tensor | None
    philox: Sequence[int] | None
    dropout: float
    operation: str
    dim: Sequence[int] | None
    empty: str
    batch_invariant: bool
    dtype: torch.dtype | None


def gather(x: Tensor, score: Sequence[Any]) -> Scores:
    scale, softcap, bias, temperature, sink, mask, lengths, causal, window, diagonal = score
    first_bias, second_bias = _two_biases(bias, x)
    one_temperature, one_sink = is_number(temperature), is_number(sink)
    return Scores(
        first_bias,
        second_bias,
        None if one_temperature else traced_operand(temperature, "temperature", x),
        None if one_sink or sink is None else traced_operand(sink, "sink", x),
        None if mask is None else traced_operand(mask, "mask", x),
        None if lengths is None else traced_operand(lengths, "lengths", x),
        number(scale, "scale"),
        None if softcap is None else number(softcap, "softcap"),
        number(temperature, "temperature") if one_temperature else 1.0,
        number(sink, "sink") if one_sink else None,
        bool(causal),
        _window(window),
        None if diagonal is None else integer(diagonal),
    )


def is_number(value: Any) -> bool:
    if isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
        return True
    if not torch.compiler.is_dynamo_compiling():
        return isinstance(value, Real)
    # Dynamo takes a number of NumPy's for an array.
    return not isinstance(value, Tensor) and hasattr(value, "ndim") and value.ndim == 0


def number(value: Any, name: str) -> Any:
    if isinstance(value, Tensor):
        raise TypeError(f"{name} has type Tensor; it must be a real number")
    return torch.sym_float(value)  # type: ignore[no-untyped-call]


def integer(value: Any) -> Any:
    return value if isinstance(value, (int, float, torch.SymInt)) else int(value)


def split_seed(seed: Any, like: Tensor) -> tuple[Tensor | None, list[int] | None]:
    """An array, or else a seed and an offset as int64."""
    if seed is None:
        return None, None
    words = seed if isinstance(seed, (list, tuple)) else (seed, 0)
    if len(words) != 2 or not (is_number(words[0]) and is_number(words[1])):
        return traced_operand(seed, "seed", like), None
    return None, [word - 2**64 if word >= 2**63 else word for word in map(integer, words)]


def _window(window: Any) -> list[int] | None:
    if window is None:
        return None
    if isinstance(window, (list, tuple)):
        return [integer(bound) for bound in window]
    return [integer(window) - 1, 0]


def _two_biases(given: Any, x: Tensor) -> list[Any]:
    several = isinstance(given, (list, tuple)) and (
        not given or any(each is None or isinstance(each, Tensor) for each in given)
    )
    listed = given if several else [given]
    biases = [traced_operand(bias, "bias", x) for bias in listed if bias is not None]
    if len(biases) <= 2:
        return biases + [None] * (2 - len(biases))
    if saving.may_run_again_eagerly(x, *biases):
        return _operands.two_biases(library, biases, x)
    # Comparing the true sizes would tie a graph to them.
    patterns = [[1 if size == 1 else 16 for size in bias.shape] for bias in biases]
    groups = _operands.cheapest_split(patterns)
    return [functools.reduce(add, [biases[at] for at in group]) for group in groups]


def arithmetic_type(*tensors: Tensor | None) -> torch.dtype:
    wide = any(each is not None and each.dtype is torch.float64 for each in tensors)
    return torch.float64 if wide else torch.float32


def row_axes(dim: Sequence[int] | None, rank: int) -> list[int]:
    """Counted from the front, in order. A 0-d array has none."""
    if dim is None or rank == 0:
        return list(range(rank))
    return sorted(axis + rank if axis < 0 else axis for axis in dim)
