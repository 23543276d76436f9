"""The operators' rules for vmap: one call with the batch as a new first axis, or else a loop."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from softlight._frontends.call import Call, Description
from softlight._frontends.packed import pack, unpack
from softlight._frontends.tables import FAMILIES
from softlight._frontends.torch.overloads import call_operator
from softlight._frontends.torch.symbols import describe_traced, example_shapes

_MAX_RANK = 16
_MAX_ARRAYS, _MAX_OUTPUTS = 24, 8


def run(op: Any, info: Any, dims: Sequence[Any], call: Call) -> tuple[list[Tensor], list[int]]:
    axes = dict(zip(call.arrays, dims[0], strict=True))
    example = describe_traced(call, axes)
    shapes = example_shapes(call, axes)
    shared = [name for name in axes if call.family.arrays[name].extent == "shared"]
    folds = example.folds and all(axes[name] is None for name in shared)
    if not folds or max(map(len, shapes.values())) >= _MAX_RANK:
        results = _one_by_one(op, info.batch_size, axes, call)
    else:
        results = op(*pack(_folded(info.batch_size, axes, call, example, shapes)))
        # Records and the gradients of padded arrays still need the shape of one example.
        wanted = [(info.batch_size, *output.shape(shapes)) for output in example.outputs]
        results = [
            result if result.ndim == len(shape) else result.reshape(shape)
            for result, shape in zip(results, wanted, strict=True)
        ]
    return results, [0] * len(results)


def _folded(
    size: int, axes: dict[str, Any], call: Call, example: Description, shapes: dict[str, list[Any]]
) -> Call:
    """One call for the whole batch. Inputs are expanded, so each example gets its own gradient."""
    rank = len(call._replace(arrays=shapes).source())

    def with_batch(name: str, tensor: Tensor) -> Tensor:
        extent, axis = call.family.arrays[name].extent, axes[name]
        if extent == "shared":
            return tensor
        whole = tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        if extent == "broadcast" or (extent == "rows" and whole.ndim == 1):
            return whole[(slice(None), *(None,) * (rank + 1 - whole.ndim))]
        return whole.flatten() if extent == "records" else whole

    dim = tuple(axis + 1 for axis in example.row_axes)
    arrays = {name: with_batch(name, tensor) for name, tensor in call.arrays.items()}
    return call._replace(arrays=arrays).with_options(
        dim=dim if call.family.kinds["dim"] == "axes" else dim[0]
    )


def _one_by_one(op: Any, size: int, axes: dict[str, Any], call: Call) -> list[Tensor]:
    def example(tensor: Tensor, axis: int | None, at: int) -> Tensor:
        if axis is None:
            return tensor
        # An empty batch still needs one call, for the shapes of its results.
        return tensor.select(axis, at) if size else tensor.sum(axis, dtype=tensor.dtype)

    calls = (
        call.with_arrays(**{name: example(call.arrays[name], axes[name], at) for name in axes})
        for at in range(max(size, 1))
    )
    results = [op(*pack(each)) for each in calls]
    return [torch.stack(each)[:size] for each in zip(*results, strict=True)]


def define_example(library: Any) -> None:
    """Defines `one_example`, an operator that runs any call and takes no list of tensors.

    Autograd's older vmap, which `is_grads_batched` uses, can loop only over such operators.
    """
    arrays = ", ".join(f"Tensor? array{at}" for at in range(_MAX_ARRAYS))
    library.define(
        "one_example(str family, bool backward, str text, Scalar[] numbers, SymInt[] integers, "
        f"{arrays}) -> ({', '.join(['Tensor'] * _MAX_OUTPUTS)})"
    )
    library.impl("one_example", _example, "CompositeImplicitAutograd")


def _example(family: str, backward: bool, *packed: Any) -> tuple[Tensor, ...]:
    results = call_operator(unpack(FAMILIES[family], backward, (packed[3:], *packed[:3])))
    return *results, *[results[0].new_empty(0)] * (_MAX_OUTPUTS - len(results))


def run_in_older_vmap(call: Call) -> list[Tensor]:
    arrays, *others = pack(call)
    padding = [None] * (_MAX_ARRAYS - len(arrays))
    results = torch.ops.softlight.one_example(
        call.family.name, call.backward, *others, *arrays, *padding
    )
    return list(results[: len(describe_traced(call).outputs)])
