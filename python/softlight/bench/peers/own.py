"""softlight itself."""

from functools import partial
from typing import Any

import softlight as sl
from softlight.bench.arrays import Case
from softlight.bench.peers.library import Library, by_kind, torch_call, with_own_logits
from softlight.bench.results import SOFTLIGHT
from softlight.bench.timing import Call
from softlight.bench.workloads import Attention


def _options(case: Case) -> dict[str, Any]:
    """All but the biases."""
    options = case.workload.attention or Attention()
    names = ("scale", "softcap", "temperature", "sink", "causal")
    return {name: getattr(options, name) for name in names} | case.keywords


def _attention(case: Case, attention: Attention) -> Call:
    workload = case.workload
    function: Any = partial(sl.softmax, dropout=attention.dropout)
    if workload.log:
        function = sl.log_softmax
    dim = workload.dims if workload.further_dims else workload.dim
    options = _options(case) | {"out": None if workload.train else case.out}
    return torch_call(
        case, lambda x, *biases: function(x, dim, bias=list(biases) or None, **options)
    )


def _dense(case: Case) -> Call:
    workload = case.workload
    if workload.attention:
        return _attention(case, workload.attention)
    name = f"{'log_' if workload.log else ''}softmax{'_backward' if workload.backward else ''}"
    return partial(
        getattr(sl, name),
        *case.inputs,
        workload.dim,
        out=case.out,
        batch_invariant=workload.batch_invariant,
    )


def _loss(case: Case) -> Call:
    loss, options = case.workload.loss, _options(case) | {"dim": case.workload.dim}
    assert loss
    function: Any = sl.log_probs
    if loss.entropy or loss.picks:
        options["entropy"] = loss.entropy
    else:
        function = partial(
            sl.cross_entropy, label_smoothing=loss.label_smoothing, z_loss=loss.z_loss
        )
    if loss.in_place:
        case, options["inplace_backward"] = with_own_logits(case), True
    return torch_call(
        case, lambda x, target, *biases: function(x, target, bias=list(biases) or None, **options)
    )


def _sparse(case: Case) -> Call:
    workload, x = case.workload, case.inputs[-1]
    if not x.is_sparse:
        return partial(
            sl.segment_softmax, x, index=case.segment_ids, num_segments=workload.shape[0]
        )
    if workload.backward:
        return partial(sl.softmax_backward, case.inputs[0], case.inputs[1], workload.dim)
    if workload.sparsity and workload.sparsity.prepared:
        return partial(sl.PreparedPattern(x, workload.dim).softmax, x)
    return partial(sl.softmax, x, workload.dim)


OWN = Library(SOFTLIGHT, by_kind(_dense, _loss, _sparse))
