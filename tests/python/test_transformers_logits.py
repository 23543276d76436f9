"""The deferred logits of a patched model: whatever reads them gets the model's own."""

import copy
import pickle

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import softlight as sl
from softlight.transformers import patch, unpatch
from tiny_models import (
    CLASSES,
    assert_near,
    assert_same_step,
    gradients,
    is_stored,
    padded_batch,
    pair,
    step,
    tiny,
)


class Squares(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.square().mean()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return 2 * x * grad / x.numel()


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, shift):
        clone = x.clone()
        if shift:
            clone.add_(shift)
        return clone

    @staticmethod
    def backward(ctx, grad):
        return -grad, None


def written_through_a_view(logits):
    doubled, rows = logits * 2, logits.view(-1, CLASSES)
    rows[:, 0] = 0
    return logits.square().mean() + doubled.square().mean()


def metric_first(logits):
    with torch.inference_mode():
        logits.argmax(-1)
    return logits.square().mean()


def checkpointed(logits):
    return checkpoint(lambda x: x.float().log_softmax(-1).mean(), logits, use_reentrant=False)


def second_loss(logits):
    target = torch.arange(36, device=logits.device)
    return functional.cross_entropy(logits.view(-1, CLASSES), target, label_smoothing=0.1)


READERS = {
    "slice": lambda logits: logits[:, -1].logsumexp(-1).sum(),
    "list": lambda logits: torch.cat([logits, logits.float() / 3]).square().mean(),
    "keyword": lambda logits: torch.softmax(input=logits, dim=-1)[..., 0].sum(),
    "softlight": lambda logits: sl.logsumexp(logits).mean(),
    "function": Squares.apply,
    "function of a view": lambda logits: Squares.apply(logits.float().view(-1, CLASSES)),
    "function that clones": lambda logits: metric_first(Reversed.apply(logits, 0)),
    "function that writes a clone": lambda logits: metric_first(Reversed.apply(logits, 1)),
    "conversion": lambda logits: torch.as_tensor(logits, dtype=torch.float64).square().mean(),
    "numpy": lambda logits: torch.tensor(logits.detach().numpy().std()),
    "pickle": lambda logits: pickle.loads(pickle.dumps(logits)).detach().std(),
    **{
        each.__name__: each
        for each in (written_through_a_view, metric_first, checkpointed, second_loss)
    },
}


@pytest.fixture(scope="module")
def models():
    return pair("gemma2", final_logit_softcapping=2.0)


@pytest.mark.parametrize("reader", READERS)
def test_a_reader_gets_the_models_own_values_and_gradients(models, reader):
    losses = []
    for model in models:
        model.zero_grad()
        outputs = model(**padded_batch())
        losses.append(READERS[reader](outputs.logits))
        (losses[-1] + outputs.loss).backward()
    assert_near(losses[:1], losses[1:])
    assert_near(*map(gradients, models))


def test_a_hook_on_the_logits_warns_that_the_loss_passes_it_by(models):
    outputs, seen = models[0](**padded_batch()), []
    with pytest.warns(UserWarning, match="does not pass through outputs.logits"):
        outputs.logits.register_hook(seen.append)
    with pytest.warns(UserWarning, match="does not pass through outputs.logits"):
        outputs.logits.retain_grad()
    (outputs.loss + outputs.logits.sum()).backward()
    assert torch.equal(seen[0], torch.ones(3, 12, CLASSES))


def test_logits_of_a_frozen_model_stay_frozen():
    model, _ = pair("llama")
    logits = model.requires_grad_(False)(**padded_batch()).logits
    model.requires_grad_(True)
    assert not logits.clone().requires_grad


def test_a_compiled_reader_checks_the_weight_too():
    model, own = pair("llama", num_hidden_layers=1)
    reader = torch.compile(lambda x: x.log_softmax(-1), backend="aot_eager")
    for forward in (model, torch.compile(model, backend="eager")):
        model.load_state_dict(own.state_dict())
        with torch.no_grad():
            assert_near(*([reader(each(**padded_batch()).logits)] for each in (forward, own)))
            logits = forward(**padded_batch()).logits
            model.lm_head.weight.mul_(2)
            with pytest.raises(RuntimeError, match="has changed since"):
                reader(logits)


def test_nothing_is_stored_until_it_is_read(models):
    logits = step(models[0]).logits
    assert (logits.shape, logits.dtype, logits.requires_grad) == ((3, 12, CLASSES), torch.float, 1)
    assert not is_stored(logits.float())
    assert "nan" not in repr(logits)
    assert is_stored(logits)


def test_without_labels_the_logits_are_plain(models):
    step(models[0])
    assert type(models[0](padded_batch()["input_ids"]).logits) is torch.Tensor
    with pytest.raises(IndexError):
        models[0](torch.tensor([[CLASSES]]), labels=torch.tensor([[0]]))
    assert type(models[0].lm_head(torch.ones(2, 32))) is torch.Tensor


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation(models, mode):
    with mode():
        found, expected = (model(**padded_batch()) for model in models)
    assert not is_stored(found.logits)
    assert_near([found.loss, found.logits], [expected.loss, expected.logits])
    assert not found.logits.clone().requires_grad


def test_the_losss_keywords(models):
    batch = padded_batch()
    batch |= {"num_items_in_batch": torch.tensor(7), "shift_labels": batch["labels"].flip(1)}
    found, expected = (step(model, batch) for model in models)
    assert not is_stored(found.logits)
    assert_near([found.loss], [expected.loss])
    assert_near(*map(gradients, models))


@pytest.mark.parametrize(
    "change",
    [
        lambda model: torch.optim.SGD(model.parameters(), lr=0.1).step(),
        lambda model: torch.optim.AdamW(model.parameters(), fused=True).step(),
        lambda model: model.lm_head.weight.data[7, 3:4].add_(1e-3),
        lambda model: model.lm_head.weight.untyped_storage().resize_(0),
        lambda model: model.double(),
    ],
)
def test_a_first_read_after_the_weight_changed_is_an_error(change, device):
    model, _ = pair("llama", device=device)
    read, unread = step(model).logits, step(model).logits
    before, scaled = read.clone(), step(model).logits.float() / 2
    change(model)
    assert torch.equal(read, before)
    assert torch.equal(2 * scaled, before)
    for reader in (torch.sum, second_loss):
        with pytest.raises(RuntimeError, match="has changed since"):
            reader(unread)


@pytest.mark.parametrize("model_type", ["gemma2", "bart", "gpt_oss"])
@pytest.mark.parametrize("how", ["autocast", "weights"])
def test_in_bf16_it_is_as_near_to_f32_as_the_models_own(model_type, how, device):
    *models, exact = *pair(model_type, device=device), tiny(model_type).to(device)
    step(exact)
    errors, outputs = [], []
    for model in models:
        model.to(torch.bfloat16 if how == "weights" else torch.float32)
        with torch.autocast(device, torch.bfloat16, enabled=how == "autocast"):
            outputs.append(model(**padded_batch(device)))
        outputs[-1].loss.backward()
        pairs = zip(gradients(model), gradients(exact), strict=True)
        errors.append(sum((found - right).square().sum() for found, right in pairs).sqrt())
    found, expected = outputs
    assert not is_stored(found.logits)
    assert (found.loss.dtype, found.logits.clone().dtype) == (expected.loss.dtype, torch.bfloat16)
    assert_near([found.loss], [expected.loss], 2**-6)
    assert errors[0] < 1.5 * errors[1]


class Doubling(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Quantised(torch.nn.Parameter):
    pass


CHANGED_HEADS = {
    "hooks": lambda head: head.register_forward_hook(lambda _head, _args, logits: logits.flip(-1)),
    "not a plain Linear": lambda head: setattr(head, "__class__", Doubling),
    "forward has been replaced": lambda head: setattr(
        head, "forward", lambda x: -x @ head.weight.T
    ),
    "weight is a Quantised": lambda head: setattr(head, "weight", Quantised(head.weight.data)),
}


@pytest.mark.parametrize("reason", CHANGED_HEADS)
def test_a_changed_head_gives_its_own_result(reason):
    patched, own = pair("llama")
    for model in (patched, own):
        CHANGED_HEADS[reason](model.lm_head)
    with pytest.warns(UserWarning, match=reason):
        assert_same_step(patched, own)
    assert reason in patch(patched).kept["loss"]
    assert_same_step(patched, own)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_a_copy_is_patched_and_has_its_own_weights(duplicate):
    patched, own = pair("llama")
    twin = duplicate(patched)
    patched.lm_head.weight.data.zero_()
    assert not is_stored(step(twin).logits)
    assert_same_step(twin, own)
    unpatch(twin)
    assert is_stored(step(twin).logits)
    assert not is_stored(step(patched).logits)


def test_transforms_and_export_get_plain_logits():
    batch, found = padded_batch(), []
    for model in pair("llama"):

        def loss(weights, model=model):
            return torch.func.functional_call(model, weights, (), batch).loss

        found.append(torch.func.grad(loss)(dict(model.named_parameters())))
        found[-1]["logits"] = torch.export.export(model, (), batch).module()(**batch).logits
    assert_near(*(each.values() for each in found))
