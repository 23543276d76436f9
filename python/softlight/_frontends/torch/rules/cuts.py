"""What a selection keeps, found by sorting, and its results. It is for decompositions."""

import math

import torch
from torch import Tensor

from softlight._frontends.call import Call, log_softmax_of
from softlight._frontends.torch.rules.scores import Rows, along, has_bit, real_of, run_numbers


def rows_within(call: Call, kept: Tensor | None) -> Rows:
    """The rows of a selection's scores, with `kept` in place of its mask."""
    dense = log_softmax_of(call, "f64" if real_of(call) is torch.float64 else "f32")
    if call.family.name == "truncated":  # which takes greedy rows
        dense = dense.with_options(operation="softmax")
    return Rows(dense if kept is None else dense.with_arrays(mask=kept), call.source())


def topk_softmax(call: Call) -> dict[str, Tensor]:
    ranking, k, log = _Ranking(call), call.option("k"), call.option("log")
    values, lse = ranking.rows.normalised(log)
    if call.option("renormalize"):
        values = ranking.within(ranking.places < k).normalised(log)[0]
    indices = ranking.order.narrow(ranking.axis, 0, k)
    values = torch.where(ranking.is_spoiled, math.nan, values.gather(ranking.axis, indices))
    lse = torch.where(ranking.rows.has_bad_temperature(), math.nan, lse)
    return {"values": values, "indices": indices, "lse": lse}


def truncated_softmax(call: Call) -> dict[str, Tensor]:
    ranking = _Ranking(call)
    axis, order, places = ranking.axis, ranking.order, ranking.places
    y = ranking.rows.normalised(log=False)[0]
    weights, is_spoiled = y.detach().gather(axis, order).double(), ranking.is_spoiled
    kept = (ranking.rows.per_row("temperature") != 0).expand_as(order)
    if (top_k := ranking.rows.per_row("top_k", call)) is not None:
        kept = kept & ((top_k <= 0) | (places < top_k))
    if (top_p := ranking.rows.per_row("top_p", call)) is not None:
        masses = torch.where(kept, weights, 0)
        before = masses.cumsum(axis) - masses
        kept = kept & ((top_p >= 1) | (before < top_p * masses.sum(axis, keepdim=True)))
        is_spoiled = is_spoiled | top_p.isnan()
    if (min_p := ranking.rows.per_row("min_p", call)) is not None:
        kept = kept & (weights >= min_p * weights.narrow(axis, 0, 1))
        is_spoiled = is_spoiled | min_p.isnan()
    y = ranking.within(kept | (places == 0)).normalised(call.option("log"))[0]
    return {"y": torch.where(is_spoiled, math.nan, y)}


class _Ranking:
    """`order` has the indices of each row by rank, and `places` counts along it."""

    def __init__(self, call: Call) -> None:
        if call.backward:
            raise NotImplementedError(
                f"softlight's {call.family.operator}_backward has no decomposition; decompose the "
                "forward call, and differentiate that"
            )
        x, mask = call.source(), call.arrays.get("mask")
        self._call, self.axis = call, call.option("dim") % x.ndim
        width = x.shape[self.axis]
        classes = torch.arange(width, device=x.device)
        self.places = along(classes, self.axis, x.ndim)
        if mask is not None and mask.dtype is torch.int32:
            words = mask[(None,) * (x.ndim - mask.ndim)].index_select(self.axis, classes // 32)
            mask = has_bit(words, self.places % 32)
        self.rows = rows_within(call, mask)
        self.is_spoiled = self.rows.gives_nan() | self.rows.has_bad_temperature()

        # ONNX has no stable sort, so a second one settles the ties: the included first, by index.
        scores, order = self.rows.ranked_scores().sort(self.axis, descending=True)
        excluded = (~self.rows.included).long().expand_as(order).gather(self.axis, order)
        keys = (2 * run_numbers(scores, self.axis) + excluded) * width + order
        self.order: Tensor = order.gather(self.axis, keys.sort(self.axis)[1])

    def within(self, kept_by_rank: Tensor) -> Rows:
        flags = kept_by_rank.int().expand_as(self.order)
        kept = torch.zeros_like(flags).scatter(self.axis, self.order, flags) == 1
        return rows_within(self._call, kept & self.rows.included)
