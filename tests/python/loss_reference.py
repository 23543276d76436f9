"""Losses and divergences in plain f64 PyTorch, and the calls that every front end is tested on."""

import math

import numpy as np
import torch

import scores_reference
from reference import assert_close, f64
from scores_reference import exact

SHAPE = 3, 4, 11


def _logs(logits, dim, scores):
    logs = scores_reference.forward("log_softmax", logits, dim, **scores)
    return logs.masked_fill(logs == -math.inf, 0), logs != -math.inf


def _kept(row_mask, like, dim):
    """`like` has a value for each row."""
    kept = exact(True if row_mask is None else row_mask)
    return (kept.squeeze(dim) if kept.ndim > like.ndim else kept).expand(like.shape)


def cross_entropy(
    logits,
    target,
    *,
    dim=-1,
    weight=None,
    ignore_index=-100,
    reduction="mean",
    label_smoothing=0.0,
    z_loss=0.0,
    return_lse=False,
    row_mask=None,
    **scores,
):
    """Each counted target must be included."""
    logs, included = (each.movedim(dim, -1) for each in _logs(logits, dim, scores))
    lse = scores_reference.forward("logsumexp", logits, dim, **scores)
    target, classes, kept = exact(target), logs.shape[-1], _kept(row_mask, lse, dim)
    weight = torch.ones(classes, dtype=torch.float64) if weight is None else exact(weight)
    if target.is_floating_point():
        target, counted, denominator = target.movedim(dim, -1), kept, kept.sum()
    else:
        counted = kept & (target != ignore_index)
        target = (target[..., None] == torch.arange(classes)).double() * counted[..., None]
        denominator = (target * weight).sum()
    even = included.double() / included.sum(-1, keepdim=True)
    shares = weight * ((1 - label_smoothing) * target + label_smoothing * even)
    loss = counted * (z_loss * lse**2 - (shares * logs).sum(-1))
    if reduction != "none":
        loss = loss.sum() / (denominator if reduction == "mean" else 1)
    return (loss, lse * kept) if return_lse else loss


def log_probs(logits, index, *, dim=-1, ignore_index=-100, entropy=False, row_mask=None, **scores):
    logs, _ = _logs(logits, dim, scores)
    logs = logs * _kept(row_mask, logs.sum(dim), dim).unsqueeze(dim)
    spread = -(logs.exp() * logs).sum(dim)
    if index is None:
        return spread
    index = exact(index).long()
    picks = index if index.ndim == logs.ndim else index.unsqueeze(dim)
    picked = logs.gather(dim, picks.clamp(min=0)) * (picks != ignore_index)
    return (picked.reshape(index.shape), spread) if entropy else picked.reshape(index.shape)


def js_divergence(
    logits,
    target_logits,
    dim=-1,
    *,
    beta=0.5,
    reduction="mean",
    row_mask=None,
    scale=1.0,
    softcap=None,
    **scores,
):
    """Both sides must have the same classes."""
    scales, caps = (each if isinstance(each, tuple) else (each, each) for each in (scale, softcap))
    (q, included), (p, _) = (
        _logs(side, dim, scores | {"scale": own, "softcap": cap})
        for side, own, cap in zip((logits, target_logits), scales, caps, strict=True)
    )

    def kl(first, second):
        return (included * first.exp() * (first - second)).sum(dim)

    if beta in (0, 1):
        rows = kl(q, p) if beta else kl(p, q)
    else:
        mixture = (beta * p.exp() + (1 - beta) * q.exp()).log()
        rows = beta * kl(p, mixture) + (1 - beta) * kl(q, mixture)
    kept = _kept(row_mask, rows, dim)
    if reduction == "none":
        return rows * kept
    return (rows * kept).sum() / (kept.sum() if reduction == "mean" else 1)


def kl_divergence(logits, target_logits, dim=-1, *, reverse=False, **options):
    return js_divergence(logits, target_logits, dim, beta=int(reverse), **options)


def _cases():
    """name: (function, its arrays, its other options). Every row includes the classes 0 to 2."""
    random = np.random.default_rng(0)
    normal = random.standard_normal

    def classes(*shape, below=11):
        drawn = random.integers(0, below, shape)
        drawn.flat[1] = -100
        return drawn

    def arrays(**given):
        return {"logits": normal(SHAPE)} | given

    def scores():
        mask = (random.random((3, 1, 11)) < 0.7) | (np.arange(11) < 3)
        return {
            "bias": normal((4, 11)),
            "temperature": random.uniform(0.5, 2, (3, 4)),
            "sink": normal((1, 4, 1)),
            "mask": mask,
            "lengths": random.integers(3, 13, (3, 4)),
        }

    def soft(axis):
        return np.moveaxis(random.dirichlet(np.ones(SHAPE[axis]), np.delete(SHAPE, axis)), -1, axis)

    weight = random.uniform(0.5, 2, 11)
    numbers = {"dim": -1, "scale": 0.7, "softcap": 4.0}
    everything = numbers | {"label_smoothing": 0.2, "z_loss": 0.05, "return_lse": True}
    band = {"causal": True, "window": (9, 5), "temperature": 1.5, "sink": 0.3}
    cross_entropies = {
        "mean": (arrays(target=classes(3, 4)), {"dim": -1}),
        "every option": (
            arrays(target=classes(3, 4, below=3), weight=weight, **scores()),
            everything,
        ),
        "band": (
            arrays(target=random.integers(1, 3, (3, 4)), bias=normal((3, 4, 1))),
            band | {"dim": 2, "reduction": "sum", "label_smoothing": 0.1, "ignore_index": 1},
        ),
        "axis 1": (arrays(target=classes(3, 11, below=4)), {"dim": 1, "reduction": "none"}),
        "soft": (arrays(target=soft(2), weight=weight, **scores()), everything),
        "soft, axis 0": (
            arrays(target=soft(0), weight=weight[:3]),
            {"dim": 0, "reduction": "none"},
        ),
    }
    picks = {
        "one pick": (arrays(index=classes(3, 4)), {}),
        "picks": (arrays(index=classes(3, 4, 5, below=3), **scores()), numbers | {"entropy": True}),
        "picks, axis 1": (arrays(index=classes(3, 2, 11, below=4)), {"dim": 1}),
        "entropy": (arrays(**scores()), {"index": None, "entropy": True}),
    }
    kept = np.arange(12).reshape(3, 4) % 5 != 2
    cross_entropies |= {
        "row mask": (
            arrays(target=classes(3, 4, below=3), weight=weight, row_mask=kept, **scores()),
            everything,
        ),
        "soft, row mask": (arrays(target=soft(2), row_mask=kept[:1, :, None]), {"dim": -1}),
    }
    picks["picks, row mask"] = (arrays(index=classes(3, 4, 2), row_mask=kept), {"entropy": True})

    def pair(**given):
        return arrays(target_logits=normal(SHAPE), **given)

    shared = {name: array for name, array in scores().items() if name != "sink"}
    each_own = {"scale": (0.7, -1.3), "softcap": (None, 2.0)}
    kl = {
        "kl": (pair(), {}),
        "reverse kl, axis 1": (
            pair(row_mask=np.arange(11)[None] % 4 != 1),
            {"dim": 1, "reverse": True, "reduction": "none", "temperature": 2.0},
        ),
    }
    js = {"js, every option": (pair(row_mask=kept, **shared), each_own | {"beta": 0.3})}
    calls = {
        "cross_entropy": cross_entropies,
        "log_probs": picks,
        "kl_divergence": kl,
        "js_divergence": js,
    }
    return {name: (call, *case) for call, own in calls.items() for name, case in own.items()}


CASES = _cases()


def differentiable(arrays):
    """The names of the arrays that have a gradient."""
    if "target_logits" in arrays:
        return ["logits", "target_logits"]
    return [name for name, array in arrays.items() if array.dtype.kind == "f" and name != "weight"]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def tensors(arrays, device="cpu"):
    wanted = differentiable(arrays)
    return {
        name: torch.tensor(array, device=device, requires_grad=name in wanted)
        for name, array in arrays.items()
    }


def expected(case):
    """The results, a random upstream gradient for each, and the inputs' gradients by name."""
    name, arrays, options = CASES[case]
    inputs, wanted = tensors(arrays), differentiable(arrays)
    results = as_tuple(globals()[name](**inputs, **options))
    random = np.random.default_rng(1)
    upstream = [torch.tensor(random.standard_normal(result.shape)) for result in results]
    gradients = torch.autograd.grad(results, [inputs[each] for each in wanted], upstream)
    return [each.detach() for each in results], upstream, dict(zip(wanted, gradients, strict=True))


def assert_all_close(actual, wanted, like=None):
    """Judges a gradient by the size of its terms, since up to 132 of them may cancel."""
    for found, right in zip(actual, wanted, strict=True):
        assert_close(found, f64(right), terms=8.0, like=like)
