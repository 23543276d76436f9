"""Liger and QuACK. Their softmax is called directly, without its autograd wrapper."""

from softlight.bench.arrays import Case
from softlight.bench.peers.library import Refused, refuse_attention, torch_call, with_own_logits
from softlight.bench.timing import Call
from softlight.bench.workloads import Loss


def _require_plain_rows(case: Case) -> None:
    refuse_attention(case)
    if case.workload.log:
        raise Refused("no log_softmax")
    if not case.workload.along_last_axis:
        raise Refused("only the last axis")


def liger(case: Case) -> Call:
    from liger_kernel.ops.softmax import _softmax_backward, _softmax_forward

    _require_plain_rows(case)
    if not case.workload.backward:
        return lambda: _softmax_forward(*case.inputs)[0]
    _, *launch_settings = _softmax_forward(case.inputs[0])
    return lambda: _softmax_backward(*case.inputs, *launch_settings)


def liger_loss(case: Case) -> Call:
    from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction

    workload = case.workload
    if workload.loss not in (Loss(), Loss(in_place=True)) or workload.attention:
        raise Refused("only a plain mean, with its gradient")
    if len(workload.shape) > 2:
        raise Refused("only two axes")
    # Liger always writes the gradient over the logits.
    return torch_call(
        with_own_logits(case), lambda *pair: LigerCrossEntropyFunction.apply(*pair, None)[0]
    )


def quack(case: Case) -> Call:
    from quack.softmax import softmax_bwd, softmax_fwd

    _require_plain_rows(case)
    if case.workload.dtype == "f64":
        raise Refused("no f64")
    function = softmax_bwd if case.workload.backward else softmax_fwd
    # QuACK takes two axes, so a sliced input costs it a copy.
    return lambda: function(*(array.flatten(0, -2) for array in case.inputs)).view_as(case.out)
