"""The dense calls for tracers and transforms: the way from a call's options to an operator.

Dynamo traces these functions, so there they make nothing of the extension's.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from softlight._axes import dim_or_axis
from softlight._core import Request, is_numeric_seed
from softlight._frontends import torch as _torch
from softlight._frontends.torch import ambiguity, operators
from softlight._frontends.torch.kernels import check_same_shape, concrete
from softlight._frontends.torch.operands import draw_seed
from softlight._frontends.torch.scores import Settings, gather, integer, number, split_seed
from softlight._frontends.torch.tensors import (
    INTEGERS,
    autocast_type,
    check_dense,
    check_floats,
    is_sparse,
    refuse_recording,
    result_type,
)
from softlight._routes import OPERATIONS


class Options(NamedTuple):
    """The arguments of a `Request`, after the operation."""

    dim: Any
    axis: Any
    score: tuple[Any, ...]
    batch_invariant: Any
    accumulate: Any
    empty: Any
    dropout: Any
    seed: Any
    return_lse: Any = False
    keepdim: Any = False
    return_undropped: Any = False


def forward(name: str, x: Tensor, dtype: Any, out: Any, options: Options) -> Any:
    if x.layout is torch.jagged:
        return _jagged(name, x, dtype, out, options)
    if is_sparse(x):
        return _torch.forward(Request(OPERATIONS[name], *options), x, dtype, out)
    _check_types(name, options)
    check_dense(x, "x")
    if dtype is not None and x.dtype in INTEGERS:
        x = x.double()
    check_floats(x, "x")
    if dtype is None and out is None:
        dtype = autocast_type(x)
    scores = gather(x, options.score)
    settings = _settings(name, x, _kernel_type(x, dtype, out, options), options)
    ambiguity.warn_of_shapes(x, settings.dim, scores, options.score[2])
    if settings.dropout != 0 and options.seed is None:
        settings = settings._replace(seed=draw_seed(x))
    if out is not None:
        refuse_recording(out, x, *scores[:4])
    return_lse, return_undropped = bool(options.return_lse), bool(options.return_undropped)
    # Inside a transform, a sink need not show that it will get a gradient.
    saves_sink = (
        scores.row_sink is not None
        and torch.is_grad_enabled()
        and operators.y_is_enough(scores, settings, return_undropped)
    )
    if return_undropped or saves_sink:
        flags = return_lse, return_undropped, saves_sink
        y, lse, undropped, _ = operators.softmax_extended(x, *scores, *settings, *flags)
    else:
        y, lse = operators.softmax(x, *scores, *settings, bool(options.keepdim), return_lse)
    y = _written(y, out, options)
    if return_undropped:
        return (y, lse, undropped.to(y.dtype)) if return_lse else (y, undropped.to(y.dtype))
    return (y, lse) if return_lse else y


def backward(
    name: str, grad: Tensor, y: Any, x: Any, dtype: Any, out: Any, options: Options
) -> Any:
    if is_sparse(y) or is_sparse(x):
        return _torch.backward(Request(OPERATIONS[name], *options), grad, y, x, dtype, out)
    _check_types(name, options)
    saved = operators.check_saved(y, x, options.dropout, options.return_undropped)
    check_dense(grad, "grad")
    check_floats(grad, "grad")
    scores = gather(saved, options.score)
    settings = _settings(name, saved, _kernel_type(saved, dtype, out, options), options)
    ambiguity.warn_of_shapes(saved, settings.dim, scores, options.score[2])
    if out is not None:
        refuse_recording(out, grad, saved, *scores[:4])
    results = operators.softmax_backward(
        grad, saved, None, *scores, *settings, x is None, [False] * 4
    )
    return _written(results[0], out, options)


def dropout_mask(like: Tensor, p: Any, seed: Any, packed: bool) -> Any:
    check_dense(like, "like")
    if seed is None:
        raise ValueError("seed is missing; give an integer, a pair of them or an int64 array")
    if not torch.compiler.is_dynamo_compiling():
        is_numeric_seed(concrete(seed))  # refuses a number that is no seed
    array, philox = split_seed(seed, like)
    return operators.dropout_mask(like.detach(), number(p, "p"), array, philox, bool(packed))


def _check_types(name: str, options: Options) -> None:
    """Under Dynamo, the operator's schema has to do."""
    if not torch.compiler.is_dynamo_compiling():
        dim, axis, score, *others = concrete(tuple(options))
        Request(OPERATIONS[name], dim, axis, tuple(score), *others)


def _dim(options: Options) -> Any:
    return dim_or_axis(options.dim, options.axis, -1)


def _settings(name: str, like: Tensor, dtype: torch.dtype | None, options: Options) -> Settings:
    dim = _dim(options)
    if dim is not None:
        dim = [integer(axis) for axis in (dim if isinstance(dim, (list, tuple)) else [dim])]
    seed, philox = split_seed(options.seed, like)
    dropout = number(options.dropout, "dropout")
    return Settings(
        seed, philox, dropout, name, dim, options.empty, bool(options.batch_invariant), dtype
    )


def _kernel_type(source: Tensor, dtype: Any, out: Any, options: Options) -> Any:
    """The type of the operator's result. What is added to `out` must not be rounded before."""
    if dtype is not None:
        result_type(dtype)
    if out is None:
        if options.accumulate:
            raise ValueError("accumulate is set, but out is None; give the array to add to")
        return dtype
    check_dense(out, "out")
    check_floats(out, "out")
    check_same_shape(out, "out", source)
    if out.device != source.device:
        raise ValueError(
            f"out is on {out.device}; it must be with the call's other arrays, on {source.device}"
        )
    if dtype is not None and dtype != out.dtype:
        raise TypeError(f"dtype is {dtype} but out holds {out.dtype}; they must agree")
    if not options.accumulate:
        return out.dtype
    return torch.float64 if torch.float64 in (source.dtype, out.dtype) else torch.float32


def _written(result: Tensor, out: Any, options: Options) -> Any:
    if out is None:
        return result
    return out.copy_(result + out if options.accumulate else result)


def _jagged(name: str, x: Tensor, dtype: Any, out: Any, options: Options) -> Any:
    from softlight._frontends.torch import nested

    scale, softcap, bias, temperature, sink, mask, lengths, causal, window, diagonal = options.score
    arrays = softcap, bias, sink, mask, lengths, window, diagonal, options.seed, out
    flags = causal, options.batch_invariant, options.accumulate, options.dropout, options.return_lse
    if (
        any(each is not None for each in arrays)
        or any(flags)
        or options.return_undropped
        or options.empty != "zero"
        or name == "logsumexp"
    ):
        # The front end of such tensors says which of these it refuses.
        return _torch.forward(Request(OPERATIONS[name], *options), x, dtype, out)
    return nested.traced(name, x, _dim(options), scale, temperature, dtype)
