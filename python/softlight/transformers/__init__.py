"""Gives a model of Hugging Face Transformers the fused loss and the fused eager attention.

Importing this module also registers `attn_implementation="softlight"`.
"""

from dataclasses import dataclass, field

from torch import nn
from transformers import PreTrainedModel

from softlight.transformers import _attention, _head

__all__ = ["Report", "patch", "unpatch"]


@dataclass
class Report:
    """What `patch` reached. A part is "loss", or the name of a class of attention layers."""

    fused: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)  # the other parts, each with its reason

    def __str__(self) -> str:
        lines = [f"{part}: fused" for part in self.fused]
        return "\n".join(lines + [f"{part}: own code; {why}" for part, why in self.kept.items()])


def patch(model: nn.Module) -> Report:
    """Changes `model` in place. What cannot be proved equal keeps the model's own code.

    A call with `labels` then computes its loss without storing the logits, and `outputs.logits`
    is computed when it is first read. Eager attention runs on one fused softmax; SDPA and flash
    attention are left alone.

    Args:
        model: A `PreTrainedModel`, or a wrapper of one, such as PEFT's or DDP.
    """
    models = _pretrained(model)
    for module in model.modules():
        _head.unpatch(module)
    parts: list[tuple[str, str | None]] = []
    for inner in models:
        head = inner.get_output_embeddings()
        parts.append(("loss", _head.why_not(head)))
        if parts[-1][1] is None:
            # Some releases of PEFT call the model's forward, and so skip its hooks.
            is_wrapped = model is not inner and hasattr(model, "get_output_embeddings")
            _head.patch(head, [inner, model] if is_wrapped and len(models) == 1 else [inner])
    parts += _attention.patch(model)
    return Report(
        fused=list(dict.fromkeys(part for part, reason in parts if reason is None)),
        kept={part: reason for part, reason in parts if reason is not None},
    )


def unpatch(model: nn.Module) -> None:
    """Gives `model` its own head back, and "eager" attention wherever it has "softlight"."""
    _pretrained(model)
    for module in model.modules():
        _head.unpatch(module)
        _attention.unpatch(module)


def _pretrained(model: nn.Module) -> list[PreTrainedModel]:
    """Those that are not part of another."""

    def outermost(module: nn.Module) -> list[PreTrainedModel]:
        if isinstance(module, PreTrainedModel):
            return [module]
        return [each for child in module.children() for each in outermost(child)]

    if found := isinstance(model, nn.Module) and outermost(model):
        return list(dict.fromkeys(found))
    raise TypeError(
        f"model has type {type(model).__name__}; it must be or hold a model of Transformers"
    )
