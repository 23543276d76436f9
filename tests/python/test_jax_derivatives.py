"""Forward mode and higher derivatives in JAX, beside those of plain `jax.numpy`."""

import functools

import numpy as np
import pytest

import softlight as sl
from effort import sampled, thorough
from jax_support import jax, jax_device, jnp, quick_jit  # noqa: F401
from reference import normal

SHAPE = 2, 3, 6
X, OTHER, BIAS = normal(*SHAPE), normal(*SHAPE, seed=1), normal(3, 6, seed=2)
TEMPERATURE, SINK = 1 + normal(2, 3, seed=3) ** 2, normal(1, 3, 1, seed=4)
MASK = np.arange(6) != 4
CLASSES = np.array([[0, 1, -100], [3, 2, 0]], np.int32)
DROPOUT = {"dropout": 0.25, "seed": 7}
KEPT = sl.dropout_mask(X, 0.25, 7) / np.float32(0.75)
SEGMENTS = np.array([2, 0, 2, 2, 5, 0], np.int32)


def scores(x, bias=0, temperature=1.0, softcap=None, scale=1, mask=True):
    x = x * scale if softcap is None else softcap * jnp.tanh(x * scale / softcap)
    return jnp.where(mask, (x + bias) / jnp.asarray(temperature)[..., None], -1e4)


def lse(z, sink=-1e4):
    return jnp.log(jnp.exp(z).sum(-1, keepdims=True) + jnp.exp(sink))


def logs(z, sink=-1e4):
    return z - lse(z, sink)


def attention(x, bias, temperature, sink):
    band = np.tri(3, 6, 3, bool) & ~np.tri(3, 6, 0, bool) & MASK
    z = scores(x, bias, temperature, 2.0, 0.5, band)
    return jnp.exp(logs(z, sink)) * KEPT, lse(z, sink)[..., 0]


def from_y(x, bias, sink):
    z = scores(-x, bias, 2.0, mask=np.arange(6) < np.array([[[2]], [[5]]]))
    y = jnp.exp(logs(z, sink))
    return y * KEPT, lse(z, sink)[..., 0], y


def cross_entropy(x, bias, temperature, sink):
    z, counted = scores(x, bias, temperature, 3.0, mask=MASK), CLASSES >= 0
    weight, hot = np.arange(1.0, 7), jax.nn.one_hot(CLASSES, 6)
    shares = weight * (0.9 * hot + 0.1 * MASK / 5)
    rows = 0.05 * lse(z, sink)[..., 0] ** 2 - (shares * logs(z, sink)).sum(-1)
    return (rows * counted).sum() / (weight * hot).sum()


def kl(p, q):
    return (jnp.exp(p) * (p - q)).sum(-1)


def js(x, teacher):
    q, p = (logs(scores(each, BIAS, softcap=2.0, mask=MASK)) for each in (x, teacher))
    mixture = jnp.logaddexp(p + np.log(0.3), q + np.log(0.7))
    return 0.3 * kl(p, mixture) + 0.7 * kl(q, mixture)


def top(x, k):
    return x >= jax.lax.stop_gradient(jnp.sort(x)[..., -k, None])


def by_segment(x):
    return x / 2 - jnp.log(jnp.exp(x / 2) @ np.float32(SEGMENTS[:, None] == SEGMENTS))


# name: (softlight's, the same in jax.numpy, the arrays that both take)
CASES = {
    "attention": (
        lambda x, bias, temperature, sink: sl.softmax(
            x,
            **{"bias": bias, "temperature": temperature, "sink": sink, "mask": MASK},
            **{"scale": 0.5, "softcap": 2.0, "causal": True, "window": (2, 9)},
            **DROPOUT | {"return_lse": True},
        ),
        attention,
        (X, BIAS, TEMPERATURE, SINK),
    ),
    "from y": (
        lambda x, bias, sink: sl.softmin(
            x,
            **{"bias": bias, "sink": sink, "temperature": 2.0, "lengths": [[[2]], [[5]]]},
            **DROPOUT | {"return_lse": True, "return_undropped": True},
        ),
        from_y,
        (X, BIAS, SINK),
    ),
    "logarithms": (
        lambda x: (sl.log_softmax(x, 1), sl.logsumexp(x, (0, 2), keepdims=True)),
        lambda x: (logs(x.mT).mT, jnp.log(jnp.exp(x).sum((0, 2), keepdims=True))),
        (X,),
    ),
    "the backward call": (
        lambda grad, x: sl.softmax_backward(grad, x=x, scale=2),
        lambda grad, x: jax.vjp(lambda x: jnp.exp(logs(2 * x)), x)[1](grad)[0],
        (OTHER, X),
    ),
    "cross-entropy": (
        lambda x, bias, temperature, sink: sl.cross_entropy(
            *(x, CLASSES),
            **{"bias": bias, "temperature": temperature, "sink": sink, "mask": MASK, "dim": -1},
            **{"softcap": 3.0, "weight": np.arange(1.0, 7), "label_smoothing": 0.1, "z_loss": 0.05},
        ),
        cross_entropy,
        (X, BIAS, TEMPERATURE, SINK),
    ),
    "soft targets": (
        lambda x, target: sl.cross_entropy(x, target, dim=1, reduction="none"),
        lambda x, target: -(target.mT * logs(x.mT)).sum(-1),
        (X, OTHER**2),
    ),
    "picks and entropy": (
        lambda x: sl.log_probs(x, np.full((2, 3, 2), [4, 1]), entropy=True),
        lambda x: (logs(x)[..., [4, 1]], -(jnp.exp(logs(x)) * logs(x)).sum(-1)),
        (X,),
    ),
    "kl": (
        lambda x, teacher: sl.kl_divergence(x, teacher, row_mask=CLASSES >= 0),
        lambda x, teacher: (kl(logs(teacher), logs(x)) * (CLASSES >= 0)).sum() / 5,
        (X, OTHER),
    ),
    "js": (
        functools.partial(
            sl.js_divergence, beta=0.3, bias=BIAS, softcap=2.0, mask=MASK, reduction="none"
        ),
        js,
        (X, OTHER),
    ),
    "truncated": (
        lambda x: sl.truncated_softmax(x, top_k=3, temperature=TEMPERATURE),
        lambda x: jnp.exp(logs(scores(x, 0, TEMPERATURE, mask=top(x, 3)))),
        (X,),
    ),
    "top-k": (
        lambda x: sl.topk_softmax(x, 2, renormalize=True, log=True, return_lse=True)[::2],
        lambda x: (logs(jax.lax.top_k(x, 2)[0]), lse(x)[..., 0]),
        (X,),
    ),
    "segments": (
        lambda x: sl.segment_softmax(x, index=SEGMENTS, dim=-1, log=True, scale=0.5),
        by_segment,
        (X,),
    ),
}


def total(call):
    return lambda arrays: sum(jnp.sin(each).sum() for each in jax.tree.leaves(call(*arrays)))


@pytest.fixture(autouse=True)
def _full_products():
    with jax.default_matmul_precision("highest"):  # a GPU's default is TF32
        yield


def assert_same(transform, ours, theirs, arrays):
    found, expected = (quick_jit(transform(call))(arrays) for call in (ours, theirs))
    for own, right in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert np.isfinite(right).all()
        np.testing.assert_allclose(own, right, rtol=1e-4, atol=2e-5, strict=True)


@pytest.mark.parametrize(
    "case", sampled(CASES, "attention", "from y", "cross-entropy", "kl", "top-k", "segments")
)
def test_jvp_and_grad_of_grad(case):
    def both(call):
        slope = total(lambda *arrays: jax.grad(total(call))(arrays))
        return lambda at: (jax.jvp(call, at, tuple(map(jnp.cos, at))), jax.grad(slope)(at))

    assert_same(both, *CASES[case])


def ours(x, bias):
    return sl.softmax(x, bias=bias, sink=0.5)


def theirs(x, bias):
    return jnp.exp(logs(x + bias, 0.5))


def in_a_scan(call):
    step = jax.checkpoint(lambda x, bias: (call(x, bias), None))
    return lambda x, bias: jax.lax.scan(step, x, jnp.stack([bias, -bias]))[0]


TRANSFORMS = {
    "hessian": lambda f: jax.hessian(total(f)),
    "hessian of vmap": lambda f: jax.hessian(total(jax.vmap(f, (0, None)))),
    "hessian of a scan": lambda f: jax.hessian(total(in_a_scan(f))),
    "jacfwd of jacfwd": lambda f: jax.jacfwd(jax.jacfwd(total(f))),
    "jacrev of jacfwd": lambda f: jax.jacrev(jax.jacfwd(total(f))),
    "third order": lambda f: jax.jacfwd(jax.hessian(lambda at: total(f)((at[0][0], 0 * at[1])))),
    "by one, then the other": lambda f: (
        lambda at: jax.jacrev(lambda b: jax.grad(lambda x: total(f)((x, b)))(at[0]))(at[1])
    ),
}


@pytest.mark.parametrize("name", sampled(TRANSFORMS, "hessian of vmap", "hessian of a scan"))
def test_transforms(name):
    assert_same(TRANSFORMS[name], ours, theirs, (X[0, :2, :3], BIAS[0, :3]))


@thorough
def test_outside_jit():
    x = jnp.zeros(2)
    _, push_forward = jax.linearize(sl.softmax, x)
    assert push_forward(jnp.array([4.0, 0])).tolist() == [1, -1]


def test_what_is_left_out_has_no_derivative_whatever_it_holds():
    x = jnp.array([[1, 2, np.nan], [np.nan] * 3, [-np.inf] * 3])
    mask, target = ~np.isnan(x), np.array([0, -100, -100])

    def loss(x):
        parts = sl.softmax(x, mask=mask)[:, 0], sl.softmax(x, mask=mask, softcap=1e4)[:2, 1]
        return sum(map(jnp.sum, parts)) + sl.cross_entropy(x, target, mask=mask[0])

    expected = np.zeros((3, 3, 3, 3))
    expected[0, :2, 0, :2] = np.array([[1, -1], [-1, 1]]) * np.e / (1 + np.e) ** 2
    np.testing.assert_allclose(quick_jit(jax.hessian(loss))(x), expected, atol=1e-6)


def test_reverse_mode_runs_on_the_kernels_alone():
    gradient = jax.grad(lambda x: sl.cross_entropy(sl.softmax(x), CLASSES, dim=-1))
    text = jax.jit(gradient).lower(X).as_text()
    assert text.count('direction = "backward"') == 2
    assert "exponential" not in text


@pytest.mark.parametrize(
    ("reduction", "outer"), [("mean", jax.jacfwd), pytest.param("none", jax.jacrev, marks=thorough)]
)
def test_a_projection_has_derivatives_of_its_gradient(reduction, outer):
    def projected(hidden, weight):
        logits = sl.Projection(hidden, weight, chunk_bytes=1)
        return sl.cross_entropy(logits, np.arange(3), reduction=reduction)

    def stored(hidden, weight):
        losses = -jnp.diagonal(logs(hidden @ weight.T))
        return losses.mean() if reduction == "mean" else losses

    assert_same(lambda call: outer(jax.grad(total(call))), projected, stored, (X[0], BIAS))


def test_refusals():
    def projected(hidden):
        return sl.linear_cross_entropy(hidden, BIAS, np.arange(3))

    with pytest.raises(TypeError, match="forward-mode"):
        jax.jit(jax.jacfwd(projected))(X[0])
    with pytest.raises(ValueError, match="bias has no gradient"):
        jax.jvp(lambda bias: sl.kl_divergence(jnp.asarray(X), OTHER, bias=bias), [BIAS], [BIAS])
