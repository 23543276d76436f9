"""Defines `torch.ops.softlight` for every tracer and transform; `overloads` says what is there.

PyTorch's `register_autograd` serves neither forward mode, where it gives zeros, nor torch.func. So
an operator has its own autograd kernel, which handles one level of a transform as ATen's do.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from softlight import _core
from softlight._frontends.call import Call, Output
from softlight._frontends.packed import pack, unpack
from softlight._frontends.tables import FAMILIES, Family
from softlight._frontends.torch import batching, overloads, private, saving
from softlight._frontends.torch import released_operators as released
from softlight._frontends.torch.autograd import Softlight, Tape
from softlight._frontends.torch.overloads import library
from softlight._frontends.torch.rules import RULES
from softlight._frontends.torch.rules.rules import refuse_tangents
from softlight._frontends.torch.symbols import describe_traced, example_shapes
from softlight._frontends.torch.tensors import DTYPES, TYPE_NAMES, records, unserved_device

_TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides


def _define(family: Family, backward: bool) -> None:
    name = family.operator + ("_backward" if backward else "")
    schema = "(Tensor[] arrays, str text, Scalar[] numbers, SymInt[]? integers) -> Tensor[]"
    library.define(f"{name}.packed_python{schema}", tags=_TAGS)
    packet = overloads.packet_of(family, backward)

    def of_call(rule: Any, *first: Any, leading: int = 0) -> Any:
        """A kernel that gives `rule` the call in place of its packed arguments."""

        def kernel(*given: Any) -> Any:
            return rule(*first, *given[:leading], unpack(family, backward, given[leading:]))

        return private.hidden_from_dynamo(kernel)

    for key in ("CPU", "CUDA"):
        library.impl(packet.packed_python, of_call(_in_python), key)
    for op in (packet.packed, packet.packed_python, packet.packed_kernel):
        library.impl(op, of_call(_refuse_device), "CompositeExplicitAutograd")
        torch.library.register_fake(op, of_call(_fake), lib=library)
    for op in (packet.packed, packet.packed_python):
        torch.library.register_vmap(op, of_call(batching.run, op, leading=2), lib=library)
        library.impl(op, of_call(batching.run_in_older_vmap), "Batched")
        library.impl(op, of_call(_autograd, op, leading=1), "Autograd", with_keyset=True)
    library.impl(packet.packed_kernel, torch.library.fallthrough_kernel, "Autograd")


def _in_python(call: Call) -> Any:
    rules = RULES[call.family.name]
    packed = pack(rules.on_host(call) if rules.needs_host(call) else call)
    return overloads.packet_of(call.family, call.backward).packed_kernel(*packed)


def _refuse_device(call: Call) -> None:
    for name, tensor in call.arrays.items():
        if not (tensor.is_cpu or tensor.is_cuda):
            raise unserved_device(tensor, name)
    raise TypeError("softlight's operators take dense tensors on the CPU or an NVIDIA GPU")


def _fake(call: Call) -> list[Tensor]:
    return [empty_output(output, call) for output in describe_traced(call).outputs]


def empty_output(output: Output, call: Call) -> Tensor:
    """With the strides that src/pytorch/operators.cpp gives."""
    like: Tensor = call.arrays[output.like]
    shape, dtype = output.shape(example_shapes(call)), DTYPES[output.dtype]
    if not (output.row_major or output.flat or output.without):
        return torch.empty_like(like, dtype=dtype)
    # A size may depend on data, and then no question about it has an answer.
    if output.row_major or output.flat or private.is_contiguous_or_false(like):
        return like.new_empty(shape, dtype=dtype)
    axes = [axis for axis in range(like.ndim) if output.keepdim or axis not in output.without]
    pattern = torch.empty_strided(shape, [like.stride(axis) for axis in axes], device="meta")
    return torch.empty_like(pattern, dtype=dtype, device=like.device)


def _autograd(op: Any, keys: Any, call: Call) -> list[Tensor]:
    if call.backward or call.wanted or not released.is_expected(call):
        return _recorded(op, keys, call)
    run = functools.partial(_recorded, op, keys, as_released=True)
    return list(RULES[call.family.name].row_by_row(call, run))


def _recorded(op: Any, keys: Any, call: Call, as_released: bool = False) -> list[Tensor]:
    # Only a node learns whether an argument has a tangent.
    if not private.follows_derivatives():
        return _below_autograd(op, keys, call)
    fields = call.family.arrays
    inputs = {
        name: tensor
        for name, tensor in call.arrays.items()
        if tensor.is_floating_point() and fields[name].gradient != "none"
    }
    described = describe_traced(call)
    asked = [output.name for output in described.outputs]
    wanted = tuple(name for name in call.family.inputs if name in inputs and records(inputs[name]))
    # A hidden result may take another size than in an eager call, unless the caller asked for it.
    if "any_width" in call.family.kinds and not (call.wanted or call.backward):
        widths = (call.source().shape[axis] for axis in described.row_axes)
        if any(type(size) is torch.SymInt for size in widths):
            call = call.with_options(any_width=True)
    if not call.backward:
        call = call._replace(wanted=tuple(dict.fromkeys((*call.wanted, *wanted))))
    kept = describe_traced(call).saved if call.wanted else ()  # forward mode alone needs nothing
    if as_released and "sink_probability" in kept:  # that overload has no such result
        call, kept = call._replace(wanted=()), tuple(call.arrays)
    names = [output.name for output in describe_traced(call).outputs]
    outputs = dict(zip(names, _below_autograd(op, keys, call), strict=True))
    results = {
        name: outputs[name]
        for name in asked
        if outputs[name].is_floating_point() and fields[name].role != "hidden"
    }
    if not (inputs and results):
        return [outputs[name] for name in asked]

    known = call.arrays | outputs
    saved = call.arrays if call.backward else {name: known[name] for name in kept}
    likes = {
        name: (known[name].shape, TYPE_NAMES[known[name].dtype])
        for name in (call.family.first, *wanted)
        if not call.backward and (name not in saved or name == call.family.first)
    }
    tape = Tape(call.family.name, call.options, wanted, list(saved), list(results), likes)
    node: Any = SoftlightBackwardOperator if call.backward else SoftlightOperator
    lent = [call, results]  # the node must keep no tensor but those that it saves
    try:
        with private.one_level():
            joined = node.apply(*inputs.values(), (tape, list(saved.values()), list(inputs), lent))
    finally:
        lent.clear()
    return [(outputs | dict(zip(results, joined, strict=True)))[name] for name in asked]


def _below_autograd(op: Any, keys: Any, call: Call) -> list[Tensor]:
    packet, packed = overloads.packet_of(call.family, call.backward), pack(call)
    if private.in_torch_compile():
        # A float that Dynamo took for a symbol, such as a module's attribute, is known by now.
        known = all(isinstance(number, (int, float)) for number in packed.numbers)
        if op is packet.packed or (known and not RULES[call.family.name].needs_host(call)):
            op = packet.packed_kernel
    with private.below_autograd():
        return released.shown(call) or op.redispatch(private.after_autograd(keys), *packed)


class SoftlightOperator(Softlight):
    """The eager calls' node, with forward mode. It takes every input that may have a tangent."""

    @staticmethod
    def forward(ctx: Any, *given: Any) -> Any:
        tape, saved, ctx.inputs, ctx.lent = given[-1]
        ctx.wanted = ctx.lent[0].wanted
        return Softlight.forward(ctx, (tape, tuple(saved), tuple(ctx.lent[1].values()), None))

    @staticmethod
    @private.hidden_from_dynamo  # a compiled function may itself call `backward`
    def backward(ctx: Any, *grads: Any) -> Any:
        found = dict(zip(ctx.call[0].inputs, Softlight.backward(ctx, *grads), strict=False))
        return *map(found.get, ctx.inputs), None

    @staticmethod
    def jvp(ctx: Any, *_tangents: Any) -> Any:
        call, results = ctx.lent
        with private.forward_mode_on():
            if not call.backward:
                refuse_tangents(call)
            duals = _formula(call)
            return tuple(_tangent(duals.get(name), result) for name, result in results.items())


class SoftlightBackwardOperator(SoftlightOperator):
    """The derivatives of a backward call are those of its formula."""

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (tape, notes, _), saved = ctx.call, ctx.saved_tensors
        if notes:
            saving.check(saved, notes)
        arrays = dict(zip(tape.saved, saved, strict=True))
        call = Call(FAMILIES[tape.family], tape.options, arrays, True, ctx.wanted)
        upstream = {name: g for name, g in zip(tape.results, grads, strict=True) if g is not None}
        needed = [
            name for name, needs in zip(ctx.inputs, ctx.needs_input_grad, strict=False) if needs
        ]
        found = _pull_back(call, needed, upstream) if upstream else {}
        return *map(found.get, ctx.inputs), None


def _formula(call: Call) -> dict[str, Tensor]:
    rules = RULES[call.family.name]
    return (rules.backward if call.backward else rules.forward)(call)


def _pull_back(call: Call, names: Sequence[str], upstream: dict[str, Tensor]) -> dict[str, Tensor]:
    def of_inputs(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        results = _formula(call.with_arrays(**inputs))
        return {name: results[name] for name in upstream}

    results, pull = torch.func.vjp(of_inputs, {name: call.arrays[name] for name in names})[:2]
    (gradients,) = pull({name: upstream[name].to(each.dtype) for name, each in results.items()})
    return dict(gradients)


def _tangent(dual: Tensor | None, result: Tensor) -> Tensor:
    unpack_dual: Any = forward_ad.unpack_dual
    tangent: Tensor | None = None if dual is None else unpack_dual(dual, level=0).tangent
    return torch.zeros_like(result) if tangent is None else tangent.to(result.dtype)


@functools.cache
def define_all() -> None:
    # A program that embeds Python may have called sl_register_torch_operators.
    if not hasattr(getattr(torch.ops.softlight, "softmax", None), "packed"):
        for schema in _core.torch.operator_schemas():
            library.define(schema, tags=_TAGS)
        _core.torch.register_kernels()
    batching.define_example(library)
    for family in FAMILIES.values():
        _define(family, False)
        if family.arrays[family.first].gradient != "none":
            _define(family, True)
    released.define_all()
