"""What is special to the divergences and to `row_mask`.

Both are also among the cases of loss_reference.py, which every front end and transform runs.
"""

import functools
import math

import numpy as np
import pytest
import torch
from torch import func

import loss_reference
import softlight as sl
from loss_reference import as_tuple, assert_all_close
from reference import f64

INF, NAN = math.inf, math.nan
KINDS = {
    "kl": ("kl_divergence", {}),
    "reverse": ("kl_divergence", {"reverse": True}),
    "js": ("js_divergence", {"beta": 0.3}),
}


def divergence(kind, module=sl):
    name, options = KINDS[kind]
    return functools.partial(getattr(module, name), **options)


def leaves(*shape, dtype=torch.float64, device="cpu"):
    return [torch.randn(shape, device=device).to(dtype).requires_grad_() for _ in range(2)]


def with_gradients(loss, inputs):
    return [loss, *torch.autograd.grad(loss.sum(), inputs)]


@pytest.mark.parametrize(
    ("student", "teacher", "beta", "value", "gradient"),
    [
        ([20, 0], [0, 20], 0.5, 0.693147, None),
        ([0, 0], np.log([0.9, 0.1]), 0, 0.368064, [-0.4, 0.4]),
        ([0, 0], np.log([0.9, 0.1]), 1, 0.510826, None),
        ([0, 0], np.log([0.9, 0.1]), 0.9, 0.043074, None),
        ([0, 1, -INF], [1, 0, -INF], 0, 0.462117, [-0.462117, 0.462117, 0]),
        ([0, 1, -INF], [1, 0, -INF], 0.5, 0.110944, None),
        ([0, -INF], [0, 0], 0, INF, [0.5, -0.5]),
        ([0, -INF], [-INF, 0], 0.5, math.log(2), [0, 0]),
        ([-INF, -INF], [0, 1], 0, 0, [0, 0]),
        ([0, 1], [-INF, -INF], 0.5, 0, [0, 0]),
    ],
)
def test_known_values(student, teacher, beta, value, gradient, device):
    student, teacher = (torch.tensor(x, device=device).float() for x in (student, teacher))
    calls = [functools.partial(sl.js_divergence, beta=beta)]
    calls += [functools.partial(sl.kl_divergence, reverse=beta == 1)] * (beta in (0, 1))
    for call in calls:
        loss, found = with_gradients(call(student.requires_grad_(), teacher), student)
        assert loss.item() == pytest.approx(value, abs=1e-6)
        assert gradient is None or found.tolist() == pytest.approx(gradient, abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_close_rows_keep_their_digits(kind, put):
    student = torch.randn(4, 1000)
    teacher = student + 1e-4 * torch.randn_like(student) + 3
    found = divergence(kind)(put(student), put(teacher), reduction="none")
    right = divergence(kind, loss_reference)(student, teacher, reduction="none")
    np.testing.assert_allclose(f64(found), right, rtol=0.01)
    assert divergence(kind)(put(student), put(student)) == 0


@pytest.mark.parametrize(
    ("student", "teacher", "result"),
    [
        (torch.bfloat16, torch.float16, torch.float32),
        (torch.float32, torch.float64, torch.float64),
    ],
)
def test_the_sides_may_differ_in_type_and_strides(student, teacher, result, device):
    sides = [leaves(5, 300, dtype=student, device=device)[0]]
    sides += [leaves(300, 5, dtype=teacher, device=device)[0].T]
    found = with_gradients(sl.kl_divergence(*sides, reduction="sum"), sides)
    assert [each.dtype for each in found] == [result, student, teacher]
    exact = [each.detach().double().requires_grad_() for each in sides]
    right = loss_reference.kl_divergence(*exact, reduction="sum")
    assert_all_close(found, with_gradients(right, exact))


def test_lists_axis_and_pairs():
    student, teacher = np.array([[1.0, 2], [4, 0]]), np.array([[0.0, 3], [1, 1]])
    found = sl.kl_divergence(student.tolist(), teacher.tolist(), axis=0, scale=[2, 0.5], softcap=3)
    capped = [3 * np.tanh(each / 3) for each in (2 * student.T, teacher.T / 2)]
    assert_all_close([found], [loss_reference.kl_divergence(*capped)])


MASKED = {
    "cross_entropy": lambda x, **more: sl.cross_entropy(x, [1] * len(x), return_lse=True, **more),
    "soft": lambda x, **more: sl.cross_entropy(x, x.sigmoid().detach(), **more),
    "log_probs": lambda x, **more: sl.log_probs(x, [1] * len(x), entropy=True, **more),
    "js": lambda x, **more: sl.js_divergence(x, x.flip(1), **more),
}


@pytest.mark.parametrize("name", MASKED)
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_masked_row_is_not_read(name, create_graph, device):
    x = torch.randn(3, 11, dtype=torch.float64, device=device)
    x[1] = NAN
    kept = torch.tensor([True, False, True], device=device)

    def derivatives(results):
        total = sum(each.sum() for each in as_tuple(results))
        found = [total, *torch.autograd.grad(total, x, create_graph=create_graph)]
        return found + (with_gradients(found[1].square(), x) if create_graph else [])

    found = derivatives(MASKED[name](x.requires_grad_(), row_mask=kept))
    assert_all_close(found, derivatives(MASKED[name](x[::2])))
    assert not any(each.any() for each in derivatives(MASKED[name](x, row_mask=kept & False)))


def test_a_mean_counts_an_empty_row():
    student, teacher = leaves(2, 5)
    loss = functools.partial(sl.kl_divergence, lengths=torch.tensor([5, 0]))
    found = [loss(student, teacher), func.vmap(loss)(student[None], teacher[None])[0]]
    assert_all_close(found, [loss_reference.kl_divergence(student[:1], teacher[:1]) / 2] * 2)


@pytest.mark.parametrize("inplace", [False, True])
def test_slices_and_a_gradient_over_the_student_alone(inplace, device):
    sides = leaves(2, 6, 11, device=device)
    student, teacher = (each.clone()[:, :-1] for each in sides)
    right = loss_reference.kl_divergence(*(each[:, :-1] for each in sides))
    found = with_gradients(sl.kl_divergence(student, teacher, inplace_backward=inplace), sides)
    assert_all_close(found, with_gradients(right, sides))
    assert torch.equal(student, (found[1] if inplace else sides[0])[:, :-1])
    assert torch.equal(teacher, sides[1][:, :-1])


def test_a_student_that_is_also_the_teacher_is_not_overwritten():
    leaf, _ = leaves(3, 11)
    logits, options = leaf.clone(), {"scale": (1.0, 2.0)}
    found = sl.kl_divergence(logits, logits, inplace_backward=True, **options)
    right = loss_reference.kl_divergence(leaf, leaf, **options)
    assert_all_close(with_gradients(found, leaf), with_gradients(right, leaf))


@pytest.mark.parametrize("name", ["bias", "temperature"])
def test_a_score_array_that_wants_a_gradient_is_refused(name):
    student, teacher = (each.detach() for each in leaves(3, 3))

    def loss(array):
        return sl.kl_divergence(student, teacher, **{name: array})

    ones = torch.ones(3)
    with pytest.raises(ValueError, match=f"{name} requires grad"):
        loss(ones.clone().requires_grad_())
    with pytest.raises(ValueError, match=f"{name} requires grad"):
        func.grad(loss)(ones)
    with pytest.raises(ValueError, match=f"{name} has a tangent"):
        func.jvp(loss, (ones,), (ones,))


@pytest.mark.parametrize("name", ["bias", "temperature"])
def test_jax_refuses_it_too(name):
    from jax_support import jax, jnp

    gradient = jax.grad(lambda array: sl.js_divergence(jnp.eye(3), jnp.eye(3), **{name: array}))
    with pytest.raises(ValueError, match=f"{name} has no gradient"):
        gradient(jnp.ones(3))


@pytest.mark.parametrize("kind", KINDS)
def test_gradcheck_in_every_mode(kind):
    def loss(student, teacher):
        options = {"lengths": torch.tensor([3, 0, 4, 2]), "bias": torch.tensor([0, -INF, 1, 0])}
        kept = torch.tensor([True, True, True, False])
        return divergence(kind)(student, teacher, row_mask=kept, softcap=(2, None), **options)

    sides = leaves(4, 4)
    assert torch.autograd.gradcheck(loss, sides, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(loss, sides, check_fwd_over_rev=True)


def distill(module, student, teacher, kept, beta):
    sides = student[:, :-1], teacher[:, :-1]
    loss = module.js_divergence(*sides, beta=beta, row_mask=kept[:, 1:], scale=(1.0, 0.5))
    return loss + module.kl_divergence(*sides, reduction="none").square().mean()


def test_one_graph_serves_all_sizes(device):
    torch.compiler.reset()
    compiled = torch.compile(distill, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in ((3, 6, 17), (4, 8, 301)):
            sides, kept = leaves(*shape, device=device), torch.rand(shape[:2], device=device) < 0.7
            right = distill(loss_reference, *sides, kept, 0.3)
            found = compiled(sl, *sides, kept, 0.3)
            assert_all_close(with_gradients(found, sides), with_gradients(right, sides))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["kl_divergence", "cross_entropy"])
def test_a_cuda_graph_replays_both_passes(name):
    student, other = (each.detach() for each in leaves(8, 3000, device="cuda"))
    other = other if name == "kl_divergence" else torch.arange(8, device="cuda")
    kept, graph = torch.ones(8, dtype=torch.bool, device="cuda"), torch.cuda.CUDAGraph()

    def step(module):
        logits = student.detach().requires_grad_()
        return with_gradients(getattr(module, name)(logits, other, row_mask=kept), logits)

    with torch.cuda.graph(graph):
        found = step(sl)
    student.normal_()
    kept[3] = False
    graph.replay()
    assert_all_close(found, step(loss_reference))
