"""What a family may say to PyTorch's front end, and what holds if it says nothing."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch import Tensor
from torch.autograd import forward_ad

from softlight._frontends.call import Call
from softlight._frontends.torch.rules.reductions import reduced

# Makes a call of any family, and returns its outputs.
Run: TypeAlias = Callable[[Call], Sequence[Tensor]]


class Rules:
    def forward(self, call: Call) -> dict[str, Tensor]:
        """The results by name, in PyTorch's own operations and in the arithmetic's type.

        Forward-mode and higher derivatives come from these.
        """
        raise NotImplementedError(f"softlight's {call.family.operator} has no derivative")

    def backward(self, call: Call) -> dict[str, Tensor]:
        """The same for a backward call."""
        return self.forward(call)

    def decomposed(self, call: Call) -> dict[str, Tensor]:
        """The outputs of either kind of call, for a graph that must hold none of our operators."""
        return self.backward(call) if call.backward else self.forward(call)

    def gradients(self, call: Call, run: Run) -> dict[str, Tensor]:
        """For a backward call: the wanted gradients that the table leaves to the front end."""
        return {}

    def row_by_row(self, call: Call, run: Run) -> Sequence[Tensor]:
        """Makes a call with no sum across rows, as vmap needs to fold it. Dynamo can trace this."""
        return run(call)

    def needs_host(self, call: Call) -> bool:
        """Whether `on_host` would make the call faster. Dynamo can trace this."""
        return False

    def on_host(self, call: Call) -> Call:
        """An equal call, found by looking at the values of this one's tensors."""
        return call


def refuse_tangents(call: Call) -> None:
    """Of the inputs that have no gradient, so that the two modes agree."""
    unpack: Any = forward_ad.unpack_dual
    for name, tensor in call.arrays.items():
        is_refused = call.family.arrays[name].gradient == "refused"
        if is_refused and unpack(tensor, level=0).tangent is not None:
            own = call.family.arrays[name].keyword
            raise ValueError(f"{own} has a tangent, but no derivative by it is given; detach it")


class ReducingRules(Rules):
    def row_by_row(self, call: Call, run: Run) -> Sequence[Tensor]:
        """Each example has its own mean, so PyTorch reduces the rows' losses."""
        if not call.reduces():
            return run(call)
        losses, *others = run(call.with_options(reduction="none"))
        return [reduced(call, losses), *others]
