"""Segments of JAX arrays, with their gradient."""

import functools
from typing import Any, NoReturn, TypeAlias

import jax

from softlight._core import sparse
from softlight._frontends.jax import ffi
from softlight._frontends.jax.arrays import operand, readable
from softlight._frontends.patterns import Call, Segments

# The handler's attributes for the forward and the backward call, in a form that `jit` can hash.
_Attributes: TypeAlias = tuple[tuple[tuple[str, ffi.Attribute], ...], ...]


def forward(call: Call, segments: Segments, values: Any) -> Any:
    arrays = readable(values, "values"), *segments.readable(operand, values)[:2]
    return _jitted_forward(_attributes(call, segments), *arrays)


def backward(call: Call, segments: Segments, grad: Any, y: Any) -> Any:
    saved = readable(y, "y"), *segments.readable(operand, y)[:2]
    return _jitted_pull_back(_attributes(call, segments), saved, readable(grad, "grad"))[0]


def prepare(segments: Segments) -> NoReturn:
    raise TypeError("index is a JAX array; one of PyTorch, NumPy or CuPy can be prepared")


def _attributes(call: Call, segments: Segments) -> _Attributes:
    if segments.groups is not None:
        raise TypeError("index is a PreparedIndex; with JAX values it must be an array")
    both = (sparse.describe(call, segments.number, backward) for backward in (False, True))
    return tuple(tuple(attributes.items()) for attributes in both)


def _forward(attributes: _Attributes, x: Any, offsets: Any, index: Any) -> Any:
    inputs = {"x": x, "offsets": offsets, "index": index}
    return ffi.call("segments", inputs, {"out": (x.shape, x.dtype)}, dict(attributes[0]))["out"]


def _forward_and_save(attributes: _Attributes, x: Any, offsets: Any, index: Any) -> Any:
    y = _forward(attributes, x, offsets, index)
    return y, (y, offsets, index)


def _pull_back(attributes: _Attributes, saved: Any, grad: Any) -> tuple[Any, None, None]:
    y, offsets, index = saved
    inputs = {"y": y, "grad": grad, "offsets": offsets, "index": index}
    dx = ffi.call("segments", inputs, {"out": (y.shape, y.dtype)}, dict(attributes[1]))["out"]
    return dx, None, None


_differentiable = jax.custom_vjp(_forward, nondiff_argnums=(0,))
_differentiable.defvjp(_forward_and_save, _pull_back)
_jitted_pull_back = jax.jit(_pull_back, static_argnums=0, inline=True)


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _jitted_forward(attributes: _Attributes, *arrays: Any) -> Any:
    return _differentiable(attributes, *ffi.vary_alike(*arrays))
