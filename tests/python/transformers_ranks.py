"""What each rank of test_transformers_training.py runs, on a batch of its own."""

import sys
import warnings

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel

from effort import EFFORT
from softlight.transformers import patch, unpatch
from tiny_models import assert_near, gradients, is_stored, padded_batch, step, tiny, trained


def sharded(model, mesh, own_unit, **options):
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh, **options)
    if own_unit:  # as Accelerate does
        tied = [model.model.embed_tokens] * model.config.tie_word_embeddings
        fully_shard([*tied, model.model.norm, model.lm_head], mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


def check(wrap, patch_first, tied, tolerance=2e-5):
    bare, own = (tiny("gemma2", num_hidden_layers=2, tie_word_embeddings=tied) for _ in range(2))
    if patch_first:
        patch(bare)
    patched, own = wrap(bare), wrap(own)
    if not patch_first:
        assert not patch(patched).kept
    for turn in range(3):
        batch, found = padded_batch(seed=turn + 3 * dist.get_rank()), []
        for model in (patched, own):
            model.zero_grad()
            outputs = model(**batch)
            assert is_stored(outputs.logits) == (model is own)
            # The loss alone, the logits alone, and both.
            loss = outputs.loss if turn != 1 else 0
            loss = loss + (outputs.logits.float().square().mean() if turn else 0)
            loss.backward()
            whole = [getattr(each, "full_tensor", each.clone)() for each in gradients(model)]
            found.append([loss, outputs.logits, *whole])
        assert_near(found[0][:2], found[1][:2], tolerance)
        assert_near(found[0][2:], found[1][2:], 5 * tolerance)
    unpatch(patched)
    assert is_stored(step(patched).logits)


def compiled(wrap):
    torch.compiler.reset()
    return lambda model: torch.compile(wrap(model), backend="aot_eager")


def main():
    warnings.filterwarnings("error", module="softlight")
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2,))
    check(DistributedDataParallel, True, True)
    check(lambda model: DistributedDataParallel(model, find_unused_parameters=True), False, False)
    for first in (True, False) if EFFORT > 1 else (False,):
        check(lambda model: sharded(model, mesh, False), first, True)
        check(lambda model: sharded(model, mesh, False, reshard_after_forward=True), first, first)
        check(lambda model: sharded(model, mesh, True, reshard_after_forward=True), first, True)
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32, torch.bfloat16)
    check(lambda model: sharded(model, mesh, True, mp_policy=policy), True, False, 2**-6)
    check(compiled(lambda model: sharded(model, mesh, False)), True, True)
    if EFFORT > 1:
        check(compiled(lambda model: sharded(model, mesh, True)), True, False)
        check(compiled(DistributedDataParallel), True, True)

    patched, own = tiny("llama"), tiny("llama")
    patch(patched)
    options = {"use_cpu": True, "ddp_backend": "gloo"}
    assert_near(*(trained(model, sys.argv[1], **options)[1] for model in (patched, own)))
    dist.destroy_process_group()
    print("all checks passed")


if __name__ == "__main__":
    main()
