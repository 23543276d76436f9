"""PyTorch's jagged nested tensors: segments along the ragged axis, dense rows along any other."""

from typing import Any

import torch
from torch import Tensor

import softlight
from softlight._frontends.patterns import Call, Segments
from softlight._frontends.torch.tensors import INTEGERS
from softlight._sparse import operators, torch_segments
from softlight._tracing import is_traced


def traced(name: str, x: Any, dim: Any, scale: float, temperature: float, dtype: Any) -> Any:
    """For a tracer, which has no Request to give."""
    if not isinstance(dim, int):
        raise ValueError(f"dim is {dim}; for a sparse or nested array it must be one axis")
    if isinstance(temperature, (Tensor, list, tuple)):
        raise ValueError(
            "a temperature array was given with a sparse or nested array; give a number"
        )
    sign = -1 if name == "softmin" else 1
    return forward(Call(dim, name == "log_softmax", sign * scale, temperature), x, dtype)


def forward(call: Call, x: Any, dtype: Any) -> Any:
    call, values = _for_values(call, x, "x"), _values(x)
    if dtype is not None and values.dtype in INTEGERS:
        values = values.double()
    if call.dim != x._ragged_idx - 1:
        dense = softlight.log_softmax if call.log else softlight.softmax
        return _like(x, dense(values, call.dim, **_options(call, dtype)))
    run = operators.forward if is_traced(values) else torch_segments.forward
    return _like(x, run(call, _segments(x, values), values, dtype))


def backward(call: Call, grad: Any, y: Any, x: Any, dtype: Any) -> Any:
    if y is None:
        y = forward(call, x, torch.promote_types(x.dtype, torch.float32))
        dtype = dtype or x.dtype
    inner = _for_values(call, y, "y")
    if not isinstance(grad, Tensor) or grad.layout != torch.jagged or grad.shape != y.shape:
        raise ValueError(f"grad must be a jagged tensor of shape {tuple(y.shape)}, on its offsets")
    upstream, saved = _values(grad), _values(y)
    if inner.dim != y._ragged_idx - 1:
        dense = softlight.log_softmax_backward if call.log else softlight.softmax_backward
        return _like(y, dense(upstream, saved, inner.dim, **_options(call, dtype)))
    return _like(y, operators.backward(inner, _segments(y, saved), upstream, saved, dtype))


def _for_values(call: Call, x: Any, name: str) -> Call:
    """The values have no batch axis."""
    if not -x.ndim <= call.dim < x.ndim:
        raise IndexError(f"dim {call.dim} is out of range; {name} has {x.ndim} axes")
    if call.dim % x.ndim == 0:
        raise ValueError(f"dim {call.dim} is a nested tensor's batch axis; any other is allowed")
    return Call(call.dim % x.ndim - 1, call.log, call.scale, call.temperature)


def _options(call: Call, dtype: Any) -> dict[str, Any]:
    return {"scale": call.scale, "temperature": call.temperature, "dtype": dtype}


def _bounds(x: Any) -> Tensor:
    """Where the sequences start and end, in order."""
    offsets: Tensor = x.offsets()
    if x.lengths() is None:
        return offsets
    return torch.stack([offsets[:-1], offsets[:-1] + x.lengths()], 1).flatten()


def _values(x: Any) -> Tensor:
    """A hole may hold anything, and a NaN there must not come back as its gradient."""
    values: Tensor = x.values()
    if x.lengths() is None:
        return values
    axis = x._ragged_idx - 1
    places = torch.arange(values.shape[axis], device=values.device)
    holes = torch.searchsorted(_bounds(x), places, right=True) % 2 == 0
    return values.masked_fill(holes.view(-1, *[1] * (values.ndim - axis - 1)), 0)


def _segments(x: Any, values: Tensor) -> Segments:
    """The sequences need not cover the values, so each gap becomes a segment too."""
    bounds, size = _bounds(x), values.shape[x._ragged_idx - 1]
    return Segments(torch.cat([bounds.new_zeros(1), bounds, bounds.new_full((1,), size)]))


def _like(x: Any, values: Tensor) -> Any:
    # The same offsets give the same ragged size, and the cached lengths spare later calls a sync.
    return torch.nested.nested_tensor_from_jagged(
        values, x.offsets(), x.lengths(), x._ragged_idx, x._maybe_min_seqlen, x._maybe_max_seqlen
    )
