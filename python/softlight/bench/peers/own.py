"""softlight itself."""

from functools import partial
from typing import Any

import softlight as sl
from softlight.bench.arrays import Case
from softlight.bench.peers.library import ByKind, Library, torch_call, with_own_logits
from softlight.bench.results import SOFTLIGHT
from softlight.bench.timing import Call
from softlight.bench.workloads import Attention


def _with_options(case: Case, function: Any, **more: Any) -> Call:
    """Calls `function` with the case's arrays and options, passing the biases as `bias`."""
    attention, count = case.workload.attention or Attention(), len(case.inputs) - len(case.biases)
    names = ("scale", "softcap", "temperature", "sink", "causal")
    options = {name: getattr(attention, name) for name in names} | case.keywords | more
    return torch_call(
        case, lambda *arrays: function(*arrays[:count], bias=[*arrays[count:]] or None, **options)
    )


def _dense(case: Case) -> Call:
    workload = case.workload
    if workload.attention:
        dropping = partial(sl.softmax, dropout=workload.attention.dropout)
        dim = workload.dims if workload.further_dims else workload.dim
        out = None if workload.train else case.out
        return _with_options(case, sl.log_softmax if workload.log else dropping, dim=dim, out=out)
    name = f"{'log_' if workload.log else ''}softmax{'_backward' if workload.backward else ''}"
    return partial(
        getattr(sl, name),
        *case.inputs,
        workload.dim,
        out=case.out,
        batch_invariant=workload.batch_invariant,
    )


def _loss(case: Case) -> Call:
    loss, dim = case.workload.loss, case.workload.dim
    assert loss
    if loss.entropy or loss.picks:
        return _with_options(case, sl.log_probs, dim=dim, entropy=loss.entropy)
    terms = {"label_smoothing": loss.label_smoothing, "z_loss": loss.z_loss}
    case = with_own_logits(case) if loss.in_place else case
    return _with_options(case, sl.cross_entropy, dim=dim, inplace_backward=loss.in_place, **terms)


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


OWN = Library(SOFTLIGHT, ByKind(_dense, _loss, _sparse))
