"""Transformers' models at a tiny size, and what a patched one must share with its original."""

import copy
import inspect
import re

import torch
import transformers

from softlight.transformers import patch

CLASSES = 131
# Patterns for the fields of any config, and what they are shrunk to.
SIZES = {
    r".*vocab_size.*": CLASSES,
    r"hidden_size|d_model|n_embd|emb(ed|edding)?_(dim|size)|word_embed_proj_dim|lru_width": 32,
    r"attention_hidden_size": 32,
    r".*(intermediate|ffn|ffn_hidden|ff)_(size|dim)(_mlp)?|d_ff|dff|n_inner|d_inner|dim_ff": 32,
    r"((num_)?(en|de)coder_|num_(hidden_)?|n_)layers?": 4,
    r"((num_)?(en|de)coder_|(swa_)?num_)attention_heads|n_heads?|num_heads": 4,
    r"(swa_)?num_(key_value|kv)_heads": 2,
    r"(global_|swa_)?head_dim|d_head|dim_head|(swa_)?v_head_dim|qk_(no|ro)pe_head_dim": 8,
    r"rotary_dim": 4,
    r"(q|kv|o)_lora_rank|hidden_size_per_layer_input": 16,
    r"(moe_)?num_(local_)?experts|n_routed_experts|zero_expert_num": 4,
    r"num_experts_per_tok(en)?|moe_(top)?_?k|top_k_experts": 2,
    r"n_group|topk_group|mamba_n_groups|n_groups": 1,
    r"sliding_window|attention_chunk_size": 4,
    r"max_position_embeddings|n_positions": 64,
    r"(mamba_)?chunk_size|mamba_d_state|(ssm_)?state_size|linear_(key|value)_head_dim": 8,
    r"linear_num_(key|value)_heads": 4,
    r"mamba_(n|num)_heads|mamba_d_head|mamba_head_dim": 8,
    r"mamba_d_ssm": 64,
    r"num_kv_shared_layers": 0,
    r"(n|num)_shared_experts": 1,
    r"(pad|bos|eos|decoder_start)_token_id": 1,
}


# What to try if that gives no valid model: a key for every head, and the original depth.
CHANGES = [{}, {r"(swa_)?num_(key_value|kv)_heads": 4}, {r".*layers?": None}]
OFTEN_NONE = r".*(_id|_heads|head_dim|experts|experts_per_tok)"


def shrunk(kind, sizes):
    """The keywords that make a config of this class tiny."""
    defaults, small = kind(), {}
    for name in inspect.signature(kind).parameters:
        value = vars(defaults).get(name)
        size = next((size for each, size in sizes if re.fullmatch(each, name)), None)
        if isinstance(value, transformers.PreTrainedConfig):
            small[name] = type(value)(**shrunk(type(value), sizes))
        elif size is not None and (type(value) is int or re.fullmatch(OFTEN_NONE, name)):
            small[name] = size
    return small


def tiny(model_type, attention="eager", changes=CHANGES[0], **more):
    """The same arguments give the same weights."""
    kind = transformers.CONFIG_MAPPING[model_type]
    config = kind(**shrunk(kind, [*changes.items(), *SIZES.items()]) | more)
    config.get_text_config().use_cache = False
    if hasattr(config, "is_decoder"):
        config.is_decoder = True
    build = transformers.AutoModelForCausalLM.from_config
    with torch.device("meta"):
        size = build(copy.deepcopy(config), attn_implementation=attention).num_parameters()
    if size > 20e6:
        raise MemoryError(f"it still has {size} parameters")
    torch.manual_seed(0)
    model = build(config, attn_implementation=attention, dtype=torch.float32).eval()
    with torch.no_grad():  # scores and logits near 0 would hide a missing cap or sink
        for weight in model.parameters():
            if weight.is_floating_point():
                weight.add_(0.1 * torch.randn_like(weight))
    return model


def padded_batch(device="cpu", seed=0):
    """One sequence is padded on the left, one on the right, and one not at all."""
    tokens = torch.randint(3, CLASSES - 1, (3, 12), generator=torch.Generator().manual_seed(seed))
    mask = torch.ones_like(tokens)
    mask[0, :3] = mask[1, -4:] = 0
    batch = {"input_ids": tokens, "attention_mask": mask, "labels": tokens.where(mask > 0, -100)}
    return {name: each.to(device) for name, each in batch.items()}


def pair(*arguments, device="cpu", **keywords):
    """A patched model, and the same with its own code."""
    patched, own = (tiny(*arguments, **keywords).to(device) for _ in range(2))
    patch(patched)
    return patched, own


def step(model, batch=None):
    """The outputs, after a backward pass."""
    model.zero_grad()
    outputs = model(**batch or padded_batch(next(model.parameters()).device))
    outputs.loss.backward()
    return outputs


def trained(model, folder, **options):
    """The Trainer after three steps of two batches each, and its losses and gradients' norms."""
    batches = [padded_batch(seed=seed) for seed in range(8)]
    rows = [{name: each[name][row] for name in each} for each in batches for row in range(3)]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=3,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        learning_rate=1e-3,
        logging_steps=1,
        disable_tqdm=True,
        **options,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=rows)
    trainer.train()
    logs = trainer.state.log_history[:3]
    return trainer, [torch.tensor([each[name] for each in logs]) for name in ("loss", "grad_norm")]


def is_stored(logits):
    return not hasattr(logits, "record") or logits.record.value is not None


def assert_near(found, expected, tolerance=2e-5):
    """Over all the arrays, so that a gradient which is only rounding error does not count."""
    found, expected = (
        torch.cat([each.detach().double().flatten() for each in side]) for side in (found, expected)
    )
    assert (found - expected).norm() <= tolerance * expected.norm()


def gradients(model):
    return [each.grad for each in model.parameters() if each.grad is not None]


def assert_same_step(patched, own, tolerance=2e-5):
    found, expected = step(patched), step(own)
    assert found.loss.dtype == expected.loss.dtype
    assert (found.logits.shape, found.logits.dtype) == (
        expected.logits.shape,
        expected.logits.dtype,
    )
    assert_near([found.loss], [expected.loss], tolerance)
    assert_near([found.logits], [expected.logits], tolerance)
    assert_near(gradients(patched), gradients(own), 5 * tolerance)
