"""softlight.transformers: what `patch` reaches, attention, and the rest of a model's interface."""

import importlib
import sys

import pytest
import torch
import transformers

from softlight.transformers import patch, unpatch
from tiny_models import (
    assert_near,
    assert_same_step,
    gradients,
    is_stored,
    padded_batch,
    pair,
    step,
    tiny,
)

TERMS = {
    "gemma2": {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gpt_oss": {},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
}


@pytest.mark.parametrize("model_type", TERMS)
def test_steps_attentions_and_generation_are_the_models_own(model_type, device):
    models = pair(model_type, device=device, **TERMS[model_type])
    assert_same_step(*models)
    batch = padded_batch(device)
    found, expected = (model(**batch, output_attentions=True).attentions for model in models)
    assert len(found) == 4
    assert_near(found, expected)
    prompts = {name: batch[name][::2] for name in ("input_ids", "attention_mask")}
    options = {"max_new_tokens": 6, "use_cache": True, "do_sample": False}
    assert torch.equal(*(model.generate(**prompts, **options) for model in models))


def test_the_report_and_unpatch():
    model, own = tiny("llama"), tiny("llama")
    names = [set(vars(each)) for each in model.modules()]
    for _ in range(2):
        assert str(patch(model)) == "loss: fused\nLlamaAttention: fused"
    unpatch(model)
    assert repr(model) == repr(own)
    assert [set(vars(each)) for each in model.modules()] == names
    assert not model._forward_hooks
    assert model.config._attn_implementation == "eager"
    assert torch.equal(step(model).loss, step(own).loss)


def test_every_model_in_a_wrapper_is_patched():
    both = torch.nn.ModuleList([tiny("llama"), tiny("gpt2")])
    assert patch(both).fused == ["loss", "LlamaAttention", "GPT2Attention"]
    assert not any(is_stored(step(model).logits) for model in both)


def test_unpatch_keeps_a_parametrization_of_the_head():
    patched, own = pair("llama")
    for model in (patched, own):
        torch.nn.utils.parametrizations.weight_norm(model.lm_head)
    unpatch(patched)
    assert_same_step(patched, own)


def test_a_replaced_eager_function_runs(monkeypatch):
    models, file = pair("llama"), transformers.models.llama.modeling_llama
    original = file.eager_attention_forward

    def halved(module, query, *arrays, **keywords):
        return original(module, query / 2, *arrays, **keywords)

    monkeypatch.setattr(file, "eager_attention_forward", halved)
    assert_same_step(*models)
    assert "unknown term" in patch(models[0]).kept["LlamaAttention"]


def test_a_graph_break_before_the_loss():
    patched, own = pair("llama", num_hidden_layers=1)
    loss_function = own.loss_function

    def breaking(logits, labels, **keywords):
        assert int(labels.max()) > 0
        return loss_function(logits, labels, **keywords)

    patched.loss_function = breaking
    assert_same_step(torch.compile(patched, backend="aot_eager"), own)


def test_sdpa_is_left_alone():
    patched, own = pair("llama", "sdpa")
    report = patch(patched)
    assert (report.fused, patched.config._attn_implementation) == (["loss"], "sdpa")
    assert "sdpa" in report.kept["LlamaAttention"]
    assert_same_step(patched, own)


def test_what_is_no_model_is_refused():
    for call in (patch, unpatch):
        with pytest.raises(TypeError, match="model has type Linear"):
            call(torch.nn.Linear(2, 2))


@pytest.mark.parametrize("more", [{}, {"output_attentions": True}])
def test_a_saved_model_is_the_same_and_loads_with_the_name(tmp_path, more):
    patched, own = pair("gemma2", **more)
    for name, model in {"patched": patched, "own": own}.items():
        model.save_pretrained(tmp_path / name)
    for file in (tmp_path / "own").iterdir():
        assert file.read_bytes() == (tmp_path / "patched" / file.name).read_bytes()
    if more:  # Transformers loads that only beside "eager"
        return
    load = transformers.AutoModelForCausalLM.from_pretrained
    assert_same_step(load(tmp_path / "patched", attn_implementation="softlight"), own)


def test_dropout_follows_the_mode_and_survives_a_checkpoint(device):
    model, _ = pair("llama", device=device, attention_dropout=0.25)

    def dropped():
        weights = model(**padded_batch(device), output_attentions=True).attentions
        return (torch.stack(weights)[:, 2, :, 6:, :6] == 0).float().mean()

    assert dropped() == 0
    model.train()
    assert 0.17 < dropped() < 0.33
    found = []
    for _ in range(2):
        torch.manual_seed(1)
        step(model)
        found.append(gradients(model))
        model.gradient_checkpointing_enable()
    assert_near(*found)


def test_a_flag_that_needs_the_name_eager_keeps_it():
    model = tiny("gpt2", reorder_and_upcast_attn=True)
    assert "reorder_and_upcast_attn" in patch(model).kept["GPT2Attention"]
    assert model.config._attn_implementation == "eager"
    with pytest.raises(ValueError, match="load the model with attn_implementation='eager'"):
        step(tiny("gpt2", "softlight", reorder_and_upcast_attn=True))


def test_products_in_f32_stay_in_f32():
    models = pair("gptj")
    for model in models:
        attention = model.half().transformer.h[0].attn
        attention.q_proj.weight.data *= 400
        attention.k_proj.weight.data *= 400
    found, expected = (model(padded_batch()["input_ids"]).logits for model in models)
    assert_near([found], [expected], 2**-7)


CUSTOM = """
import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama.modeling_llama import LlamaAttention, repeat_kv

def own(module, query, key, value, attention_mask, scaling, dropout=0.0, slope=0, **kwargs):
    key, value = (repeat_kv(key, module.num_key_value_groups), repeat_kv(value, 2))
    scores = query @ key.transpose(2, 3) * scaling
    weights = torch.softmax(({}) + attention_mask, -1)
    weights = torch.nn.functional.dropout(weights, dropout, module.training)
    return (weights @ value).transpose(1, 2), weights

class Custom(LlamaAttention):
    gate = 0

    def forward(self, hidden_states, attention_mask, **kwargs):
        arrays = [
            each(hidden_states).unflatten(-1, (-1, 8)).transpose(1, 2)
            for each in (self.q_proj, self.k_proj, self.v_proj)
        ]
        function = ALL_ATTENTION_FUNCTIONS.get_interface(self.config._attn_implementation, own)
        result, weights = function(self, *arrays, attention_mask, scaling=0.5, slope=1, extra=2)
        return self.o_proj(result.flatten(2)), weights
"""


@pytest.mark.parametrize(
    ("scores", "reason"),
    [
        ("scores", None),
        ("scores + module.gate * scores", "gate"),
        ("scores + slope * scores", "slope"),
        ("scores * kwargs['extra']", "kwargs"),
        ("scores.clamp(-1e4, 1e4)", "clamp"),
        ("scores * 2 if key.shape[2] > 9 else scores", "a comparison"),
        ("scores * 1.001", "other results"),
        ("torch.tanh(scores / 50) * 50", "other results"),
    ],
)
def test_an_unknown_term_keeps_the_models_own_code(tmp_path, monkeypatch, scores, reason):
    (tmp_path / "custom.py").write_text(CUSTOM.format(scores))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "custom", raising=False)
    patched, own = tiny("llama"), tiny("llama")
    for model in (patched, own):
        model.model.layers[1].self_attn.__class__ = importlib.import_module("custom").Custom
    report = patch(patched)
    assert report.fused == ["loss", "LlamaAttention", *["Custom"] * (reason is None)]
    assert reason is None or reason in report.kept["Custom"]
    assert_same_step(patched, own)


def test_it_compiles_to_one_graph_that_stores_no_logits(device):
    patched, own = pair("gemma2", device=device, num_hidden_layers=2, **TERMS["gemma2"])
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(patched, fullgraph=True, backend=backend)
    assert not is_stored(step(compiled).logits)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_step(compiled, own)
        unread = step(compiled).logits
    patched.lm_head.weight.data.add_(1)
    with pytest.raises(RuntimeError, match="has changed since"):
        unread.sum()
