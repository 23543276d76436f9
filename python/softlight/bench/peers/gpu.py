"""Liger and QuACK. Their softmax is called beneath its autograd wrapper."""

from softlight.bench.arrays import Case
from softlight.bench.peers.library import Refused, loss_call, refuse_attention
from softlight.bench.timing import Call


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

    if case.workload.loss and case.workload.loss.entropy:
        raise Refused("no entropy")
    logits, target = case.inputs
    # It always writes the gradient over the logits.
    own_copy = logits.detach().clone().requires_grad_()
    return loss_call(
        lambda *pair: LigerCrossEntropyFunction.apply(*pair, None)[0], own_copy, target
    )


def quack(case: Case) -> Call:
    from quack.softmax import softmax_bwd, softmax_fwd

    _require_plain_rows(case)
    if case.workload.dtype == "f64":
        raise Refused("no f64")
    function = softmax_bwd if case.workload.backward else softmax_fwd
    # It takes two axes, so a sliced input costs it a copy.
    return lambda: function(*(array.flatten(0, -2) for array in case.inputs)).view_as(case.out)
