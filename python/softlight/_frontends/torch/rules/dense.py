"""The dense calls in PyTorch's own operations."""

import torch
from torch import Tensor

from softlight._frontends.call import Call
from softlight._frontends.tables import FAMILIES
from softlight._frontends.torch.overloads import call_operator
from softlight._frontends.torch.rules.rules import Rules
from softlight._frontends.torch.rules.scores import Rows, has_bit, times


class DenseRules(Rules):
    def forward(self, call: Call) -> dict[str, Tensor]:
        rows = Rows(call, call.arrays["x"])
        y, lse = rows.normalised(log=call.option("operation") == "log_softmax")
        lse = lse if call.option("keepdim") else lse.squeeze(rows.dims)
        results = {"y": _dropped(y, call), "lse": lse, "undropped": y}
        if "row_sink" in call.wanted:
            results["sink_probability"] = rows.sink_probability()
        return results

    def backward(self, call: Call) -> dict[str, Tensor]:
        arrays, rows = call.arrays, Rows(call, call.source())
        grad = arrays.get("grad_y", arrays.get("grad_undropped"))
        grad_lse = arrays.get("grad_lse")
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
    return times(torch.where(_kept(call), values, 0), 1 / (1 - dropout) if dropout < 1 else 0)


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
    return has_bit(seed.reshape(-1)[element // 8], element % 8)
