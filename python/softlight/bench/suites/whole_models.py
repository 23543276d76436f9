"""A training step of Transformers' models with random weights, patched and not."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import softlight as sl
from softlight._usage import require
from softlight.bench.arrays import DTYPES
from softlight.bench.contests import Entry, disagreement
from softlight.bench.results import SOFTLIGHT, Line, Outcome
from softlight.bench.suites.training import Training, ratio, with_memory

_OWN = "unpatched"
_LOSS_TOLERANCE = 2.0**-8
# Relative to the unpatched model's own error, which is large where rounding picks other experts.
_GRADIENT_TOLERANCE = 1.25


@dataclass(frozen=True)
class Step(Training):
    """The shape is (sequences, tokens)."""

    model_type: str = ""
    config: tuple[tuple[str, Any], ...] = ()  # what differs from the class's defaults
    compiled: bool = False  # run both models under torch.compile

    def entries(self, device: str) -> dict[str, Entry]:
        require("transformers", purpose="'whole-models' ")
        from transformers import AutoConfig, AutoModelForCausalLM

        from softlight.transformers import patch

        config = AutoConfig.for_model(self.model_type, use_cache=False, **dict(self.config))
        torch.manual_seed(0)
        with torch.device(device):
            own = AutoModelForCausalLM.from_config(config, dtype=DTYPES[self.dtype]).train()
            tokens = torch.randint(config.vocab_size, self.shape)
        patched = copy.deepcopy(own)
        patch(patched)
        exact = _step_in_f32(own, tokens)
        if self.compiled:
            torch.compiler.reset()
            patched, own = (torch.compile(each, dynamic=False) for each in (patched, own))
        fault = partial(_fault, exact, _error(_step(own, tokens), exact))
        entries = {
            SOFTLIGHT: Entry(lambda: partial(_step, patched, tokens), fault),
            _OWN: Entry(lambda: partial(_step, own, tokens)),
        }
        switched = Entry(lambda: partial(sl.torch.enable()(_step), own, tokens), fault)
        return entries if self.compiled else entries | {"enable()": switched}

    def time_line(self, outcomes: dict[str, Outcome]) -> Line:
        return Line(self.name, outcomes, "x as fast", ratio(outcomes, _OWN, SOFTLIGHT), self.target)


def _step(model: Any, tokens: Tensor) -> tuple[Tensor, ...]:
    loss = model(input_ids=tokens, labels=tokens).loss
    return loss.detach(), *torch.autograd.grad(loss, list(model.parameters()))


def _step_in_f32(model: Any, tokens: Tensor) -> list[Tensor]:
    """The step in f32, one sequence at a time to save memory."""
    model = copy.deepcopy(model).float()
    model.set_experts_implementation("eager")  # grouped products are for 16-bit types
    steps = [_step(model, each[None]) for each in tokens]
    return [torch.stack(parts).mean(0) for parts in zip(*steps, strict=True)]


def _error(found: Sequence[Tensor], exact: Sequence[Tensor]) -> float:
    """The error of the gradients, as a share of their norm."""
    norm = torch.nn.utils.get_total_norm
    errors = [(mine - right).norm() for mine, right in zip(found[1:], exact[1:], strict=True)]
    return float(norm(errors) / norm(exact[1:]))


def _fault(exact: Sequence[Tensor], usual: float, found: Sequence[Tensor]) -> str | None:
    if not (error := _error(found, exact)) <= _GRADIENT_TOLERANCE * usual:
        return f"the gradients: their error is {error:.3g} of their norm, and not {usual:.3g}"
    return disagreement("the loss", found[0], exact[0], _LOSS_TOLERANCE)


def _model(name: str, model_type: str, sequences: int, target: float, **config: Any) -> Step:
    shape, fields = (sequences, 2048), tuple(config.items())
    return Step(name, "bf16", shape, target=target, model_type=model_type, config=fields)


def _compiled(step: Step, name: str) -> Step:
    """Two layers compile quickly, and the patch changes every layer alike."""
    config = (*step.config, ("num_hidden_layers", 2))
    return replace(step, name=f"{name} 2 layers compiled", config=config, compiled=True, target=1)


# fmt: off
_QWEN = _model(
    "Qwen3 0.6B sdpa", "qwen3", 4, 1.08, attn_implementation="sdpa", num_hidden_layers=28,
    hidden_size=1024, intermediate_size=3072, num_attention_heads=16, num_key_value_heads=8,
    tie_word_embeddings=True,
)
_GEMMA = _model(
    "Gemma 2 2B 8 layers eager", "gemma2", 2, 1.45, attn_implementation="eager",
    num_hidden_layers=8,
)
_GPT_OSS = _model(
    "gpt-oss 4 layers eager", "gpt_oss", 2, 1.8, attn_implementation="eager", num_hidden_layers=4,
    num_local_experts=4, num_experts_per_tok=2,
)
# fmt: on
LINES = [
    *with_memory(_QWEN, 16.5),
    *with_memory(_GEMMA, 10.5),
    *with_memory(_GPT_OSS, 11.0),
    _compiled(_QWEN, "Qwen3 0.6B sdpa"),
    _compiled(_GEMMA, "Gemma 2 2B eager"),
]
