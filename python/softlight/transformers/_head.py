"""A linear head that defers its logits whenever its model is given labels."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule

from softlight._frontends.torch import private
from softlight._frontends.torch.calls import PLAIN_TYPES
from softlight._frontends.torch.projected import product_dtype
from softlight.transformers._deferred import Head, Record, deferred


class DeferringLinear(nn.Linear):
    """A patched head takes this class, so that copies, pickles and replicas of it work too."""

    has_labels = False
    is_sharded = False

    def forward(self, input: Tensor) -> Tensor:
        if not self.has_labels or not _can_defer(input, self.weight):
            return super().forward(input)
        linear = [each for each in (self.weight, self.bias) if each is not None]
        # FSDP frees the whole weight when it sees fit.
        if self.is_sharded or not isinstance(self.weight, nn.Parameter):
            linear = [each.clone() for each in linear]
        shape = (*input.shape[:-1], len(self.weight))
        return deferred(Record(Head([input, *linear]), ()), shape, product_dtype(input))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exported() -> bool:
    """Were Dynamo to trace `is_exporting`, it would always take that for true."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]


def _can_defer(hidden: Tensor, weight: Tensor) -> bool:
    """A Projection has no rules for transforms, and an exported program must return real logits."""
    return (
        not (_is_exported() or private.in_transform() or private.in_forward_mode())
        and all(type(each) in PLAIN_TYPES for each in (hidden, weight))
        and hidden.device.type in ("cpu", "cuda")
        and hidden.ndim > 1
        and hidden.numel() > 0
    )


def why_not(head: nn.Module | None) -> str | None:
    """What could make the head's result differ from the product with its weight."""
    if head is None:
        return "the model has no output embeddings"
    kinds = type(head).__bases__[1:] if isinstance(head, FSDPModule) else (type(head),)
    if kinds[0] not in (nn.Linear, DeferringLinear):
        return f"it is a {kinds[0].__module__}.{kinds[0].__name__}, and not a plain Linear"
    if "forward" in head.__dict__:
        return "its forward has been replaced, as by a device map"
    if not all(private.is_fsdps(hook) for hook in private.module_hooks(head)):
        return "it has hooks"
    # FSDP's parameters are plain while the head runs.
    if type(head.weight) not in PLAIN_TYPES and type(head.weight).__name__ != "DTensor":
        return f"its weight is a {type(head.weight).__name__}"
    return None


def _before(model: Any, _args: Any, kwargs: dict[str, Any]) -> None:
    if kwargs.get("labels") is None:
        return
    head = model.get_output_embeddings()
    reason = why_not(head)
    if reason is None and isinstance(head, DeferringLinear):
        head.has_labels = True
        head.is_sharded = isinstance(head, FSDPModule) or isinstance(model, FSDPModule)
    elif not torch.compiler.is_compiling():
        reason = reason or "it has been replaced; call patch again"
        warnings.warn(f"the patched head now runs the model's own code: {reason}", stacklevel=2)


def _after(model: Any, _args: Any, _result: Any) -> None:
    head = model.get_output_embeddings()
    if isinstance(head, DeferringLinear):
        head.has_labels = False


def patch(head: Any, callers: list[nn.Module]) -> None:
    """`callers` are the modules that may be called with labels."""
    head.__class__ = _rebased(type(head), nn.Linear, DeferringLinear)
    for model in callers:
        model.softlight_handles = [  # type: ignore[assignment]
            model.register_forward_pre_hook(_before, with_kwargs=True),
            model.register_forward_hook(_after, always_call=True),
        ]


def unpatch(module: nn.Module) -> None:
    for handle in vars(module).pop("softlight_handles", ()):
        handle.remove()
    if isinstance(module, DeferringLinear):
        module.__class__ = _rebased(type(module), DeferringLinear, nn.Linear)
        for name in ("has_labels", "is_sharded"):
            vars(module).pop(name, None)


def _rebased(kind: type, old: type, new: type) -> type:
    """FSDP and parametrizations derive a class for each module, which must be derived anew."""
    if kind is old or not issubclass(kind, old):
        return new if kind is old else kind
    bases = tuple(_rebased(base, old, new) for base in kind.__bases__)
    return type(kind.__name__, bases, dict(vars(kind)))
