"""The operators' default overloads, which programs exported by softlight 0.1 hold.

Their schemas may never change. Each is only another spelling of a packed call, and so has that
call's kernels, derivatives and rule for vmap. A result that a call lacks is an empty tensor.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from softlight._frontends.call import Call
from softlight._frontends.tables import FAMILIES
from softlight._frontends.torch import private
from softlight._frontends.torch.operators import library
from softlight._frontends.torch.overloads import call_operator
from softlight._frontends.torch.rules import RULES
from softlight._frontends.torch.symbols import describe_traced
from softlight._frontends.torch.tensors import dtype_name, operand, unserved_device

_SCORES = (
    "Tensor? bias, Tensor? second_bias, Tensor? row_temperature, Tensor? row_sink, Tensor? mask, "
    "Tensor? lengths, Scalar scale, Scalar? softcap, Scalar temperature, Scalar? sink, "
    "bool causal, SymInt[]? window, SymInt? diagonal"
)
_DENSE = (
    f"{_SCORES}, Tensor? seed, SymInt[]? philox, Scalar dropout, str operation, int[]? dim, "
    "str empty, bool batch_invariant, ScalarType? dtype"
)
_LOSS = (
    f"Tensor logits, Tensor? target, Tensor? weight, {_SCORES}, bool is_cross_entropy, int dim, "
    "int ignore_index, float label_smoothing, float z_loss, bool entropy, bool return_lse, "
    "bool batch_invariant"
)
_SEGMENTS = (
    "Tensor? offsets, Tensor? index, SymInt? num_segments, Tensor? groups, "
    "int dim, bool log, Scalar scale, Scalar temperature, ScalarType? dtype"
)
_SUMMED = ("bias", "second_bias", "row_temperature", "row_sink")


def _call(name: str, given: dict[str, Any], backward: bool = False) -> Call:
    """Of those among `given` that have a name in the table."""
    family = FAMILIES[name]
    flags = given.get("wanted", [False] * len(_SUMMED))
    call = Call(family, {}, {}, backward, tuple(_only(_SUMMED, flags)))
    for key, value in given.items():
        kind = family.kinds.get(key)
        if isinstance(value, Tensor):
            call.arrays[key] = operand(value, key, family.arrays[key].holds, value)
        elif kind is not None and value is not False and (value is not None or key == "dim"):
            convert: Any = {"dtype": dtype_name, "number": torch.sym_float}.get(kind, lambda v: v)
            call.options[key] = convert(value)
    return call


def _only(names: Sequence[str], flags: Sequence[bool]) -> list[str]:
    return [name for name, flag in zip(names, flags, strict=True) if flag]


def _run(call: Call, names: Sequence[str]) -> tuple[Tensor, ...]:
    outputs = [output.name for output in describe_traced(call).outputs]
    found = dict(zip(outputs, call_operator(call), strict=True))
    return tuple(found[name] if name in found else call.source().new_empty(0) for name in names)


def _softmax(**given: Any) -> tuple[Tensor, ...]:
    names = ("lse", "") if given["operation"] == "logsumexp" else ("y", "lse")
    return _run(_call("dense", given), names)


def _softmax_backward(grad: Tensor, saved: Tensor, from_y: bool, **given: Any) -> Any:
    given["y" if from_y else "x"] = saved
    given["grad_lse" if given["operation"] == "logsumexp" else "grad_y"] = grad
    return _run(_call("dense", given, True), [f"grad_{name}" for name in ("x", *_SUMMED)])


def _loss_call(given: dict[str, Any], backward: bool) -> Call:
    if not given["is_cross_entropy"]:
        given |= {"operation": "log_probs", "index": given["target"], "target": None}
    given |= {"reduction": "none", "return_entropy": given.pop("entropy")}
    return _call("loss", given, backward)


def _loss(**given: Any) -> tuple[Tensor, ...]:
    call = _loss_call(given, False)._replace(wanted=("logits",))
    return _run(call, ("loss", "entropy", "lse", "state"))


def _loss_backward(grad: Tensor | None, **given: Any) -> tuple[Tensor, ...]:
    call = _loss_call(given | {"grad_loss": grad}, True)
    return _run(call, [f"grad_{name}" for name in ("logits", *_SUMMED)])


def _segments(grad: Tensor | None = None, **given: Any) -> Tensor:
    call = _call("segments", given | {"grad_y": grad}, grad is not None)
    return call_operator(call, RULES["segments"].needs_host(call))[0]


def _dropout_mask(**given: Any) -> Tensor:
    return call_operator(_call("dropout_mask", given))[0]


_OPERATORS: dict[str, Callable[..., Any]] = {
    f"softmax(Tensor x, {_DENSE}, bool keepdim, bool return_lse) -> (Tensor, Tensor)": _softmax,
    f"softmax_backward(Tensor grad, Tensor saved, Tensor? grad_lse, {_DENSE}, bool from_y, "
    "bool[] wanted) -> (Tensor, Tensor, Tensor, Tensor, Tensor)": _softmax_backward,
    "dropout_mask(Tensor like, Scalar p, Tensor? seed, SymInt[]? philox, bool packed) "
    "-> Tensor": _dropout_mask,
    f"loss({_LOSS}) -> (Tensor, Tensor, Tensor, Tensor)": _loss,
    "loss_backward(Tensor? grad, Tensor? grad_entropy, Tensor? grad_lse, Tensor state, "
    f"bool[] wanted, {_LOSS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)": _loss_backward,
    f"segment_softmax(Tensor values, {_SEGMENTS}) -> Tensor": _segments,
    f"segment_softmax_backward(Tensor grad, Tensor y, {_SEGMENTS}) -> Tensor": _segments,
}


def _refuse(**given: Any) -> None:
    raise next(unserved_device(each, name) for name, each in given.items() if torch.is_tensor(each))


def _by_name(function: Callable[..., Any], names: Sequence[str], *arguments: Any) -> Any:
    return function(**dict(zip(names, arguments, strict=True)))


@functools.cache
def define_all() -> None:
    for schema, function in _OPERATORS.items():
        op = getattr(torch.ops.softlight, library.define(schema, tags=torch.Tag.pt2_compliant_tag))
        names = private.parameter_names(op.default)
        kernel = functools.partial(_by_name, function, names)
        for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
            library.impl(op.default, private.hidden_from_dynamo(kernel), key)
        for key in ("XPU", "MPS"):
            library.impl(op.default, functools.partial(_by_name, _refuse, names), key)
