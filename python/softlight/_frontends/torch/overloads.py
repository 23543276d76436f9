"""Hands a call to one of `torch.ops.softlight`. Dynamo can trace this.

Each family has an operator and its `_backward`, which take a packed call and return its outputs.

    packed         runs in C++. Exported programs hold this one
    packed_python  runs the same call from Python, for calls that need Python at run time
    packed_kernel  is `packed` without autograd, which a compiled graph no longer needs
    default        is the schema of 0.1, which a program's own modes and subclasses see
"""

from typing import Any

import torch

from softlight._frontends.call import Call
from softlight._frontends.packed import pack
from softlight._frontends.tables import Family
from softlight._frontends.torch import private

library: Any = torch.library.Library("softlight", "FRAGMENT")  # type: ignore[no-untyped-call]


def packet_of(family: Family, backward: bool) -> Any:
    return getattr(torch.ops.softlight, family.operator + ("_backward" if backward else ""))


def call_operator(call: Call, needs_python: bool = False) -> list[torch.Tensor]:
    packed, packet = pack(call, is_constant), packet_of(call.family, call.backward)
    # The stable ABI has no symbolic float, such as a scale that follows a dynamic size.
    in_python = needs_python or not all(is_constant(number) for number in packed.numbers)
    op = packet.packed_python if in_python else packet.packed
    if not (in_python or torch.compiler.is_dynamo_compiling()) and private.is_below_autograd():
        op = packet.packed_kernel if private.in_torch_compile() else op
    results: list[torch.Tensor] = op(*packed)
    return results


def is_constant(number: Any) -> bool:
    if not torch.compiler.is_dynamo_compiling():
        return not isinstance(number, (torch.SymFloat, torch.SymInt))
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return has_static_value(number)
