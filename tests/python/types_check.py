"""What an editor knows of the public calls. `make lint` has mypy check this file; nothing runs it.

A line with `type: ignore` must be flagged, since mypy reports such a comment if it is not needed.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import Parameter
from typing_extensions import assert_type

import softlight as sl
from softlight import distributed

Array = NDArray[Any]
Pair = tuple[Tensor, Tensor]
Triple = tuple[Tensor, Tensor, Tensor]


# mypy does not read these two libraries here; see pyproject.toml.
class JaxArray:
    def block_until_ready(self) -> "JaxArray":
        return self


class SparseArray:
    def copy(self) -> "SparseArray":
        return self

    def tocoo(self) -> Any: ...


def libraries(x: Tensor, w: Parameter, j: JaxArray, s: SparseArray, unknown: Any) -> None:
    assert_type(sl.softmax(x), Tensor)
    assert_type(sl.softmax(w), Tensor)
    assert_type(sl.softmax(j, mask=j), JaxArray)
    assert_type(sl.softmax(s), SparseArray)
    assert_type(sl.softmax(np.arange(3)), Array)  # not one of integers
    assert_type(sl.softmax([[1.0, 2.0]], bias=[0, 1]), Array)
    assert_type(sl.softmax(unknown), Any)
    assert_type(sl.softmax([1, 2], return_lse=True), tuple[Array, Array])
    assert_type(sl.logsumexp((1, 2)), Array)
    assert_type(sl.cross_entropy(j, [0], return_lse=True), tuple[JaxArray, JaxArray])
    assert_type(sl.softmax_backward(np.ones(3), s), SparseArray)
    assert_type(sl.PreparedPattern(s).softmax(s), SparseArray)


def flags(x: Tensor, flag: bool) -> None:
    assert_type(sl.softmax(x, 0, return_lse=False, temperature=x), Tensor)
    assert_type(sl.softmax(x, return_lse=True), Pair)
    assert_type(sl.softmax(x, dropout=0.1, seed=(1, 2), return_undropped=True), Pair)
    assert_type(sl.softmax(x, return_lse=True, return_undropped=True), Triple)
    assert_type(sl.softmax(x, return_lse=flag), Tensor | Pair | Triple)
    assert_type(sl.softmin(x), Tensor)
    assert_type(sl.softmin(x, return_lse=True), Pair)
    assert_type(sl.log_softmax(x), Tensor)
    assert_type(sl.log_softmax(x, return_lse=True), Pair)
    assert_type(sl.log_softmax(x, return_lse=flag), Tensor | Pair)
    assert_type(sl.cross_entropy(x, x, reduction="sum"), Tensor)
    assert_type(sl.cross_entropy(x, x, return_lse=flag), Tensor | Pair)
    assert_type(sl.log_probs(x, x), Tensor)
    assert_type(sl.log_probs(x, x, entropy=True), Pair)
    assert_type(sl.log_probs(x, None, entropy=True), Tensor)
    assert_type(sl.log_probs(x, x, entropy=flag), Tensor | Pair)


def single_results(x: Tensor) -> None:
    assert_type(sl.logsumexp(x, (0, 1), keepdim=True), Tensor)
    assert_type(sl.softmax_backward(x, x), Tensor)
    assert_type(sl.softmax_backward(x, undropped=x), Tensor)
    assert_type(sl.log_softmax_backward(x, x=x), Tensor)
    assert_type(sl.dropout_mask(x, 0.5, 1), Tensor)
    assert_type(sl.segment_softmax(x, index=sl.PreparedIndex(x)), Tensor)
    assert_type(sl.segment_softmax_backward(x, x, offsets=x), Tensor)
    assert_type(sl.PreparedPattern(x).log_softmax(x), Tensor)


def divergences(x: Tensor, j: JaxArray) -> None:
    assert_type(sl.kl_divergence(x, x, reverse=True, row_mask=x, scale=(1.0, 2.0)), Tensor)
    assert_type(sl.js_divergence(j, j, beta=0.1, softcap=(None, 30.0)), JaxArray)
    assert_type(sl.kl_divergence([1.0, 2.0], [2.0, 1.0]), Array)


def selections(x: Tensor, j: JaxArray, flag: bool) -> None:
    assert_type(sl.sample(x, top_k=x, top_p=0.9, seed=(1, 2)), Tensor)
    assert_type(sl.sample(x, min_p=x, return_log_prob="raw"), Pair)
    assert_type(sl.sample(j, seed=j), JaxArray)
    assert_type(sl.sample([1.0, 2.0], seed=1), Array)
    assert_type(sl.truncated_softmax(x, top_k=5, log=True), Tensor)
    assert_type(sl.topk_softmax(x, 2, renormalize=True), Pair)
    assert_type(sl.topk_softmax(x, 2, return_lse=True), Triple)
    assert_type(sl.topk_softmax(x, k=2, return_lse=flag), Pair | Triple)


def projections(x: Tensor, w: Parameter, j: JaxArray) -> None:
    logits = sl.Projection(x, w, w, chunk_bytes=1 << 20)
    assert_type(sl.cross_entropy(logits, x, row_mask=x), Tensor)
    assert_type(sl.log_probs(logits, x, entropy=True, row_mask=x), Pair)
    assert_type(sl.kl_divergence(logits, x), Tensor)
    assert_type(sl.js_divergence(x, logits), Tensor)
    assert_type(sl.cross_entropy(sl.Projection(j, j), j), JaxArray)
    assert_type(distributed.cross_entropy(logits, x, row_mask=x), Tensor)
    assert_type(sl.linear_cross_entropy(x, w, x, linear_bias=w, z_loss=0.1), Tensor)
    assert_type(sl.linear_cross_entropy(x, w, x, return_lse=True), Pair)


def shards(x: Tensor, flag: bool) -> None:
    assert_type(distributed.softmax(x, start=0, total=8, causal=True), Tensor)
    assert_type(distributed.softmax(x, return_lse=True), Pair)
    assert_type(distributed.log_softmax(x, return_lse=flag), Tensor | Pair)
    assert_type(distributed.logsumexp(x), Tensor)
    assert_type(distributed.cross_entropy(x, x, z_loss=0.1, group=None), Tensor)
    assert_type(distributed.cross_entropy(x, x, return_lse=True), Pair)
    assert_type(distributed.log_probs(x, x, entropy=True), Pair)


def mistakes(x: Tensor) -> None:
    sl.softmax("x")  # type: ignore[call-overload]
    sl.softmax(x, temprature=0.5)  # type: ignore[call-overload]
    sl.softmax(x, temperature="hot")  # type: ignore[call-overload]
    sl.softmin(x, empty="zeros")  # type: ignore[call-overload]
    sl.log_softmax(x, dropout=0.1)  # type: ignore[call-overload]
    sl.logsumexp(x, mask="causal")  # type: ignore[arg-type]
    sl.cross_entropy(x, x, reduction="avg")  # type: ignore[call-overload]
    sl.kl_divergence(x, x, beta=0.5)  # type: ignore[call-arg]
    sl.softmax(sl.Projection(x, x))  # type: ignore[call-overload]
    sl.linear_cross_entropy(x, x, x, smoothing=0.1)  # type: ignore[call-overload]
    sl.sample(x, return_log_prob=True)  # type: ignore[call-overload]
    sl.topk_softmax(x, 2, top_p=0.5)  # type: ignore[call-overload]
    sl.truncated_softmax(x, seed=1)  # type: ignore[call-arg]
    sl.segment_softmax(x, offset=x)  # type: ignore[call-arg]
    distributed.softmax(x, out=x)  # type: ignore[call-overload]
