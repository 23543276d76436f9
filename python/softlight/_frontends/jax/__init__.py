"""The front end for JAX arrays and tracers."""

from typing import Any

from softlight._core import Request
from softlight._core import jax as extension
from softlight._frontends import binding as _operands
from softlight._frontends.jax import dense
from softlight._frontends.jax.arrays import as_array, library, readable, result_type, seed_words


def forward(request: Request, x: Any, dtype: Any, out: Any) -> Any:
    x = readable(x, "x")
    call, operands = _describe(request, x, dtype, out)
    return dense.forward(call, x, *operands)


def backward(request: Request, grad: Any, y: Any, x: Any, dtype: Any, out: Any) -> Any:
    extension.check_saved(request, y, x)
    name = "y" if x is None else "x"
    source = readable(y if x is None else x, "undropped" if request.return_undropped else name)
    call, operands = _describe(request, source, dtype, out)
    return dense.backward(call, {name: source, "grad": readable(grad, "grad")}, *operands)


def dropout_mask(like: Any, p: Any, seed: Any, packed: bool) -> Any:
    seed = _operands.seed_for(library, seed, like)
    dropout, pair = extension.parse_mask_call(p, seed)
    words = seed if pair is None else seed_words(pair)
    return dense.dropout_mask(dropout, bool(packed), as_array(like, "like"), words)


def _describe(request: Request, source: Any, dtype: Any, out: Any) -> tuple[dense.Call, Any]:
    if out is not None:
        raise ValueError("out was given, but JAX arrays cannot be written to; leave it out")
    facts = extension.describe(request, source.shape)
    operands = _operands.gather(library, request, source) or _operands.NONE
    # As an array, so that each new seed does not have XLA compile again.
    if (pair := facts.pop("seed")) is not None:
        operands = (*operands[: _operands.SEED], seed_words(pair))
    call = dense.Call(
        attributes=tuple(facts.pop("attributes").items()),
        return_undropped=request.return_undropped,
        needs_x=request.needs_x,
        source_type=source.dtype,
        result_type=result_type(dtype, source.dtype),
        **facts,
    )
    return call, operands
