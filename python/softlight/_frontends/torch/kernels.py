"""The dense operators on tensors with values, and on those with only shapes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import is_contiguous_or_false

from softlight._core import Request
from softlight._core.torch import check_shapes
from softlight._frontends.torch.scores import Scores, Settings, arithmetic_type, row_axes
from softlight._frontends.torch.tensors import DTYPES, framework
from softlight._routes import OPERATIONS


def concrete(value: Any) -> Any:
    """With a harmless number for each symbolic one, which only the kernel can judge."""
    if type(value) in (tuple, list):
        return [concrete(each) for each in value]
    return {torch.SymInt: 1, torch.SymFloat: 0.5, torch.SymBool: True}.get(type(value), value)


def forward(
    x: Tensor, scores: Scores, settings: Settings, keepdim: bool, return_lse: bool
) -> tuple[Tensor, Tensor]:
    request = _request(scores, settings, return_lse, keepdim)
    dtype = None if settings.dtype is None else DTYPES[settings.dtype]
    result = framework.forward(request, x, dtype, None, (*scores[:6], settings.seed))
    if return_lse:
        return result[0], _laid_out(result[1], x, settings, False)
    if settings.operation == "logsumexp":
        result = _laid_out(result, x, settings, keepdim)
    return result, x.new_empty(0)


def fake_forward(
    x: Tensor, scores: Scores, settings: Settings, keepdim: bool, return_lse: bool
) -> tuple[Tensor, Tensor]:
    _check(x, scores, settings)
    dtype = settings.dtype or x.dtype
    if settings.operation == "logsumexp":
        return _per_row(x, settings, keepdim, dtype), x.new_empty(0)
    y = torch.empty_like(x, dtype=dtype)
    if not return_lse:
        return y, x.new_empty(0)
    return y, _per_row(x, settings, False, arithmetic_type(x, y))


def extended_forward(
    x: Tensor, scores: Scores, settings: Settings, *flags: bool
) -> tuple[Tensor, ...]:
    """y; then lse, the undropped result and the sink's probability, each where its flag is set."""
    return_lse, return_undropped, return_sink = flags
    request = _request(scores, settings, return_lse, False, return_undropped)
    dtype = None if settings.dtype is None else DTYPES[settings.dtype]
    found = framework.forward(request, x, dtype, None, (*scores[:6], settings.seed), return_sink)
    results = iter(found if any(flags) else [found])
    return (
        next(results),
        _laid_out(next(results), x, settings, False) if return_lse else x.new_empty(0),
        next(results) if return_undropped else x.new_empty(0),
        _laid_out(next(results), x, settings, False) if return_sink else x.new_empty(0),
    )


def fake_extended_forward(
    x: Tensor, scores: Scores, settings: Settings, *flags: bool
) -> tuple[Tensor, ...]:
    return_lse, return_undropped, return_sink = flags
    y, lse = fake_forward(x, scores, settings, False, return_lse)
    return (
        y,
        lse,
        torch.empty_like(x, dtype=y.dtype) if return_undropped else x.new_empty(0),
        _per_row(x, settings, False, arithmetic_type(x, y, *scores[:4]))
        if return_sink
        else x.new_empty(0),
    )


def backward(
    grad: Tensor,
    saved: Tensor,
    grad_lse: Tensor | None,
    scores: Scores,
    settings: Settings,
    from_y: bool,
    wanted: Sequence[bool],
    sink_probability: Tensor | None = None,
) -> tuple[Tensor, ...]:
    others = _gradients(saved, scores, wanted)
    targets = [gradient if wants else None for gradient, wants in zip(others, wanted, strict=True)]
    y, x = (saved, None) if from_y else (None, saved)
    dtype = None if settings.dtype is None else DTYPES[settings.dtype]
    operands = *scores[:6], settings.seed, *targets, sink_probability
    request = _request(scores, settings, False, False, from_y)  # a saved y is from before dropout
    return framework.backward(request, grad, y, x, grad_lse, dtype, None, operands), *others


def fake_backward(
    grad: Tensor,
    saved: Tensor,
    _grad_lse: Tensor | None,
    scores: Scores,
    settings: Settings,
    _from_y: bool,
    wanted: Sequence[bool],
    _sink_probability: Tensor | None = None,
) -> tuple[Tensor, ...]:
    _check(saved, scores, settings, grad)
    if settings.operation != "logsumexp":
        check_same_shape(grad, "grad", saved)
    return torch.empty_like(saved, dtype=settings.dtype), *_gradients(saved, scores, wanted)


def check_same_shape(tensor: Tensor, name: str, like: Tensor) -> None:
    if tensor.shape != like.shape:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}; it must be {tuple(like.shape)}")


def _request(scores: Scores, settings: Settings, *flags: bool) -> Request:
    _, philox, dropout, name, dim, empty, batch_invariant, _ = settings
    options: Any = scores.numbers(), batch_invariant, False, empty, dropout, philox, *flags
    return Request(OPERATIONS[name], dim, ..., *options)


def _check(x: Tensor, scores: Scores, settings: Settings, grad: Tensor | None = None) -> None:
    """Refuses now what the kernel would. It alone can judge sizes that are symbolic."""
    for name, tensor in (*scores._asdict().items(), ("seed", settings.seed), ("grad", grad)):
        if isinstance(tensor, Tensor) and tensor.device != x.device:
            raise ValueError(
                f"{name.removeprefix('row_')} is on {tensor.device}; "
                f"it must be with the call's other arrays, on {x.device}"
            )
    shapes = [tensor.shape if isinstance(tensor, Tensor) else None for tensor in (x, *scores[:6])]
    if not all(isinstance(size, int) for shape in shapes for size in shape or ()):
        shapes = [None if shape is None else torch.Size([1] * len(shape)) for shape in shapes]
    numbers = Scores._make(concrete(tuple(scores))), Settings._make(concrete(tuple(settings)))
    check_shapes(_request(*numbers), shapes[0], tuple(shapes[1:]))


def _gradients(saved: Tensor, scores: Scores, wanted: Sequence[bool]) -> list[Tensor]:
    arrays: Any = scores[:4]
    return [
        array.new_empty(array.shape) if wants else saved.new_empty(0)
        for array, wants in zip(arrays, wanted, strict=True)
    ]


def _per_row(x: Tensor, settings: Settings, keepdim: bool, dtype: torch.dtype) -> Tensor:
    """One value for each row, with the axes in the order that they have in the memory of x."""
    dims = row_axes(settings.dim, x.ndim)
    axes = [axis for axis in range(x.ndim) if keepdim or axis not in dims]
    shape = [1 if axis in dims else x.shape[axis] for axis in axes]
    # A size may depend on data, and then no question about it has an answer.
    if is_contiguous_or_false(x):
        return x.new_empty(shape, dtype=dtype)
    pattern = torch.empty_strided(shape, [x.stride(axis) for axis in axes], device="meta")
    return torch.empty_like(pattern, dtype=dtype, device=x.device)


def _laid_out(result: Tensor, x: Tensor, settings: Settings, keepdim: bool) -> Tensor:
    """The extension may order axes of equal stride in another way than a graph was told."""
    if x.is_contiguous():
        return result
    promised = _per_row(x, settings, keepdim, result.dtype)
    return result if promised.stride() == result.stride() else promised.copy_(result)
