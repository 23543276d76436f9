"""Sampling, truncation and top-k by sorting along the last axis, in f64 PyTorch on the CPU."""

import functools
import math
import sys

import numpy as np
import torch

from scores_reference import philox


def _per_row(value):
    return torch.as_tensor(np.asarray(value))[..., None]


def bits(mask):
    """Booleans as int32 words along the last axis."""
    padded = np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, -mask.shape[-1] % 32)])
    return np.packbits(padded, axis=-1, bitorder="little").view(np.int32)


def scores(x, scale=1.0, softcap=None, bias=0, temperature=1.0, mask=True, lengths=2**62):
    z = torch.as_tensor(x).double() * scale
    z = (z if softcap is None else softcap * torch.tanh(z / softcap)) + torch.as_tensor(bias)
    mask, at = torch.as_tensor(mask), torch.arange(z.shape[-1])
    if mask.dtype == torch.int32:
        mask = (mask[..., at // 32] >> at % 32) & 1 == 1
    return (z / _per_row(temperature)).masked_fill(~mask | (at >= _per_row(lengths)), -math.inf)


def truncated_softmax(logits, top_k=0, top_p=1.0, min_p=0.0, log=False, **options):
    z = scores(logits, **options)
    ranked, order = z.detach().sort(descending=True, stable=True)
    rank, top_k = torch.arange(z.shape[-1]), _per_row(top_k)
    shares = ranked.masked_fill((top_k > 0) & (rank >= top_k), -math.inf).softmax(-1)
    kept = (shares.cumsum(-1) - shares < _per_row(top_p)) | (_per_row(top_p) >= 1)
    kept &= (shares > 0) & (shares >= _per_row(min_p) * shares[..., :1])
    cut = ~kept.scatter(-1, order, kept | (rank == 0))
    z = z.masked_fill(cut, -math.inf)
    return z.log_softmax(-1).masked_fill(cut, -math.inf) if log else z.softmax(-1)


def topk_softmax(x, k, renormalize=False, log=False, return_lse=False, **options):
    z = scores(x, **options)
    ranked, order = z.sort(descending=True, stable=True)
    logs = ranked[..., : k if renormalize else None].log_softmax(-1)[..., :k]
    return (logs if log else logs.exp(), order[..., :k], z.logsumexp(-1))[: 2 + return_lse]


def uniform(rows, seed):
    """Each row's uniform draw. `seed` is an integer, a (seed, offset), or a pair for each row."""
    pairs = (seed, 0) if isinstance(seed, int) else seed
    pairs = np.array(pairs.tolist() if torch.is_tensor(pairs) else pairs, object) % 2**64
    numbers = np.arange(math.prod(rows)) * (pairs.ndim == 1)
    found = []
    for row, (key, offset) in zip(
        numbers, np.broadcast_to(pairs, (*rows, 2)).reshape(-1, 2), strict=True
    ):
        low, high, *_ = philox((row, 0, offset % 2**32, offset >> 32), (key % 2**32, key >> 32))
        found.append(((int(high) << 32 | int(low)) >> 11) / 2**53)
    return torch.tensor(found, dtype=torch.float64).reshape(rows)


def sample(logits, seed, return_log_prob=None, **options):
    shares = truncated_softmax(logits, **options).detach()
    classes = (shares.cumsum(-1) <= uniform(shares.shape[:-1], seed)[..., None]).sum(-1)
    if return_log_prob is None:
        return classes
    logs = scores(logits).log_softmax(-1) if return_log_prob == "raw" else shares.log()
    return classes, logs.detach().gather(-1, classes[..., None])[..., 0]


_RANDOM = np.random.default_rng(0)
ROWS, WIDTH = (2, 3), 70
# Multiples of 1/8 are exact in every type, so all types have the same ties.
X = (_RANDOM.integers(-16, 16, (*ROWS, WIDTH)) / 8).astype(np.float32)
SEEDS = _RANDOM.integers(-(2**63), 2**63, (*ROWS, 2))
_MASK = _RANDOM.random(X.shape) < 0.7
_SCORES = {
    "bias": _RANDOM.standard_normal(WIDTH, np.float32),
    "temperature": _RANDOM.uniform(0.5, 2, ROWS).astype(np.float32),
    "lengths": _RANDOM.integers(60, 80, ROWS, np.int32),
    "mask": bits(_MASK),
}
_CUT = {
    "top_k": np.array([[0, 1, 9], [-1, 30, 99]], np.int32),
    "top_p": np.array([[0.9, 1, 0.6], [2, 0.8, 0]], np.float32),
    "min_p": np.array([[0, 0.1, 0.3], [0.05, 0, 0]], np.float32),
}
_NUMBERS = {"top_k": 20, "top_p": 0.8, "min_p": 0.1, "temperature": 0.7}
_CAP = {"scale": -1.5, "softcap": 4.0}
# Each case is (function, its arrays other than X, its other options).
CASES = {
    "sample": ("sample", {}, {"seed": (2**63 + 5, 7), "return_log_prob": "raw", **_NUMBERS}),
    "sample, arrays": (
        "sample",
        {"seed": SEEDS, **_SCORES, **_CUT},
        {"return_log_prob": "processed", **_CAP},
    ),
    "truncated": ("truncated_softmax", {"mask": _MASK}, _NUMBERS),
    "truncated, arrays": ("truncated_softmax", _SCORES | _CUT, {"log": True, **_CAP}),
    "topk": ("topk_softmax", {}, {"k": 5}),
    "topk, arrays": (
        "topk_softmax",
        _SCORES,
        {"k": 33, "renormalize": True, "log": True, "return_lse": True, **_CAP},
    ),
}


def results(module, case, x, arrays, **more):
    name, _, options = CASES[case]
    found = getattr(module, name)(x, **arrays, **options | more)
    return found if isinstance(found, tuple) else (found,)


def upstream(shape):
    return np.cos(np.arange(math.prod(shape), dtype=np.float32)).reshape(shape)


def with_gradient(found, x):
    """The results, and x's gradient under `upstream` if any of them has one."""
    moving = [each for each in found if each.requires_grad]
    grads = [torch.tensor(upstream(each.shape)).to(each) for each in moving]
    return [*found, *(torch.autograd.grad(moving, x, grads) if moving else ())]


@functools.cache
def expected(case):
    x = torch.tensor(X, dtype=torch.float64, requires_grad=True)
    return with_gradient(results(sys.modules[__name__], case, x, CASES[case][1]), x)
