"""The modules of softlight.nn."""

import copy
import pickle

import pytest
import torch
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

import softlight as sl
from softlight import nn


@pytest.mark.parametrize(
    ("module", "function"),
    [(nn.Softmax, sl.softmax), (nn.Softmin, sl.softmin), (nn.LogSoftmax, sl.log_softmax)],
)
def test_a_dense_module_is_its_function(module, function, device):
    x, bias = torch.randn(2, 3, 4, 5, device=device)
    assert_close(module(1)(x), getattr(torch.nn, module.__name__)(1)(x))
    options = {"scale": 0.5, "causal": True, "sink": 0.25, "dtype": torch.float64}
    arrays = {"bias": bias, "mask": bias > -1, "return_lse": True}
    assert_close(module(**options)(x, **arrays), function(x, **options, **arrays), rtol=0, atol=0)
    assert_close(module(0, scale=2)(x, axis=1, scale=3), function(x, 1, scale=3), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("module", "function"), [(nn.Softmax, sl.softmax), (nn.Softmin, sl.softmin)]
)
def test_dropout_follows_train_and_eval(module, function):
    x, model = torch.randn(8, 32), torch.nn.Sequential(module(dropout=0.5))
    assert torch.equal(model[0](x, seed=3), function(x, dropout=0.5, seed=3))
    assert not torch.equal(model(x), model(x))
    model.eval()
    for y in (model(x), model[0](x, seed=3), model[0](x, dropout=0.25, seed=x > 0)):
        assert torch.equal(y, function(x))
    assert (model.train()(x) == 0).any()


@pytest.mark.parametrize("shape", [(5,), (3, 5), (3, 5, 5), (3, 5, 2, 4)])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_cross_entropy_stands_in_for_pytorchs(shape, reduction, device):
    x = torch.randn(shape, device=device, requires_grad=True)
    target = torch.randint(2, 5, shape[:1] + shape[2:] if len(shape) > 1 else (), device=device)
    theirs = torch.nn.CrossEntropyLoss(torch.rand(5), None, 1, None, reduction, 0.1).to(device)
    ours = nn.CrossEntropyLoss(torch.ones(5), None, 1, None, reduction, 0.1).to(device)
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    if target.ndim:
        target[0] = 1
    losses = [each(input=x, target=target) for each in (ours, theirs)]
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(each.sum(), x) for each in losses))


def test_cross_entropy_has_pytorchs_attributes():
    with pytest.warns(UserWarning, match="size_average"):
        loss = nn.CrossEntropyLoss(size_average=False)
    assert (loss.reduction, loss.ignore_index, loss.state_dict()) == ("sum", -100, {})
    loss.reduction, loss.weight = "none", torch.tensor([2.0, 0.0])
    assert list(loss.state_dict()) == ["weight"]
    assert_close(loss(torch.zeros(2, 2), torch.arange(2)), torch.tensor([4.0, 1.0]).log())


def test_linear_cross_entropy(device):
    options = {"weight": torch.rand(7), "label_smoothing": 0.1, "softcap": 5.0}
    fused = nn.LinearCrossEntropyLoss(4, 7, bias=True, chunk_bytes=64, **options).to(device)
    assert list(fused.state_dict()) == ["weight", "linear.weight", "linear.bias"]
    hidden, target = torch.randn(2, 3, 4, device=device), torch.randint(7, (2, 3), device=device)
    rows, linear = target != target[0, 0], fused.linear
    logits = sl.Projection(hidden, linear.weight, linear.bias)
    expected = nn.CrossEntropyLoss(dim=-1, **options).to(device)(
        linear(hidden), target, row_mask=rows
    )
    gradients = torch.autograd.grad(expected, [*linear.parameters()])
    for loss in (
        fused(hidden, target, row_mask=rows),
        nn.CrossEntropyLoss(**options).to(device)(logits, target, row_mask=rows),
    ):
        assert_close(loss, expected)
        assert_close(torch.autograd.grad(loss, [*linear.parameters()]), gradients)


def test_a_layer_that_the_fused_loss_would_skip_is_refused():
    class Adapted(torch.nn.Linear):
        def forward(self, input):
            return super().forward(input) * 2

    fused = nn.LinearCrossEntropyLoss(4, 7)
    fused.linear = Adapted(4, 7)
    with pytest.raises(TypeError, match="Adapted"):
        fused(torch.randn(1, 4), torch.tensor([0]))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda layer: prune.l1_unstructured(layer, "weight", 0.5), "a hook"),
        (lambda layer: prune.l1_unstructured(layer, "bias", 0.5), "a hook"),
        (torch.nn.utils.spectral_norm, "a hook"),
        (lambda layer: setattr(layer, "forward", torch.sin), "a forward"),
    ],
)
def test_a_layer_that_was_changed_in_place_is_refused(change, words):
    fused = nn.LinearCrossEntropyLoss(4, 7, bias=True)
    change(fused.linear)
    with pytest.raises(TypeError, match=words):
        fused(torch.randn(1, 4), torch.tensor([0]))


def test_a_parametrized_layer_with_a_hook_that_only_watches():
    fused, hidden, target = nn.LinearCrossEntropyLoss(4, 7), torch.randn(3, 4), torch.arange(3)
    parametrizations.weight_norm(fused.linear).register_forward_hook(lambda *_: None)
    assert_close(fused(hidden, target), sl.cross_entropy(fused.linear(hidden), target))


def test_numpy_logits_have_their_classes_on_axis_1_too():
    x, target = torch.randn(3, 5, 5), torch.randint(5, (3, 5))
    loss = nn.CrossEntropyLoss()(x.numpy(), target.numpy())
    assert_close(torch.tensor(loss), torch.nn.CrossEntropyLoss()(x, target))


def test_divergences():
    x, y = torch.randn(2, 3, 5)
    rows, shared = torch.tensor([True, False, True]), {"temperature": 2.0, "scale": (1.0, 0.5)}
    for module, function, own in (
        (nn.KLDivergenceLoss, sl.kl_divergence, {"reverse": True}),
        (nn.JSDivergenceLoss, sl.js_divergence, {"beta": 0.1, "reduction": "none"}),
    ):
        loss = module(**shared, **own)(x, y, row_mask=rows)
        assert torch.equal(loss, function(x, y, row_mask=rows, **shared, **own))


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: nn.Softmax(dropout=1.5), ValueError, "dropout"),
        (lambda: nn.Softmax(0, causal=True), ValueError, "causal"),
        (lambda: nn.Softmax((1, 1)), ValueError, "dim"),
        (lambda: nn.Softmax("last"), TypeError, "dim"),
        (lambda: nn.Softmax(dtype=torch.int32), TypeError, "dtype"),
        (lambda: nn.Softmax(mask=torch.ones(2) > 0), TypeError, "'mask'; give it to forward"),
        (lambda: nn.LinearCrossEntropyLoss(2, 3, linear_bias=1), TypeError, "'linear_bias'$"),
        (lambda: nn.LogSoftmax(dropout=0.1), TypeError, "no option 'dropout'"),
        (lambda: nn.LogSoftmax(temperature=0), ValueError, "temperature"),
        (lambda: nn.CrossEntropyLoss(reduction="batchmean"), ValueError, "reduction"),
        (lambda: nn.CrossEntropyLoss(label_smoothing=2), ValueError, "label_smoothing"),
        (lambda: nn.LinearCrossEntropyLoss(2, 3, softcap=-1), ValueError, "softcap"),
        (lambda: nn.LinearCrossEntropyLoss(2, 3, chunk_bytes=0), ValueError, "chunk_bytes"),
        (lambda: nn.LinearCrossEntropyLoss(2, 3, weight=torch.ones(2)), ValueError, "weight"),
        (lambda: nn.JSDivergenceLoss(beta=2), ValueError, "beta"),
    ],
)
def test_a_bad_option_fails_at_construction(make, error, words):
    with pytest.raises(error, match=words):
        make()


@pytest.mark.parametrize("dim", [3, -4, (1, -1), (0, 3), None])
def test_any_axes_pass_the_check(dim):
    x = torch.randn(2, 2, 3, 4)
    options = {"causal": True} if dim == 3 else {}
    with torch.device("meta"):
        module = nn.Softmax(dim, **options)
    assert torch.equal(module(x), sl.softmax(x, dim, **options))


def test_repr():
    assert repr(nn.Softmax(causal=True, dropout=0.1)) == "Softmax(dim=-1, causal=True, dropout=0.1)"
    assert repr(nn.Softmin(None)) == "Softmin(dim=None)"
    assert repr(nn.CrossEntropyLoss(torch.ones(3), z_loss=0.5)) == (
        "CrossEntropyLoss(weight=<tensor of shape (3,)>, z_loss=0.5)"
    )


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sink, temperature = torch.nn.Parameter(torch.randn(1, 3)), torch.tensor(0.7)
        self.softmax = nn.Softmax(sink=sink, temperature=temperature, causal=True, dropout=0.5)
        self.head = nn.LinearCrossEntropyLoss(4, 5, weight=torch.rand(5))
        self.distil = nn.KLDivergenceLoss(temperature=2.0)

    def forward(self, x, target):
        y = self.softmax(x, mask=x > -1)
        made_here = nn.CrossEntropyLoss(dim=-1)(y, target)
        return self.head(y, target) + self.distil(y, x) + made_here


def inputs(dtype=torch.float32):
    return torch.randn(2, 3, 4, dtype=dtype), torch.randint(4, (2, 3))


def test_tensors_among_the_options_are_state():
    model, given = Model().eval().double(), inputs(torch.float64)
    assert [name for name, _ in model.named_parameters()] == ["softmax.sink", "head.linear.weight"]
    assert {name: each.dtype for name, each in model.named_buffers()} == dict.fromkeys(
        ["softmax.temperature", "head.weight"], torch.float64
    )
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert repr(twin) == repr(model)
        assert torch.equal(twin(*given), model(*given))
    model(*given).backward()
    assert model.softmax.sink.grad.abs().min() > 0


def test_compiling_and_exporting():
    model, given = Model().eval(), inputs()
    expected = model(*given)
    assert_close(torch.export.export(model, given).module()(*given), expected)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert_close(compiled(*given), expected)
    assert_close(
        *(torch.autograd.grad(y, model.softmax.sink) for y in (compiled(*given), expected))
    )
    model.train()
    assert compiled(*given) != expected
