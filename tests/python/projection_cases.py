"""Seeded calls on a Projection, each with its own mix of options, frozen arrays and chunks."""

from typing import Any, NamedTuple

import numpy as np
import torch

import softlight as sl
from loss_reference import as_tuple

CALLS = ("cross_entropy", "log_probs", "kl_divergence", "js_divergence")
CLASSES = 13
SIDES = ("logits", "target_logits")


class Case(NamedTuple):
    name: str
    arrays: dict[str, Any]
    options: dict[str, Any]
    # The names of the arrays that get a gradient.
    trained: list[str]
    chunk_bytes: int | None

    def call(self, arrays, stored=False, module=sl, **more):
        """With `stored`, the same call on the logits themselves."""
        arrays = dict(arrays)
        for side in SIDES:
            parts = [arrays.pop(f"{side} {part}", None) for part in ("hidden", "weight", "bias")]
            hidden, weight, bias = parts
            if hidden is not None and stored:
                arrays[side] = hidden @ weight.T + (0 if bias is None else bias)
            elif hidden is not None:
                arrays[side] = sl.Projection(*parts, chunk_bytes=self.chunk_bytes)
            elif side in arrays and arrays[side].ndim > 1:
                arrays[side] = arrays[side][..., :-1, :]
        more |= {"dim": -1} if stored else {}
        return as_tuple(getattr(module, self.name)(**arrays, **self.options, **more))

    def tensors(self, device="cpu"):
        return {
            name: torch.tensor(array, device=device, requires_grad=name in self.trained)
            for name, array in self.arrays.items()
        }

    def differentiated(self, results, tensors):
        """The results, and the gradients under `upstream`."""
        grads = [torch.tensor(upstream(each), device=each.device) for each in results]
        return [*results, *torch.autograd.grad(results, [tensors[n] for n in self.trained], grads)]

    def expected(self):
        tensors = self.tensors()
        return self.differentiated(self.call(tensors, stored=True), tensors)


def upstream(result):
    return np.random.default_rng(result.ndim).standard_normal(tuple(result.shape))


def case(seed, rows=None):
    """A loss picks only the classes 0 to 2, and each of its rows includes those."""
    random, name = np.random.default_rng(seed), CALLS[seed % 4]
    normal, is_divergence = random.standard_normal, "divergence" in name

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    def some_of(**choices):
        return {key: value for key, value in choices.items() if random.random() < 0.5}

    def classes(*more):
        return np.where(random.random(rows + more) < 0.2, -100, random.integers(0, 3, rows + more))

    rows = one_of((7,), (7,), (2, 5), (2, 5), (1,), (), (0,), (2, 0)) if rows is None else rows
    arrays = {}
    projected = one_of(SIDES, SIDES[:1], SIDES[1:]) if is_divergence else SIDES[:1]
    for side, features in zip(SIDES[: 1 + is_divergence], (4, 6), strict=False):
        if side in projected:
            parts = {"hidden": normal((*rows, features)), "weight": normal((CLASSES, features))}
            parts |= some_of(bias=normal(CLASSES))
            arrays |= {f"{side} {part}": array for part, array in parts.items()}
        else:  # the call takes a slice of it
            arrays[side] = normal((*rows[:-1], *(size + 1 for size in rows[-1:]), CLASSES))
    trainable, share_of_rows = [*arrays], 0.7 if is_divergence else 1
    arrays |= some_of(
        bias=one_of(normal(CLASSES), normal((*rows, 1)), normal((*rows[-1:], 1))),
        temperature=random.uniform(0.5, 2, one_of((), rows, (*rows, 1))),
        mask=one_of(np.arange(CLASSES) % 5 != 3, random.random((*rows, 1)) < share_of_rows),
        lengths=random.integers(3, CLASSES + 2, rows),
        row_mask=np.asarray(random.random(rows) < 0.7),
    )
    options = some_of(scale=0.7, softcap=3.0)
    if is_divergence:
        options |= some_of(scale=(0.5, 1.2), softcap=(None, 2.0))
        options |= some_of(reverse=True) if name == "kl_divergence" else some_of(beta=0.2)
    else:
        trainable += [key for key in ("bias", "temperature") if key in arrays]
    if name == "cross_entropy":
        arrays |= {"target": classes()} | some_of(weight=random.uniform(0.5, 2, CLASSES))
        options |= some_of(label_smoothing=0.1, z_loss=0.05, return_lse=random.random() < 0.5)
    if name == "log_probs":
        arrays |= one_of({"index": classes()}, {"index": classes(1)}, {"index": classes(3)}, {})
        options |= some_of(entropy=True) if "index" in arrays else {"index": None}
    else:
        options["reduction"] = one_of("mean", "mean", "sum", "none")
    trained = [key for key in trainable if random.random() < 0.7] or trainable[-1:]
    return Case(name, arrays, options, trained, one_of(None, 1, 3 * 8 * CLASSES, 4 * 8 * CLASSES))
