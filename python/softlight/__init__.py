"""Softmax, its losses and its samplers at memory speed, for PyTorch, JAX, CuPy and NumPy."""

from softlight import _core
from softlight import _released_names as _released_names
from softlight import torch as torch
from softlight._families.divergence import js_divergence, kl_divergence
from softlight._families.dropout import dropout_mask
from softlight._families.loss import cross_entropy, linear_cross_entropy, log_probs
from softlight._families.segments import PreparedIndex, segment_softmax, segment_softmax_backward
from softlight._families.selection import sample, topk_softmax, truncated_softmax
from softlight._families.softmax import log_softmax, logsumexp, softmax, softmin
from softlight._families.softmax_backward import log_softmax_backward, softmax_backward
from softlight._families.sparse import PreparedPattern
from softlight._frontends.projection import Projection
from softlight._prepare import prepare

__version__: str = _core.version
__all__ = [
    "PreparedIndex",
    "PreparedPattern",
    "Projection",
    "cross_entropy",
    "dropout_mask",
    "js_divergence",
    "kl_divergence",
    "linear_cross_entropy",
    "log_probs",
    "log_softmax",
    "log_softmax_backward",
    "logsumexp",
    "prepare",
    "sample",
    "segment_softmax",
    "segment_softmax_backward",
    "softmax",
    "softmax_backward",
    "softmin",
    "topk_softmax",
    "truncated_softmax",
]
