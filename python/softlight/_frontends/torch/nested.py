"""PyTorch's jagged nested tensors: segments along the ragged axis, dense rows along any other.

Dynamo can trace this.
"""

from typing import Any

import torch
from torch import Tensor

from softlight._frontends.call import Call
from softlight._frontends.patterns import SparseOptions
from softlight._frontends.tables import FAMILIES
from softlight._frontends.torch import autograd, private
from softlight._frontends.torch.tensors import INTEGERS, check_floats, dtype_name, with_autocast


def forward(options: SparseOptions, x: Any, dtype: Any) -> Any:
    call, values = _call(options, x, "x", dtype), _values(x)
    if dtype is not None and values.dtype in INTEGERS:
        values = values.double()
    check_floats(values, "x")
    return _like(x, autograd.run(with_autocast(call.with_arrays(**{call.family.first: values})))[0])


def backward(options: SparseOptions, grad: Any, saved: Any, from_x: bool, dtype: Any) -> Any:
    y = saved
    if from_x:
        y = forward(options, saved, torch.promote_types(saved.dtype, torch.float32))
        dtype = dtype or saved.dtype
    call = _call(options, y, "y", dtype)._replace(backward=True)
    if not isinstance(grad, Tensor) or grad.layout != torch.jagged or grad.shape != y.shape:
        raise ValueError(f"grad must be a jagged tensor of shape {tuple(y.shape)}, on its offsets")
    check_floats(y, "y")
    check_floats(grad, "grad")
    return _like(y, autograd.run(call.with_arrays(y=_values(y), grad_y=_values(grad)))[0])


def _call(options: SparseOptions, x: Any, name: str, dtype: Any) -> Call:
    """The call on `x.values()`, which has no batch axis. The caller adds the arrays."""
    if not -x.ndim <= options.dim < x.ndim:
        raise IndexError(f"dim {options.dim} is out of range; {name} has {x.ndim} axes")
    axis = options.dim % x.ndim
    if axis == 0:
        raise ValueError(f"dim {options.dim} is a nested tensor's batch axis; any other is allowed")
    shared: dict[str, Any] = {"scale": options.scale, "temperature": options.temperature}
    shared.update({} if dtype is None else {"dtype": dtype_name(dtype)})
    if axis != private.ragged_axis(x):
        operation = "log_softmax" if options.log else "softmax"
        return Call(FAMILIES["dense"], {**shared, "dim": (axis - 1,), "operation": operation}, {})
    # The sequences need not cover the values, so each gap becomes a segment too.
    bounds, size = _bounds(x), x.values().shape[axis - 1]
    offsets = torch.cat([bounds.new_zeros(1), bounds, bounds.new_full((1,), size)])
    own = {**shared, "dim": axis - 1, "log": options.log}
    return Call(FAMILIES["segments"], own, {"offsets": offsets})


def _bounds(x: Any) -> Tensor:
    """Where the sequences start and end, in order."""
    offsets: Tensor = x.offsets()
    if x.lengths() is None:
        return offsets
    return torch.stack([offsets[:-1], offsets[:-1] + x.lengths()], 1).flatten()


def _values(x: Any) -> Tensor:
    """The values with the gaps between sequences zeroed, so a NaN there reaches no gradient."""
    values: Tensor = x.values()
    if x.lengths() is None:
        return values
    axis = private.ragged_axis(x) - 1
    places = torch.arange(values.shape[axis], device=values.device)
    holes = torch.searchsorted(_bounds(x), places, right=True) % 2 == 0
    return values.masked_fill(holes.view(-1, *[1] * (values.ndim - axis - 1)), 0)


def _like(x: Any, values: Tensor) -> Any:
    # The same offsets give the same ragged size, and the cached lengths spare later calls a sync.
    return torch.nested.nested_tensor_from_jagged(
        values, x.offsets(), x.lengths(), private.ragged_axis(x), *private.cached_lengths(x)
    )
