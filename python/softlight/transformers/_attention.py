"""The attention implementation called "softlight", and the switch of a model to it."""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from softlight._frontends.torch.calls import PLAIN_TYPES
from softlight.transformers._fused import fused
from softlight.transformers._proof import Verdict, judge

NAME = "softlight"


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _verdict(kind: type) -> Verdict:
    return judge(kind) or Verdict(reason="its source was not found")


def _obstacle(module: nn.Module, verdict: Verdict) -> str | None:
    """Why the layer would go wrong under any other name than "eager"."""
    for flag in verdict.eager_flags:
        if getattr(module, flag, True):
            return f"its {flag} is set, which needs the name 'eager'"
    return verdict.reason if verdict.own is None else None


def attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *more: Any,
    **keywords: Any,
) -> Any:
    verdict: Any = _verdict(type(module))
    if obstacle := _obstacle(module, verdict):
        raise ValueError(
            f"{type(module).__name__} cannot run with attn_implementation='softlight': {obstacle}; "
            "load the model with attn_implementation='eager'"
        )
    is_usual = (
        not more
        and isinstance(keywords.get("scaling"), int | float)
        and all(type(each) in PLAIN_TYPES and each.ndim == 4 for each in (query, key, value))
        and query.device.type in ("cpu", "cuda")
        and (attention_mask is None or attention_mask.is_floating_point())
    )
    if verdict.terms is None or not is_usual:
        own = getattr(sys.modules[verdict.own[0]], verdict.own[1])
        return own(module, query, key, value, attention_mask, *more, **keywords)
    return fused(verdict.terms, module, query, key, value, attention_mask, keywords)


AttentionInterface.register(NAME, attention)
AttentionMaskInterface.register(NAME, AttentionMaskInterface()["eager"])


def patch(model: nn.Module) -> Iterator[tuple[str, str | None]]:
    """Each class of attention layers, with the reason why it keeps its own code, if it does."""
    layers: dict[int, list[tuple[Any, Verdict]]] = {}  # by the config, which they switch with
    for module in model.modules():
        if verdict := judge(type(module)):
            layers.setdefault(id(getattr(module, "config", None)), []).append((module, verdict))
    if not layers:
        yield "attention", "no layer takes its function from AttentionInterface"
    for group in layers.values():
        config = getattr(group[0][0], "config", None)
        shared = _why_not(config) or next(filter(None, (_obstacle(*each) for each in group)), None)
        if shared is None and any(verdict.terms for _, verdict in group):
            _rename(config, NAME)
        for module, verdict in group:
            yield type(module).__name__, shared or verdict.reason or None


def _why_not(config: Any) -> str | None:
    if config is None:
        return "it has no config"
    if config._attn_implementation not in ("eager", NAME):
        return f"it runs on {config._attn_implementation}, which is left alone"
    if config.output_attentions:
        return "config.output_attentions is set, and Transformers saves that only beside 'eager'"
    return None


def unpatch(module: nn.Module) -> None:
    config = vars(module).get("config")
    if getattr(config, "_attn_implementation", None) == NAME:
        _rename(config, "eager")


def _rename(config: Any, name: str) -> None:
    config._attn_implementation = {"": name}  # a plain name would reach the configs within
