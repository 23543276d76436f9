"""What the benchmark asks of a library."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch

from softlight.bench.arrays import Case
from softlight.bench.timing import Call

Prepare = Callable[[Case], Call]


class Refused(Exception):
    """The library does not offer this workload."""


@dataclass(frozen=True)
class Library:
    name: str
    # Gives a call that runs the case and returns its result, in `case.out` if the library can.
    prepare: Prepare
    modules: tuple[str, ...] = ()  # that must be installed


@dataclass(frozen=True)
class ByKind:
    """A picklable `prepare` that picks a function by the kind of workload."""

    dense: Prepare | None = None
    loss: Prepare | None = None
    sparse: Prepare | None = None

    def __call__(self, case: Case) -> Call:
        kind = "loss" if case.workload.loss else "sparse" if case.workload.sparsity else "dense"
        chosen: Prepare | None = getattr(self, kind)
        if chosen is None:
            raise Refused(f"no {kind} call")
        return chosen(case)


def refuse_attention(case: Case) -> None:
    if case.workload.attention:
        raise Refused("no masks")


def with_own_logits(case: Case) -> Case:
    """The case with a copy of its logits, for a call that overwrites them."""
    logits, *others = case.inputs
    return replace(case, inputs=(logits.detach().clone().requires_grad_(), *others))


def torch_call(case: Case, forward: Callable[..., torch.Tensor]) -> Call:
    """A call of `forward` on the inputs. In training, it returns y and the gradients."""
    if not case.leaves:
        return partial(forward, *case.inputs)

    def step() -> tuple[torch.Tensor, ...]:
        # Autograd may tie an old leaf to the stream of its first use, which spoils a capture.
        inputs = [x.detach().requires_grad_() if x.requires_grad else x for x in case.inputs]
        y = forward(*inputs)
        return y, *torch.autograd.grad(y, [x for x in inputs if x.requires_grad], case.grad)

    return step
