"""The warnings of `softlight._frontends.ambiguity` for a traced call. They leave nothing in its graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from softlight._frontends import ambiguity as _ambiguity
from softlight._frontends.torch.scores import Scores, row_axes


def warn_of_shapes(
    x: Tensor, dim: Sequence[int] | None, scores: Scores, bias: Any, has_target: bool = False
) -> None:
    """`bias` is the option as it was given. Dynamo can trace this."""
    listed = bias if isinstance(bias, (list, tuple)) else ()
    tensors = [x, scores.row_temperature, scores.row_sink, scores.lengths]
    tensors += [scores.mask if has_target else None]
    tensors += [each for each in listed if isinstance(each, Tensor)]
    if all(each is None for each in tensors[1:]):
        return
    axes = [axis for axis in range(x.ndim) if axis in row_axes(dim, x.ndim)]
    if torch.compiler.is_dynamo_compiling():
        from torch._dynamo.comptime import comptime

        comptime(_while_compiling)
    else:
        _warn(tensors, axes)


def _while_compiling(caller: Any) -> None:
    """Dynamo runs this instead of tracing it, and shows it the variables of `warn_of_shapes`."""
    proxies = caller.get_local("tensors").as_proxy()
    fakes = [None if each is None else each.node.meta["example_value"] for each in proxies]
    _warn(fakes, caller.get_local("axes").as_python_constant())


def _warn(tensors: Sequence[Tensor | None], axes: Sequence[int]) -> None:
    shapes = [None if each is None else list(map(_example, each.shape)) for each in tensors]
    if all(isinstance(size, int) for shape in shapes for size in shape or ()):
        _ambiguity.warn_of_shapes(shapes[0], axes, shapes[1:5], shapes[5:])


def _example(size: Any) -> Any:
    """The size in the traced example, which ties no graph to it. None if it depends on data."""
    return size.node.hint if isinstance(size, torch.SymInt) else size
