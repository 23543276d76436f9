"""The selections in PyTorch's own operations.

For a derivative, the kernels say what each row keeps. A decomposition finds that by `cuts`.
"""

import math
from typing import Any

import torch
from torch import Tensor

from softlight._frontends.call import Call
from softlight._frontends.tables import FAMILIES
from softlight._frontends.torch.overloads import call_operator
from softlight._frontends.torch.rules import cuts
from softlight._frontends.torch.rules.rules import Rules
from softlight._frontends.torch.rules.scores import Rows


class TruncatedRules(Rules):
    def forward(self, call: Call) -> dict[str, Tensor]:
        return {"y": _kept_rows(call).normalised(call.option("log"))[0]}

    def backward(self, call: Call) -> dict[str, Tensor]:
        found = _kept_rows(call).gradients(call.arrays["grad_y"], None, call.option("log"))
        return {"grad_logits": found["grad_x"]}

    def decomposed(self, call: Call) -> dict[str, Tensor]:
        return cuts.truncated_softmax(call)


class TopkRules(Rules):
    def forward(self, call: Call) -> dict[str, Tensor]:
        dim, indices = call.option("dim"), _again(call, "topk")[1]
        values = _normalised_rows(call).normalised(call.option("log"))[0].gather(dim, indices)
        return {"values": values, "lse": _kept_rows(call).normalised(log=True)[1].squeeze(dim)}

    def backward(self, call: Call) -> dict[str, Tensor]:
        x, dim, parts = call.source(), call.option("dim"), []
        if (grad := call.arrays.get("grad_values")) is not None:
            spread = grad.new_zeros(x.shape).scatter(dim, call.arrays["indices"], grad)
            parts.append(_normalised_rows(call).gradients(spread, None, call.option("log")))
        if "grad_lse" in call.arrays:
            parts.append(_kept_rows(call).gradients(None, call.arrays["grad_lse"], log=True))
        first, *others = (part["grad_x"] for part in parts)
        return {"grad_x": sum(others, first)}

    def decomposed(self, call: Call) -> dict[str, Tensor]:
        return cuts.topk_softmax(call)


def _again(call: Call, name: str, **options: Any) -> Any:
    """A forward call of the family of that name on the same scores, which autograd does not see."""
    family = FAMILIES[name]
    given = {family.first: call.source(), **call.arrays}
    arrays = {name: given[name].detach() for name in family.inputs if name in given}
    shared = {name: value for name, value in call.options.items() if name in family.kinds}
    return call_operator(Call(family, shared | options, arrays))


def _kept_rows(call: Call, **cut: Any) -> Rows:
    # In the arithmetic of the forward call, since scores that tie in f32 may not in f64.
    grads = (each for name, each in call.arrays.items() if name.startswith("grad_"))
    wide = call.option("dtype") == "f64" or any(each.dtype is torch.float64 for each in grads)
    (logs,) = _again(call, "truncated", log=True, dtype="f64" if wide else "f32", **cut)
    return cuts.rows_within(call, logs != -math.inf)


def _normalised_rows(call: Call) -> Rows:
    return _kept_rows(call, top_k=call.option("k") if call.option("renormalize") else 0)
