"""A call of any family, with its arrays and options by their names in the table."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from softlight import _core
from softlight._frontends.tables import FAMILIES, Family, gradient_of

# The shape of an array, and the names of its element type and its device.
Facts: TypeAlias = tuple[Sequence[int], str, str]


class Call(NamedTuple):
    family: Family
    # Only the options that were given: flags, numbers, strings and tuples of integers.
    options: dict[str, Any]
    arrays: dict[str, Any]
    backward: bool = False
    # The inputs that get a gradient, from this call or from the backward call that will follow.
    wanted: tuple[str, ...] = ()
    # A Shard of softlight.distributed, if the rows are spread over processes.
    shard: Any = None

    def option(self, name: str) -> Any:
        return self.options[name] if name in self.options else self.family.defaults[name]

    # These avoid `_replace`, whose result PyTorch 2.11's Dynamo leaves empty at a graph break.
    def with_options(self, **options: Any) -> "Call":
        own = {**self.options, **options}
        return Call(self.family, own, self.arrays, self.backward, self.wanted, self.shard)

    def with_arrays(self, **arrays: Any) -> "Call":
        own = {**self.arrays, **arrays}
        return Call(self.family, self.options, own, self.backward, self.wanted, self.shard)

    def source(self) -> Any:
        """The array that sets the shape: the first input, or else a saved result."""
        for name, field in self.family.arrays.items():
            if name in self.arrays and (name == self.family.first or field.role == "result"):
                return self.arrays[name]
        return None

    def reduces(self) -> bool:
        """Whether its first result is a mean or a sum over the rows."""
        has_losses = "target" in self.arrays or "target_logits" in self.arrays
        return has_losses and self.option("reduction") != "none"

    def gradient_names(self) -> list[str]:
        """The inputs whose gradients a backward call returns, in order."""
        first, *others = self.family.inputs
        computed = [name for name in others if self.family.arrays[name].gradient == "yes"]
        return [first, *(name for name in computed if name in self.wanted)]


class Output(NamedTuple):
    """An array that a call writes; see Output in src/core/family.hpp."""

    name: str
    dtype: str
    like: str
    without: tuple[int, ...]
    keepdim: bool
    row_major: bool
    flat: tuple[int, str | None, int, int, int] | None
    kept_size: int

    def shape(self, shapes: Mapping[str, Sequence[Any]]) -> tuple[Any, ...]:
        """The output's shape, given the shapes of the call's arrays. Sizes may be symbolic."""
        sizes = enumerate(shapes[self.like])
        if self.keepdim:
            return tuple(self.kept_size if axis in self.without else size for axis, size in sizes)
        shape = tuple(size for axis, size in sizes if axis not in self.without)
        if self.flat is None:
            return shape
        each, plus, extra, divisor, least_removed = self.flat
        removed = math.prod(shapes[self.like][axis] for axis in self.without)
        if least_removed and removed < least_removed:
            return (extra // divisor,)
        more = 0 if plus is None else math.prod(shapes[plus])
        return ((each * math.prod(shape) + more + extra) // divisor,)


class Description(NamedTuple):
    outputs: list[Output]
    # The inputs and results that the backward call needs.
    saved: tuple[str, ...]
    row_axes: tuple[int, ...]
    # Whether the examples of a batch can be the rows of one call.
    folds: bool


def describe(call: Call, facts: Mapping[str, Facts]) -> Description:
    """Checks a call from its arrays' `facts` alone, and raises what the real call would raise."""
    outputs, *others = _core.describe(
        call.family.name, call.backward, call.options, dict(facts), call.wanted
    )
    return Description([Output(*output) for output in outputs], *others)


def backward_calls(
    forward: Call, dtype: str, upstream: Mapping[str, Any], zeros: Callable[[str], Any]
) -> list[Call]:
    """The calls whose results add up to the gradients of `forward.wanted`.

    Args:
        forward: The forward call, holding the arrays that it saved instead of its inputs. A wanted
            input that was not saved has a stand-in of the same shape and type.
        dtype: The type of the forward call's first input.
        upstream: The gradient of each of the forward call's results, or None.
        zeros: Makes a gradient of zeros for the result of that name.
    """
    fields = forward.family.arrays
    given = {name: grad for name, grad in upstream.items() if grad is not None}
    groups = [
        {name: given.pop(name)} for name in list(given) if fields[name].gradient == "own_call"
    ]
    if given:
        required = [name for name in upstream if fields[name].gradient == "required"]
        groups.append(given | {name: zeros(name) for name in required if name not in given})
    base = forward._replace(backward=True)
    if "dtype" in forward.family.kinds:
        base = base.with_options(dtype=dtype)
    return [
        base.with_arrays(**{gradient_of(name): grad for name, grad in group.items()})
        for group in groups
    ]


def returned(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def log_softmax_of(call: Call, dtype: str) -> Call:
    """The dense call that gives the log-probabilities of the scores of a call of another family."""
    dense = FAMILIES["dense"]
    arrays = {name: array for name, array in call.arrays.items() if name in dense.inputs}
    shared = dense.kinds.keys() - {"empty", "return_lse"}
    options = {name: value for name, value in call.options.items() if name in shared}
    options |= {"operation": "log_softmax", "dim": (call.option("dim"),), "dtype": dtype}
    return Call(dense, options, {"x": call.source(), **arrays}, shard=call.shard)
