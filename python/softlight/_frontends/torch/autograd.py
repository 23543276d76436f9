"""Runs a call in the extension or as an operator, and defines its autograd node."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from softlight import _core
from softlight._frontends.call import Call, backward_calls
from softlight._frontends.tables import FAMILIES, gradient_of
from softlight._frontends.torch import grad_buffer, private, saving
from softlight._frontends.torch import released_operators as released
from softlight._frontends.torch.overloads import call_operator
from softlight._frontends.torch.rules import RULES
from softlight._frontends.torch.tensors import DTYPES, framework, is_concrete, readable, records


def run(call: Call) -> Sequence[Tensor]:
    """The call's outputs, which autograd can differentiate. Dynamo can trace this."""
    rules, source = RULES[call.family.name], call.source()
    needs_host = rules.needs_host(call)
    if needs_host and is_concrete(source):
        call, needs_host = rules.on_host(call), False
    if not is_traced(call):
        arrays = {name: readable(tensor, name) for name, tensor in call.arrays.items()}
        return eager.call(call._replace(arrays=arrays))
    if not torch.compiler.is_dynamo_compiling() and released.is_expected_in_inference(call):
        return rules.row_by_row(call, lambda own: released.shown(own) or call_operator(own))
    # An exported program must run without Python, so it skips the step on the host.
    return call_operator(call, needs_host and not torch.compiler.is_exporting())


def is_traced(call: Call) -> bool:
    """Whether PyTorch must see the call as an operator, rather than have it run directly.

    That is so under Dynamo, a dispatch mode, torch.func, torch.jit.trace or forward mode; for a
    meta tensor or a subclass with `__torch_dispatch__`; and for a backward call that is recorded.
    """
    if torch.compiler.is_dynamo_compiling():
        return True
    tensors = tuple(call.arrays.values())
    recorded = call.backward and records(*tensors)
    return call.shard is None and (recorded or eager.is_traced(tensors))


class Tape(NamedTuple):
    """What a node remembers of its forward call. The extension's own form of this is Recorded."""

    family: str
    options: dict[str, Any]
    # The names of the node's inputs, of the tensors that it saved, and of its outputs.
    inputs: Sequence[str]
    saved: Sequence[str]
    results: Sequence[str]
    # The shape and the type of the first input, and of each of `inputs` that is not saved.
    likes: dict[str, tuple[Sequence[int], str]]
    shard: Any = None


class Softlight(private.SingleLevelNode):
    """The autograd node that connects the results of a finished call to its inputs.

    Its arguments are the inputs that get a gradient, then the tuple (tape, tensors to save,
    results, None). If the first input is a slice, the sliced tensor may come just before the tuple,
    with its shape in place of the None. That tensor may then get the gradient instead of the slice.
    """

    # Saves the tensors, and stores (tape, notes, the sliced tensor's shape) in `ctx.call`.
    forward: Any = _core.torch.node_forward(private.top_saving_hooks, saving.take_notes)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (tape, notes, whole_shape), saved = ctx.call, ctx.saved_tensors
        if notes:
            saving.check(saved, notes)
        if type(tape) is not Tape:
            gradients = None if whole_shape else eager.backward(tape, saved, grads)
            if gradients is not None:
                return gradients
            tape = Tape(*tape.describe())
        found, by_whole = _gradients(tape, saved, grads, notes is not None, whole_shape)
        return *map(found.get, tape.inputs), *[by_whole] * bool(whole_shape), None


def _record_view(source: Tensor, *given: Any) -> Any:
    whole = None if saving.saves_through_hooks() else grad_buffer.sliced_from(source)
    if whole is None:
        return Softlight.apply(source, *given)
    return Softlight.apply(source, *given[:-1], whole, (*given[-1][:-1], whole.shape))


def _gradients(
    tape: Tape,
    saved: Sequence[Tensor],
    grads: Sequence[Any],
    hooked: bool,
    whole_shape: Sequence[int] | None,
) -> tuple[dict[str, Tensor], Tensor | None]:
    """The inputs' gradients by name, and that of the tensor which the first is a slice of."""
    family = FAMILIES[tape.family]
    arrays = dict(zip(tape.saved, saved, strict=True))
    forward = Call(family, tape.options, arrays, wanted=tuple(tape.inputs), shard=tape.shard)
    source = forward.source()
    if tape.shard is not None and torch.is_grad_enabled():
        raise NotImplementedError(
            "softlight.distributed has no second derivatives; leave out create_graph"
        )
    for name, (shape, dtype) in tape.likes.items():
        if name != family.first:
            arrays[name] = source.new_zeros((), dtype=DTYPES[dtype]).expand(shape)

    found: dict[str, Tensor] = {}
    by_whole = None if whole_shape is None else grad_buffer.no_gradient(whole_shape, source)
    upstream = dict(zip(tape.results, grads, strict=True))
    dtype = tape.likes[family.first][1]
    for call in backward_calls(forward, dtype, upstream, lambda _: _zeros_like(source)):
        is_plain = not (torch.is_grad_enabled() or is_traced(call))
        # Eagerly, the rules' gradients come first, because the main call may overwrite what they
        # read. Under a tracer they come last, which is the order that programs written for 0.1 see.
        own = RULES[family.name].gradients(call, run) if is_plain else {}
        buffer = into_whole = None
        if is_plain:
            if whole_shape is not None and not grad_buffer.is_watched(source):
                buffer, into_whole = grad_buffer.within_whole(source)
            elif call.options.get("inplace_backward"):
                others = (each for name, each in arrays.items() if name != family.first)
                buffer = grad_buffer.in_place(source, others, hooked)
        if buffer is not None:
            call = call.with_arrays(**{gradient_of(family.first): buffer})
        own |= zip(call.gradient_names(), run(call), strict=True)
        own |= {} if is_plain else RULES[family.name].gradients(call, run)
        if into_whole is not None:
            by_whole, _ = into_whole, own.pop(family.first)
        found |= {name: found[name] + each if name in found else each for name, each in own.items()}
    return found, by_whole


def _zeros_like(tensor: Tensor) -> Tensor:
    return tensor.new_zeros(()).expand_as(tensor)


class _Hooks(NamedTuple):
    """What the extension calls and reads to make an eager call."""

    record: Any = Softlight.apply
    # Used instead if the first input is a view, whose gradient could go straight into its base's.
    record_view: Any = _record_view
    saving_hooks: Any = private.top_saving_hooks
    read_modes: Any = private.hidden_from_dynamo(private.read_modes)
    dual_level: Any = private.DUAL_LEVEL
    base_name: str = private.BASE


eager = _core.torch.TorchEager(framework, _Hooks())
