"""The dense calls in PyTorch's own operations, for forward-mode and higher derivatives only."""

from typing import Any

import torch
from torch import Tensor

from softlight._frontends.call import Call
from softlight._frontends.tables import FAMILIES
from softlight._frontends.torch.overloads import call_operator
from softlight._frontends.torch.rules.rules import Rules
from softlight._frontends.torch.rules.scores import Rows


class DenseRules(Rules):
    def forward(self, call: Call) -> dict[str, Tensor]:
        x = call.arrays["x"]
        rows = Rows(call, x.double() if call.option("dtype") == "f64" else x)
        y, lse = rows.normalised(log=call.option("operation") == "log_softmax")
        lse = lse if call.option("keepdim") else lse.squeeze(rows.dims)
        return {"y": _dropped(y, call), "lse": lse, "undropped": y}

    def backward(self, call: Call) -> dict[str, Tensor]:
        arrays, saved = call.arrays, call.source()
        grad = arrays.get("grad_y", arrays.get("grad_undropped"))
        grad_lse = arrays.get("grad_lse")
        upstream: Any = grad_lse if grad is None else grad
        wide = call.option("dtype") == "f64" or upstream.dtype is torch.float64
        rows = Rows(call, saved.double() if wide else saved)
        log = call.option("operation") == "log_softmax"
        if grad is not None and "grad_y" in arrays:
            grad = _dropped(grad.to(rows.real), call)
        if "x" in arrays:
            return rows.gradients(grad, grad_lse, log)
        return rows.gradients_from_y(grad, grad_lse, log)


def _dropped(values: Tensor, call: Call) -> Tensor:
    dropout = call.option("dropout")
    if dropout == 0:
        return values
    return torch.where(_kept(call), values, 0) * (1 / (1 - dropout) if dropout < 1 else 0)


def _kept(call: Call) -> Tensor:
    like, seed = call.source(), call.arrays.get("seed")
    if seed is None or seed.dtype is torch.int64:
        options = {"p": call.option("dropout")}
        options |= {"philox": call.option("philox")} if seed is None else {}
        arrays = {"like": like.detach()} | ({} if seed is None else {"seed": seed})
        return call_operator(Call(FAMILIES["dropout_mask"], options, arrays))[0]
    if seed.dtype is torch.bool:
        mask: Tensor = seed
        return mask
    element = torch.arange(like.numel(), device=like.device).reshape(like.shape)
    bits: Tensor = seed.reshape(-1)[element // 8] >> (element % 8)
    return bits % 2 == 1
