"""The losses and divergences under PyTorch's compiler, tracers and transforms."""

import functools
import math

import pytest
import torch
from torch import func
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import loss_reference
import softlight as sl
from loss_reference import CASES, as_tuple, assert_all_close, differentiable, expected, tensors

RICH = ["every option", "soft", "picks", "row mask", "js, every option"]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "softlight":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


def of_floats(case, device):
    """Ours and the reference as functions of a dictionary of floats, and that dictionary."""
    name, arrays, options = CASES[case]
    given = {key: tensor.detach() for key, tensor in tensors(arrays, device).items()}
    floats = {key: given.pop(key) for key in differentiable(arrays)}

    def function(module, floats):
        results = as_tuple(getattr(module, name)(**floats, **given, **options))
        return tuple(result.to(device) for result in results)

    return functools.partial(function, sl), functools.partial(function, loss_reference), floats


def scalar(function):
    return lambda floats: sum(result.sin().sum() for result in function(floats))


def assert_same(transform, case, device):
    *functions, floats = of_floats(case, device)
    results = []
    for function in functions:
        torch.manual_seed(0)
        results.append(tree_leaves(transform(function, floats)))
    torch.testing.assert_close(*results, rtol=1e-11, atol=1e-11)


def noise(floats):
    return tree_map(torch.randn_like, floats)


def stacked(floats, axis=0):
    return tree_map(lambda each: torch.stack([each, each * 1.5], axis), floats)


def double_backward(function, floats):
    floats = tree_map(lambda each: each.clone().requires_grad_(), floats)
    inputs = list(floats.values())
    first = torch.autograd.grad(scalar(function)(floats), inputs, create_graph=True)
    return first, torch.autograd.grad(first, inputs, noise(list(first)))


def only_logits(function, floats):
    return lambda logits: function(floats | {"logits": logits})


TRANSFORMS = {
    "grad": lambda f, x: func.grad(scalar(f))(x),
    "jvp": lambda f, x: func.jvp(f, (x,), (noise(x),)),
    "vmap": lambda f, x: func.vmap(f, in_dims=1)(stacked(x, 1)),
    "vmap of grad": lambda f, x: func.vmap(func.grad(scalar(f)))(stacked(x)),
    "vmap of logits alone": lambda f, x: func.vmap(lambda logits: func.grad(scalar(f))(x | logits))(
        stacked({"logits": x["logits"]})
    ),
    "grad of vmap": lambda f, x: func.grad(scalar(func.vmap(f)))(stacked(x)),
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "hessian": lambda f, x: func.hessian(only_logits(scalar(f), x))(x["logits"]),
    "grad of jvp": lambda f, x: func.grad(scalar(lambda y: func.jvp(f, (y,), (x,))[1]))(x),
    "double backward": double_backward,
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms(transform, case, device):
    assert_same(TRANSFORMS[transform], case, device)


def test_vmap_over_rows_is_one_call_each_way(device):
    logits, target = torch.randn(6, 9, device=device).double(), torch.arange(6, device=device)
    with Recorder() as recorder:
        ours = func.vmap(func.grad(sl.cross_entropy))(logits, target)
    assert [op._opname for op, _ in recorder.calls] == ["loss", "loss_backward"]
    assert_all_close([ours], [func.vmap(func.grad(functional.cross_entropy))(logits, target)])


def test_vmap_over_weights():
    logits, target, weights = torch.randn(6, 9).double(), torch.arange(6), torch.rand(3, 9).double()
    ours = func.vmap(lambda each: func.grad(sl.cross_entropy)(logits, target, weight=each))(weights)
    assert_all_close(
        ours, [func.grad(functional.cross_entropy)(logits, target, w) for w in weights]
    )


def test_a_tangent_of_weight_is_refused():
    def loss(weight):
        return sl.cross_entropy(torch.ones(1, 2), [0], weight=weight)

    with pytest.raises(ValueError, match="weight has a tangent"):
        func.jvp(loss, (torch.ones(2),), (torch.ones(2),))


def test_gradcheck_in_every_mode():
    def loss(logits):
        return sl.cross_entropy(logits, torch.tensor([2, -100]), z_loss=0.1, return_lse=True)

    logits = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(loss, logits, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(loss, logits, check_fwd_over_rev=True)


def test_higher_derivatives_pass_over_what_is_not_read():
    logits = torch.tensor([[0, 1, math.nan], [math.nan] * 3, [0, 1, -math.inf]]).double()
    target, lengths = torch.tensor([0, -100, 0]), torch.tensor([2, 3, 3])
    loss = functools.partial(sl.cross_entropy, target=target, lengths=lengths)
    right = func.hessian(lambda x: functional.cross_entropy(x[::2, :2], target[::2]))
    for hessian in (func.hessian(loss), func.jacrev(func.jacrev(loss))):
        torch.testing.assert_close(hessian(logits), right(logits))
    nothing = func.grad_and_value(sl.cross_entropy)(logits, torch.full((3,), -100))
    assert not any(each.any() for each in nothing)


@pytest.mark.parametrize("case", RICH)
def test_opcheck(case, device):
    name, arrays, options = CASES[case]
    with Recorder() as recorder:
        results = as_tuple(getattr(sl, name)(**tensors(arrays, device), **options))
        sum(each.sum() for each in results).backward()
    (forward, arguments), (backward, gradients), *_ = recorder.calls
    family = "divergence" if "divergence" in name else "loss"
    assert (forward._opname, backward._opname) == (family, f"{family}_backward")
    torch.library.opcheck(forward, arguments)
    detached = torch.utils._pytree.tree_map_only(torch.Tensor, torch.detach, gradients)
    torch.library.opcheck(backward, tuple(detached))


class Model(torch.nn.Module):
    def __init__(self, name, options):
        super().__init__()
        self.call = functools.partial(getattr(sl, name), **options)

    def forward(self, arrays):
        return as_tuple(self.call(**arrays))


@pytest.mark.parametrize("case", RICH)
@pytest.mark.parametrize("how", ["compile", "export"])
def test_a_graph_has_every_option(how, case, device):
    name, arrays, options = CASES[case]
    model, given = Model(name, options), tensors(arrays, device)
    if how == "compile":
        torch.compiler.reset()
        model = torch.compile(model, fullgraph=True, backend="aot_eager")
    else:
        model = torch.export.export(model, (given,)).module()
    right, upstream, gradients = expected(case)
    results = model(given)
    torch.autograd.backward(results, [each.to(device) for each in upstream])
    found = [*results, *(given[key].grad for key in gradients)]
    assert_all_close(found, [*right, *gradients.values()])


def step(module, logits, tokens, **options):
    logits = logits[:, :-1]
    logs, entropy = module.log_probs(logits, tokens[:, 1:, None], entropy=True, temperature=0.7)
    loss = module.cross_entropy(logits, tokens[:, 1:], dim=-1, z_loss=1e-2, **options)
    return loss + (logs[..., 0] * entropy).mean()


def test_inductor_compiles_once_for_all_sizes(device):
    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in ((3, 6, 17), (4, 8, 301)):
            logits = torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
            tokens = torch.randint(shape[2], shape[:2], device=device)
            tokens[0, 2] = -100
            ours = compiled(sl, logits, tokens, inplace_backward=True)
            right = step(loss_reference, logits, tokens)
            assert_all_close(
                *((each, *torch.autograd.grad(each, logits)) for each in (ours, right))
            )


def test_export_with_dynamic_shapes():
    def arrays(rows, classes, picks):
        return {"logits": torch.randn(rows, classes), "index": torch.randint(3, (rows, picks))}

    model, free = Model("log_probs", {"entropy": True}), torch.export.Dim.DYNAMIC
    shapes = ({"logits": (free, free), "index": (free, free)},)
    exported = torch.export.export(model, (arrays(4, 9, 2),), dynamic_shapes=shapes)
    other = arrays(5, 30, 7)
    torch.testing.assert_close(exported.module()(other), model(other), rtol=0, atol=0)


def test_autocast_and_inference_mode(device):
    x, weights = torch.randn(4, 8, device=device), torch.randn(8, 50, device=device)
    target = torch.arange(4, device=device)
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16):
        logits = x @ weights
        loss = sl.cross_entropy(logits, target, inplace_backward=True)
        assert (logits.dtype, loss.dtype) == (torch.bfloat16, torch.float32)
    assert_all_close([loss], [functional.cross_entropy(logits.double(), target)])


def test_meta_tensors():
    logits, index = torch.empty(2, 3, 9, device="meta").half(), torch.empty(2, 3, 4, device="meta")
    logs, entropy = sl.log_probs(logits, index.long(), entropy=True)
    assert (logs.shape, entropy.shape, logs.dtype) == ((2, 3, 4), (2, 3), torch.float32)
    with pytest.raises(ValueError, match="reduction is 'max'"):
        sl.cross_entropy(logits, logits, dim=-1, reduction="max")


@pytest.mark.parametrize(
    ("name", "changed", "message"),
    [
        ("cross_entropy", {"target": torch.zeros(3, dtype=torch.int64)}, r"target has shape \(3,"),
        ("cross_entropy", {"target": torch.zeros(2, 4)}, r"target has shape \(2, 4"),
        ("cross_entropy", {"target": torch.zeros(2, 3, dtype=torch.int64)}, "target has shape"),
        ("cross_entropy", {"target": [0, 1], "weight": torch.ones(2)}, "weight has shape"),
        ("cross_entropy", {"target": [0, 1], "label_smoothing": 2}, "label_smoothing is 2"),
        ("cross_entropy", {"target": [0, 1], "z_loss": math.inf}, "z_loss is inf"),
        ("log_probs", {"index": torch.zeros(3, 5, dtype=torch.int64)}, r"has shape \(3, 5"),
        ("log_probs", {"index": torch.zeros(2, 1, 1, dtype=torch.int64)}, r"has shape \(2, 1, 1"),
    ],
)
@pytest.mark.parametrize("where", ["cpu", "meta"])
def test_shapes_alone_are_refused_as_values_are(name, changed, message, where):
    given = {
        key: each.to(where) if torch.is_tensor(each) else each for key, each in changed.items()
    }
    with pytest.raises(ValueError, match=message):
        getattr(sl, name)(torch.zeros(2, 3, device=where), **given)


def test_meta_logits_refuse_a_target_elsewhere():
    with pytest.raises(ValueError, match="index is on cpu"):
        sl.log_probs(torch.zeros(2, 3, device="meta"), torch.zeros(2, dtype=torch.int64))
