"""The operators' default overloads, which programs written for softlight 0.1 call by name.

Their schemas must never change. Each decomposes into a packed call, and so shares that call's
kernels, derivatives and vmap rule. A result that the call does not produce is an empty tensor.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from softlight._frontends.call import Call, returned
from softlight._frontends.tables import FAMILIES, gradient_of
from softlight._frontends.torch import private, saving
from softlight._frontends.torch.overloads import call_operator, library, packet_of
from softlight._frontends.torch.rules import RULES
from softlight._frontends.torch.symbols import describe_traced, example_shapes
from softlight._frontends.torch.tensors import DTYPES, dtype_name, operand, unserved_device

_SCORES = (
    "Tensor? bias, Tensor? second_bias, Tensor? row_temperature, Tensor? row_sink, Tensor? mask, "
    "Tensor? lengths, Scalar scale, Scalar? softcap, Scalar temperature, Scalar? sink, "
    "bool causal, SymInt[]? window, SymInt? diagonal"
)
_SEED = "Tensor? seed, SymInt[]? philox"
_DENSE = (
    f"{_SCORES}, {_SEED}, Scalar dropout, str operation, int[]? dim, "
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
_GRADIENTS = "(Tensor, Tensor, Tensor, Tensor, Tensor)"
# For each family, the forward operator's schema, then the backward one's if there is one.
_SCHEMAS = {
    "dense": (
        f"softmax(Tensor x, {_DENSE}, bool keepdim, bool return_lse) -> (Tensor, Tensor)",
        f"softmax_backward(Tensor grad, Tensor saved, Tensor? grad_lse, {_DENSE}, bool from_y, "
        f"bool[] wanted) -> {_GRADIENTS}",
    ),
    "dropout_mask": (f"dropout_mask(Tensor like, Scalar p, {_SEED}, bool packed) -> Tensor",),
    "loss": (
        f"loss({_LOSS}) -> (Tensor, Tensor, Tensor, Tensor)",
        "loss_backward(Tensor? grad, Tensor? grad_entropy, Tensor? grad_lse, Tensor state, "
        f"bool[] wanted, {_LOSS}) -> {_GRADIENTS}",
    ),
    "segments": (
        f"segment_softmax(Tensor values, {_SEGMENTS}) -> Tensor",
        f"segment_softmax_backward(Tensor grad, Tensor y, {_SEGMENTS}) -> Tensor",
    ),
}
# Options that a schema may lack and still express the call.
_IMPLIED = ("operation", "reduction", "keepdim", "return_lse", "inplace_backward", "any_width")


def _table_names(family: str, operation: str | None, from_y: bool) -> dict[str, str]:
    """Maps the schema's parameter names to the table's, where they differ."""
    if family == "loss":
        target = "target" if operation == "cross_entropy" else "index"
        return {"grad": "grad_loss", "entropy": "return_entropy", "target": target}
    if operation == "logsumexp":
        return {"grad": "grad_lse", "grad_lse": "", "saved": "y" if from_y else "x"}
    return {"grad": "grad_y", "saved": "y" if from_y else "x"}


def _result_names(call: Call, outputs: Sequence[str]) -> Sequence[str]:
    if call.family.name in ("segments", "dropout_mask"):
        return outputs
    if call.backward:
        return [gradient_of(name) for name in (call.family.first, *_SUMMED)]
    if call.family.name == "loss":
        return "loss", "entropy", "lse", "state"
    return ("lse", "") if call.option("operation") == "logsumexp" else ("y", "lse")


def _decomposed(name: str, backward: bool, parameters: Sequence[str], *arguments: Any) -> Any:
    given = dict(zip(parameters, arguments, strict=True))
    family, flags = FAMILIES[name], given.get("wanted", [False] * len(_SUMMED))
    wanted = [each for each, flag in zip(_SUMMED, flags, strict=True) if flag]
    if name == "loss":
        operation = "cross_entropy" if given["is_cross_entropy"] else "log_probs"
        given |= {"operation": operation, "reduction": "none"}
        wanted += [] if backward else ["logits"]  # for the state
    names = _table_names(name, given.get("operation"), given.get("from_y", False))
    call = Call(family, {}, {}, backward, tuple(wanted))
    for parameter, value in given.items():
        key = names.get(parameter, parameter)
        kind = family.kinds.get(key)
        if key and isinstance(value, Tensor):
            call.arrays[key] = operand(value, key, family.arrays[key].holds, value)
        elif kind is not None and value is not False and (value is not None or key == "dim"):
            convert: Any = {"dtype": dtype_name, "number": torch.sym_float}.get(kind, lambda v: v)
            call.options[key] = convert(value)
    found = _with_whole_state(call) if name == "loss" and not backward else _run(call)
    listed = _result_names(call, list(found))
    return returned([found[at] if at in found else call.source().new_empty(0) for at in listed])


def _run(call: Call) -> dict[str, Tensor]:
    outputs = [output.name for output in describe_traced(call).outputs]
    results = call_operator(call, RULES[call.family.name].needs_host(call))
    return dict(zip(outputs, results, strict=True))


def _with_whole_state(call: Call) -> dict[str, Tensor]:
    """Runs a loss whose state is a result, and so must not depend on the width being symbolic.

    Rows of few classes write no records, so their state is set to 0.
    """
    found = _run(call.with_options(any_width=True))
    flat: Any = describe_traced(call).outputs[-1].flat
    if least_recorded := flat[-1]:
        smaller: Any = torch.sym_min
        is_written = smaller(call.source().shape[call.option("dim")] // least_recorded, 1)
        if type(is_written) is not int or not is_written:
            found["state"] = found["state"] * is_written
    return found


def shown(call: Call) -> list[Tensor] | None:
    """Runs a call through its default overload, which a program's modes and subclasses expect.

    It runs below autograd. Returns None if nothing watches the call, or if no schema can express
    it.
    """
    family, defaults = call.family, call.family.defaults
    if call.reduces() or family.name not in _SCHEMAS or not _watchers(call):
        return None
    op, given = packet_of(family, call.backward).default, defaults | call.options | call.arrays
    names = _table_names(family.name, given.get("operation"), "y" in given)
    keys = [names.get(parameter, parameter) for parameter in private.parameter_names(op)]
    others = (call.options | call.arrays).keys() - {*keys, *_IMPLIED}
    outputs = {output.name: output for output in describe_traced(call).outputs}
    listed = _result_names(call, list(outputs))
    if {*outputs} - {*listed} or any(
        at in call.arrays or given[at] != defaults[at] for at in others
    ):
        return None
    given |= {
        "dtype": DTYPES.get(given.get("dtype", "")),
        "from_y": "y" in given,
        "is_cross_entropy": given.get("operation") == "cross_entropy",
        "wanted": [name in call.wanted for name in _SUMMED],
    }
    results = op(*map(given.get, keys))
    found = dict(zip(listed, [results] if isinstance(results, Tensor) else results, strict=True))
    # The saved tensors must be the same with or without a watcher.
    if "state" in outputs and outputs["state"].shape(example_shapes(call)) == (0,):
        found["state"] = found["state"].new_empty(0)
    return [found[at] for at in outputs]


def _watchers(call: Call) -> list[Any]:
    return [] if private.in_transform() else private.watchers(call.arrays.values())


def is_expected(call: Call) -> bool:
    """Whether a forward call should take a form that `shown` can express.

    That form saves different tensors. A checkpoint's two runs must save the same ones, so a mode
    that may surround only one run does not count.
    """
    found = _watchers(call)
    in_both = (isinstance(each, Tensor) or saving.is_of_checkpoint(type(each)) for each in found)
    return any(in_both) if saving.saves_through_hooks() else bool(found)


def is_expected_in_inference(call: Call) -> bool:
    """The same for inference, where no autograd kernel runs to choose the overload."""
    skips = torch.is_inference_mode_enabled() or all(map(Tensor.is_inference, call.arrays.values()))
    return skips and bool(_watchers(call))


def _refuse(parameters: Sequence[str], *arguments: Any) -> None:
    given = zip(parameters, arguments, strict=True)
    raise next(unserved_device(each, name) for name, each in given if torch.is_tensor(each))


def define_all() -> None:
    for family, schemas in _SCHEMAS.items():
        for backward, schema in zip((False, True), schemas, strict=False):
            library.define(schema, tags=torch.Tag.pt2_compliant_tag)
            op = packet_of(FAMILIES[family], backward).default
            names = private.parameter_names(op)
            kernel = functools.partial(_decomposed, family, backward, names)
            for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
                library.impl(op, private.hidden_from_dynamo(kernel), key)
            for key in ("XPU", "MPS"):
                library.impl(op, functools.partial(_refuse, names), key)
