"""Defines `torch.ops.softlight` operators that every tracer and transform can work with.

PyTorch's `register_autograd` serves neither forward mode, where it gives zeros, nor torch.func. So
each operator has its own autograd kernel, which handles one level of a transform as ATen's do.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from softlight._frontends.torch import saving
from softlight._frontends.torch.batching import one_by_one
from softlight._frontends.torch.tensors import hidden_from_dynamo, unserved_device

_Function: TypeAlias = Callable[..., Any]

_library: Any = torch.library.Library("softlight", "FRAGMENT")  # type: ignore[no-untyped-call]


def define(
    name: str,
    schema: str,
    *,
    kernel: _Function,
    fake: _Function,
    formula: _Function | None,
    save: _Function | None = None,
    backward: _Function | None = None,
    vmap: _Function | None = None,
) -> Any:
    """Returns the operator. It changes no argument, and they are positional, without defaults.

    Args:
        kernel: Runs it on the CPU or a GPU.
        fake: Makes results with the kernel's shapes, types and strides.
        formula: The same results in PyTorch's own operations, with None for one that has no
            derivative. Only its derivatives are used: in forward mode, and in place of `backward`.
        save: `save(ctx, arguments, results)` prepares for `backward`, through `saving.save`.
        backward: `backward(ctx, *grads)` gives the gradients of the first arguments. A gradient
            that comes in may be None, but not all are.
        vmap: As `torch.library.register_vmap` takes it. By default, a loop over the batch.
    """
    _library.define(
        name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
    )
    op = getattr(torch.ops.softlight, name).default
    for key in ("CPU", "CUDA"):
        _library.impl(name, hidden_from_dynamo(kernel), key)
    _library.impl(name, functools.partial(_refuse_device, op), "CompositeExplicitAutograd")
    torch.library.register_fake(op, fake, lib=_library)
    torch.library.register_vmap(op, vmap or functools.partial(one_by_one, op), lib=_library)
    if backward is None:
        save, backward = _save_arguments, functools.partial(_from_formula, op, formula)
    autograd = _autograd_kernel(op, _node_type(op, formula, save, backward))
    _library.impl(name, hidden_from_dynamo(autograd), "Autograd", with_keyset=True)
    return op


def pullback(
    formula: _Function,
    arguments: Sequence[Any],
    grads: Sequence[Any],
    wanted: Sequence[bool] | None = None,
) -> tuple[Any, ...]:
    """The gradient of `formula` for each wanted argument that holds floats; None for the others."""
    inputs = {
        at: value
        for at, value in enumerate(arguments)
        if _holds_floats(value) and (wanted is None or wanted[at])
    }

    def of_inputs(changed: dict[int, torch.Tensor]) -> dict[int, torch.Tensor]:
        results = _as_tuple(formula(*(changed.get(*each) for each in enumerate(arguments))))
        pairs = enumerate(zip(results, grads, strict=True))
        return {at: value for at, (value, grad) in pairs if value is not None and grad is not None}

    results, pull = torch.func.vjp(of_inputs, inputs)[:2]
    (gradients,) = pull({at: grads[at].to(result.dtype) for at, result in results.items()})
    return tuple(gradients.get(at) for at in range(len(arguments)))


class _Node(_SingleLevelFunction):
    """What torch.func makes its own nodes from. It would take over an `autograd.Function`."""

    @staticmethod
    def _compiled_autograd_key(ctx: Any) -> Any:
        return torch.autograd.Function._compiled_autograd_key(ctx)  # type: ignore[no-untyped-call]


def _autograd_kernel(op: Any, node_type: Any) -> _Function:
    def kernel(keys: Any, *arguments: Any) -> Any:
        # Only a node learns whether an argument has a tangent.
        if not (torch.is_grad_enabled() or torch._C._is_fwd_grad_enabled()):
            return _below_autograd(op, keys, arguments)
        call = [keys, arguments]
        try:
            with enable_single_level_autograd_function():
                return node_type.apply(*arguments, call)
        finally:
            call.clear()  # the node must keep no tensor but those that it saves

    return kernel


def _below_autograd(op: Any, keys: Any, arguments: Sequence[Any]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


def _node_type(op: Any, formula: Any, save: Any, gradients_of: _Function) -> type:
    def forward(ctx: Any, *given: Any) -> Any:
        keys, arguments = ctx.call = given[-1]
        if torch._C._are_functorch_transforms_active():
            # A node turns both modes off, but the outer transforms need them.
            with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
                results = _below_autograd(op, keys, arguments)
        else:
            results = _below_autograd(op, keys, arguments)
        ctx.set_materialize_grads(False)
        save(ctx, arguments, results)
        ctx.call += results, ctx.non_differentiable or ()
        return results

    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        some = any(grad is not None for grad in grads)
        gradients = _as_tuple(gradients_of(ctx, *grads)) if some else ()
        return *gradients, *(None,) * (len(ctx.needs_input_grad) - len(gradients))

    def jvp(ctx: Any, *_tangents: Any) -> tuple[Any, ...]:
        _, arguments, results, constants = ctx.call
        with forward_ad._set_fwd_grad_enabled(True):
            duals = _as_tuple(_required(op, formula)(*arguments))
            return tuple(
                None if any(result is each for each in constants) else _tangent(dual, result)
                for dual, result in zip(duals, _as_tuple(results), strict=True)
            )

    methods = {each.__name__: staticmethod(each) for each in (forward, backward, jvp)}
    return type(op._opname.title().replace("_", ""), (_Node,), methods)


def _tangent(dual: torch.Tensor | None, result: torch.Tensor) -> torch.Tensor | None:
    if not result.is_floating_point():
        return None
    unpack: Any = forward_ad.unpack_dual
    tangent = None if dual is None else unpack(dual, level=0).tangent
    return torch.zeros_like(result) if tangent is None else tangent.to(result.dtype)


def _save_arguments(ctx: Any, arguments: Sequence[Any], _results: Any) -> None:
    saving.save(ctx, *(value if torch.is_tensor(value) else None for value in arguments))
    ctx.others = [None if torch.is_tensor(value) else value for value in arguments]


def _from_formula(op: Any, formula: Any, ctx: Any, *grads: Any) -> tuple[Any, ...]:
    pairs = zip(saving.saved(ctx), ctx.others, strict=True)
    arguments = [other if tensor is None else tensor for tensor, other in pairs]
    return pullback(_required(op, formula), arguments, grads, ctx.needs_input_grad)


def _required(op: Any, formula: _Function | None) -> _Function:
    if formula is None:
        raise NotImplementedError(f"{op} has no derivative")
    return formula


def _refuse_device(op: Any, *arguments: Any) -> None:
    for parameter, value in zip(op._schema.arguments, arguments, strict=True):
        if torch.is_tensor(value) and not (value.is_cpu or value.is_cuda):
            raise unserved_device(value, parameter.name)
    raise TypeError(f"{op} takes dense tensors on the CPU or an NVIDIA GPU")


def _holds_floats(value: Any) -> bool:
    return torch.is_tensor(value) and value.is_floating_point()


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)
