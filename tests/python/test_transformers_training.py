"""A patched model under Trainer, PEFT, DDP and FSDP2."""

from pathlib import Path
from unittest import mock

import peft
import pytest
import torch
import transformers

from softlight.transformers import _deferred, patch
from test_distributed import torchrun
from tiny_models import assert_near, assert_same_step, is_stored, pair, step, tiny, trained


@pytest.mark.parametrize("reentrant", [False, True])
def test_trainer_with_bf16_accumulation_and_checkpoints(tmp_path, device, reentrant):
    options = {"bf16": True, "use_cpu": device == "cpu", "gradient_checkpointing": True}
    options["gradient_checkpointing_kwargs"] = {"use_reentrant": reentrant}
    patched, own = pair("gemma2")
    with mock.patch.object(_deferred.Record, "read", side_effect=AssertionError):
        trainer, found = trained(patched, tmp_path, **options)
    other, expected = trained(own, tmp_path, **options)
    assert_near(found, expected, 2**-6)
    found, expected = (each.predict(each.train_dataset) for each in (trainer, other))
    assert found.metrics["test_loss"] == pytest.approx(expected.metrics["test_loss"], rel=2**-7)
    assert_near(*([torch.tensor(each.predictions)] for each in (found, expected)), 2**-5)


def adapted(model, **options):
    torch.manual_seed(1)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=4, init_lora_weights=False, **options)
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("patch_first", [False, True])
def test_lora_beside_the_head(patch_first):
    base = tiny("llama")
    if patch_first:
        patch(base)
    patched, own = (adapted(each, target_modules="all-linear") for each in (base, tiny("llama")))
    if not patch_first:
        assert not patch(patched).kept
    assert not is_stored(step(patched).logits)
    assert_same_step(patched, own)
    assert_same_step(*(each.merge_and_unload().requires_grad_() for each in (patched, own)))


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["q_proj", "lm_head"]},
        {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]},
    ],
)
def test_an_adapter_on_the_head_keeps_its_own_code(options):
    patched, own = (adapted(each, **options) for each in pair("llama"))
    with pytest.warns(UserWarning, match="peft"):
        assert_same_step(patched, own)
    report = patch(patched)
    assert (report.fused, list(report.kept)) == (["LlamaAttention"], ["loss"])
    assert_same_step(patched, own)


def test_prompt_tuning_pads_the_labels():
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    models = []
    for model in pair("llama"):
        transformers.set_seed(1)
        models.append(peft.get_peft_model(model, config))
    assert not is_stored(step(models[0]).logits)
    assert_same_step(*models)


def test_ddp_and_fsdp2_on_two_ranks(tmp_path):
    printed = torchrun(2, Path(__file__).with_name("transformers_ranks.py"), tmp_path)
    assert printed.count("all checks passed") == 2
