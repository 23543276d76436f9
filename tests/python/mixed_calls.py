"""Seeded calls that mix every option, on tensors with empty rows and special values."""

import math
import random
from typing import Any, NamedTuple

import torch

import softlight as sl


class Mix(NamedTuple):
    name: str
    tensors: dict[str, torch.Tensor]
    options: dict[str, Any]

    def __call__(self, tensors=None):
        """Its results as a list. `tensors` stand in for its own."""
        given = dict(self.tensors if tensors is None else tensors)
        if "second_bias" in given:
            given["bias"] = [given["bias"], given.pop("second_bias")]
        if "hidden" in given:
            parts = (given.pop(name, None) for name in ("hidden", "linear_weight", "linear_bias"))
            given["logits"] = sl.Projection(*parts)
        results = getattr(sl, self.name)(**given, **self.options)
        return list(results) if isinstance(results, tuple) else [results]


class _Draws:
    def __init__(self, seed, shape, dtypes):
        self.random, self.shape = random.Random(seed), shape
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype, self.given = self.random.choice(dtypes), {}

    def maybe(self, name, *choices, chance=0.3):
        if self.random.random() < chance:
            value = self.random.choice(choices)
            self.given[name] = value() if callable(value) else value

    def normal(self, shape, *specials):
        """Halves, so that rows have ties and sums are exact; and some of `specials`."""
        values = (torch.randn(shape, generator=self.generator) * 4).round() / 2
        for special in specials:
            values[self.booleans(shape, 0.15 if math.isfinite(special) else 0.05)] = special
        return values.to(self.dtype)

    def booleans(self, shape, chance=0.7):
        return torch.rand(shape, generator=self.generator) < chance

    def integers(self, low, high, shape):
        return torch.randint(low, high, shape, generator=self.generator)

    def logits(self):
        x = self.normal(self.shape, *self.random.choice([[], [-math.inf] * 3, _SPECIALS]))
        if self.random.random() < 0.5:
            x[0, 0] = -math.inf
        return x.mT.contiguous().mT if self.random.random() < 0.3 else x

    def rows(self, axes):
        return [1 if axis in axes else size for axis, size in enumerate(self.shape)]

    def scores(self, axes, greedy, sinks=True, by_class=False):
        shape, rows = self.shape, self.rows(axes)
        part = shape[-1:] if by_class else shape[1:]
        self.maybe("scale", 0.25, -0.5, 2.0, 0.0)
        self.maybe("softcap", 3.0)
        self.maybe("bias", lambda: self.normal(part, -math.inf))
        if "bias" in self.given:
            self.maybe("second_bias", lambda: self.normal(shape[-1:]))
        temperatures = torch.tensor([0.5, 0.7, 1, 2, 3, 0, 0, -1, math.inf, math.nan])
        per_row = temperatures[self.integers(0, 10, rows)].to(self.dtype)
        self.maybe("temperature", 0.7, 0.0 if greedy else 2.0, per_row, chance=0.5)
        self.maybe("mask", lambda: self.booleans(part))
        if len(axes) == 1:
            self.maybe("lengths", lambda: self.integers(-1, shape[axes[0]] + 2, rows))
        if sinks:
            self.maybe("sink", 0.5, -200.0, lambda: self.normal(rows, *_SPECIALS))
        if sinks and axes == [2]:
            self.maybe("causal", True)
            self.maybe("window", 2, (1, 1))
            if {"causal", "window"} & self.given.keys():
                self.maybe("diagonal", 0, -1)

    def classes(self, shape, axis):
        classes = self.integers(0, self.shape[axis], shape)
        return classes.masked_fill(self.booleans(shape, 0.2), -100)

    def loss(self, greedy=False, sinks=True):
        """What all losses share. Returns the axis of the classes."""
        projects = self.random.random() < 0.3
        self.given["dim"] = axis = 2 if projects else self.random.choice([2, 2, 1, 0])
        if projects:
            self.given["hidden"] = self.normal((*self.shape[:2], 3))
            self.given["linear_weight"] = self.normal((self.shape[2], 3))
            self.maybe("linear_bias", lambda: self.normal(self.shape[2:]))
        else:
            self.given["logits"] = self.logits()
        self.scores([axis], greedy, sinks and not projects, by_class=projects)
        if axis == 0 and "mask" in self.given:  # which would look like a mask of rows
            self.given["mask"] = self.booleans(self.shape)
        self.maybe("row_mask", lambda: self.booleans(self.rows([axis])))
        return axis


_SPECIALS = [-math.inf, math.inf, math.nan]


def _dense(draws, name):
    dim = draws.random.choice([-1, -1, -1, 1, 0, (0, 2), (1, 2), None])
    axes = [0, 1, 2] if dim is None else [*dim] if isinstance(dim, tuple) else [dim % 3]
    draws.given |= {"x": draws.logits(), "dim": dim}
    draws.scores(axes, greedy="log" not in name)
    draws.maybe("dtype", torch.float32, torch.float64)
    if name == "logsumexp":
        draws.maybe("keepdim", True)
        return
    draws.maybe("empty", "nan")
    draws.maybe("return_lse", True, chance=0.6)
    if name != "log_softmax":
        bits = sl.dropout_mask(draws.given["x"], 0.25, 1, packed=True)
        draws.maybe("seed", lambda: draws.booleans(draws.shape), bits)
    if "seed" in draws.given:
        draws.given["dropout"] = 0.25
        draws.maybe("return_undropped", True)


def _cross_entropy(draws, _name):
    axis = draws.loss()
    draws.given["target"] = draws.classes(draws.rows([axis]), axis).squeeze(axis)
    if "logits" in draws.given:
        draws.maybe("target", lambda: draws.normal(draws.shape, 0).abs())
    draws.maybe("weight", lambda: draws.normal([draws.shape[axis]], 0).abs())
    draws.maybe("reduction", "none", "none", "sum", chance=0.8)
    draws.maybe("label_smoothing", 0.1, 1.0)
    draws.maybe("z_loss", 0.01)
    draws.maybe("return_lse", True)


def _log_probs(draws, _name):
    axis = draws.loss(greedy=True)
    picks = [2 if at == axis else size for at, size in enumerate(draws.shape)]
    draws.given["index"] = draws.classes(draws.rows([axis]), axis).squeeze(axis)
    draws.maybe("index", lambda: draws.classes(picks, axis), None)
    draws.maybe("entropy", True, chance=0.5)


def _divergence(draws, name):
    draws.loss(sinks=False)
    draws.given["target_logits"] = draws.logits()
    draws.maybe("reduction", "none", "none", "sum", chance=0.8)
    draws.maybe("scale", (0.5, 2.0), chance=0.2)
    draws.maybe("softcap", (None, 4.0), chance=0.2)
    draws.maybe(*(("reverse", True) if name == "kl_divergence" else ("beta", 0.0, 0.1, 1.0)))


def _selection(draws, name):
    axis, is_topk = draws.random.choice([2, 2, 1]), name == "topk_softmax"
    rows = draws.rows([axis])
    draws.given |= {"x" if is_topk else "logits": draws.logits(), "dim": axis}
    draws.scores([axis], greedy=not is_topk, sinks=False)
    draws.maybe("mask", lambda: draws.integers(-(2**31), 2**31, rows).int(), chance=0.2)
    draws.maybe("log", True)
    if is_topk:
        draws.given["k"] = draws.random.choice([1, 3])
        draws.maybe("renormalize", True)
        draws.maybe("return_lse", True)
        return

    def shares():
        choices = torch.tensor([0, 0.137, 0.613, 0.921, 1, 1.5, math.nan])
        return choices[draws.integers(0, 7, rows)]

    draws.maybe("top_k", 2, lambda: draws.integers(-1, 7, rows), chance=0.5)
    draws.maybe("top_p", 0.713, shares, chance=0.5)
    draws.maybe("min_p", 0.213, shares)


def _segments(draws, _name):
    draws.given |= {"values": draws.logits(), "dim": 2}
    count = draws.shape[2]
    if draws.random.random() < 0.5:
        draws.given["offsets"] = torch.tensor([0, 0, 2, 2, 3, count, count])
    else:
        draws.given["index"] = draws.integers(0, 3, [count]) * 10
    draws.maybe("scale", -0.5, 2.0)
    draws.maybe("log", True)


KINDS = {
    **dict.fromkeys(["softmax", "softmin", "log_softmax", "logsumexp"], _dense),
    "cross_entropy": _cross_entropy,
    "log_probs": _log_probs,
    **dict.fromkeys(["kl_divergence", "js_divergence"], _divergence),
    **dict.fromkeys(["topk_softmax", "truncated_softmax"], _selection),
    "segment_softmax": _segments,
}


def mix(name, seed, shape=(3, 4, 6), dtypes=(torch.float32, torch.float32, torch.float64)):
    draws = _Draws(seed, shape, dtypes)
    KINDS[name](draws, name)
    tensors = {key: each for key, each in draws.given.items() if torch.is_tensor(each)}
    return Mix(
        name, tensors, {key: each for key, each in draws.given.items() if key not in tensors}
    )
