"""The entry point for calls on tensors that the extension's shortcut did not handle.

Dynamo can trace this.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from softlight._frontends import patterns, projection
from softlight._frontends.binding import bind
from softlight._frontends.call import Call, returned
from softlight._frontends.signature import Signature
from softlight._frontends.torch import autograd, operators, private, projected, sparse
from softlight._frontends.torch.autograd import eager
from softlight._frontends.torch.rules import RULES
from softlight._frontends.torch.symbols import describe_traced, parse_options
from softlight._frontends.torch.tensors import (
    INTEGERS,
    TYPE_NAMES,
    check_memory,
    framework,
    library,
    operand,
    readable,
    records,
    with_autocast,
)

__all__ = ["PLAIN_TYPES", "call", "eager", "prepare_index"]

PLAIN_TYPES = (Tensor, torch.nn.Parameter)

operators.define_all()
projected.define_operators()


def call(signature: Signature, given: dict[str, Any]) -> Any:
    options = parse_options(signature, given)
    if sides := projection.projections(signature, given):
        stand_ins = {name: projected.stand_in(each) for name, each in sides.items()}
        return returned(projected.run(bound_call(signature, given | stand_ins, options), sides))
    for name in ("x", "y", "undropped") if signature.family.name == "dense" else ():
        # Jagged tensors are among these.
        if (
            name in given
            and isinstance(given[name], Tensor)
            and given[name].layout != torch.strided
        ):
            return sparse.call(signature, given, options)
    return returned(run(bound_call(signature, given, options), signature.arrays.get("out", "")))


def bound_call(signature: Signature, given: dict[str, Any], options: dict[str, Any]) -> Call:
    """Binds a call, and adds what PyTorch adds to a forward call: autocast and a seed."""
    lead = given[signature.lead]
    if not signature.backward and given.get("dtype") is not None and lead.dtype in INTEGERS:
        given = {**given, signature.lead: lead.double()}
    bound = bind(library, signature, given, options)
    for name, tensor in bound.arrays.items():
        if bound.family.arrays[name].gradient == "refused" and records(tensor):
            own = bound.family.arrays[name].keyword
            raise ValueError(
                f"{own} requires grad, but this call gives it none; give {own}.detach()"
            )
    if signature.backward:
        return bound
    if given.get("out") is None:
        bound = with_autocast(bound)
    # The extension draws the same numbers for an eager call.
    draws = options.get("dropout", 0) != 0 or bound.family.name == "sample"
    if draws and given.get("seed") is None and autograd.is_traced(bound):
        # The seed stays on the device, so nothing waits and each CUDA graph replay draws a new one.
        bound = bound.with_arrays(seed=torch.randint(2**63 - 1, (2,), device=lead.device))
    return bound


def run(bound: Call, out_name: str = "") -> Sequence[Tensor]:
    """`out_name` is the table's name for `out`, if the call may have one."""
    out = bound.arrays.get(out_name)
    is_traced = autograd.is_traced(bound)
    if is_traced and not torch.compiler.is_dynamo_compiling():  # Dynamo's fake kernel checks
        describe_traced(bound)
    if out is not None and records(*bound.arrays.values()):
        raise ValueError(
            "out was given while autograd records this call; leave it out, or use torch.no_grad()"
        )
    if not is_traced:
        if out is not None:
            _check_writable(out)
        return autograd.run(bound)
    if out is not None:
        return _copied(bound, out_name)
    if private.in_transform():
        return RULES[bound.family.name].row_by_row(bound, autograd.run)
    return autograd.run(bound)


def _check_writable(out: Tensor) -> None:
    check_memory(out, "out")
    if private.is_zero_tensor(out):
        raise ValueError("out has no memory")
    if out.is_neg():
        raise ValueError("out has its negative bit set; give out.resolve_neg() or a new tensor")
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise ValueError("out is an inference tensor; it can be written only in inference mode")


def _copied(bound: Call, out_name: str) -> Sequence[Tensor]:
    """Runs a traced call and copies its result to `out`, since operators write to no argument.

    With `accumulate`, the result stays in f32 or wider until it has been added.
    """
    arrays, options = dict(bound.arrays), dict(bound.options)
    out, accumulates = arrays.pop(out_name), options.pop("accumulate", False)
    plain, dtype = bound._replace(options=options, arrays=arrays), TYPE_NAMES[out.dtype]
    source = plain.source()
    if options.get("dtype", dtype) != dtype or (out.shape, out.device) != (
        source.shape,
        source.device,
    ):
        describe_traced(bound)  # raises the reason
    if accumulates:
        dtype = "f64" if torch.float64 in (source.dtype, out.dtype) else "f32"
    if "dtype" in bound.family.kinds:
        plain = plain.with_options(dtype=dtype)
    first, *others = autograd.run(plain)
    if accumulates and options.get("return_undropped"):
        others = [*others[:-1], others[-1].to(out.dtype)]
    return [out.copy_(first + out if accumulates else first), *others]


@torch.inference_mode(False)  # autograd could not save groups that were made in inference mode
def prepare_index(index: Tensor, num_segments: Any) -> tuple[Tensor, Any]:
    if torch.compiler.is_dynamo_compiling() or eager.is_traced((index,)):
        raise NotImplementedError("an index cannot be prepared under a tracer; do it beforehand")
    own = readable(operand(index, "index", "integers", index), "index").clone()
    return own, patterns.group_index(framework, own, num_segments)
