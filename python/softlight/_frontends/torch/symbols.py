"""Options and sizes that a tracer has made symbolic. Dynamo can trace `parse_options`."""

import operator
from typing import Any

import torch
from torch import Tensor

from softlight._frontends.call import Call, Description, Facts, describe
from softlight._frontends.signature import Signature
from softlight._frontends.torch import private
from softlight._frontends.torch.tensors import TYPE_NAMES

_STAND_INS = {torch.SymInt: 1, torch.SymFloat: 0.5, torch.SymBool: True}
_MAY_BE_SYMBOLIC = {*_STAND_INS, tuple, list}
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)


def describe_traced(call: Call, batch_axes: Any = None, by_example: bool = False) -> Description:
    """Checks a traced call as the kernel would. Symbolic values are left for the kernel to check.

    `batch_axes` maps each array to its batch axis or None; the description is then of one example.
    With `by_example`, a symbolic size stands for the value that it had while tracing.
    """
    shapes = example_shapes(call, batch_axes)
    if by_example:
        shapes = {name: [*map(private.example_size, shape)] for name, shape in shapes.items()}
    if not all(isinstance(size, int) for shape in shapes.values() for size in shape):
        shapes = {name: [1] * len(shape) for name, shape in shapes.items()}
        if "seed" in shapes and call.arrays["seed"].dtype is torch.int64:
            shapes["seed"] = [*shapes["seed"][:-1], 2]
        if "k" in call.options:
            _make_room_for_k(call, shapes)
    facts: dict[str, Facts] = {
        name: (shapes[name], TYPE_NAMES[tensor.dtype], str(tensor.device))
        for name, tensor in call.arrays.items()
    }
    return describe(call._replace(options=_concrete(call.options)), facts)


def _make_room_for_k(call: Call, shapes: dict[str, list[Any]]) -> None:
    """Widens the class axis to k in the all-ones shapes that stand in for unknown sizes."""
    dim, k, rank = int(call.option("dim")), max(int(call.option("k")), 1), len(shapes["x"])
    sizes = {"x": k, "indices": k, "grad_values": k}
    if "mask" in shapes and call.arrays["mask"].dtype is torch.int32:
        sizes["mask"] = (k + 31) // 32
    for name in sizes.keys() & shapes.keys():
        from_end = dim if dim < 0 else dim - rank
        if -len(shapes[name]) <= from_end < 0:
            shapes[name][from_end] = sizes[name]


def example_shapes(call: Call, batch_axes: Any = None) -> dict[str, list[Any]]:
    axes = batch_axes or {}
    return {
        name: [size for axis, size in enumerate(tensor.shape) if axis != axes.get(name)]
        for name, tensor in call.arrays.items()
    }


def _concrete(value: Any, name: str = "") -> Any:
    """Replaces each symbolic number with a harmless constant.

    An axis or `k` decides the results' shapes, so its real value is taken, and the graph is
    specialised to it.
    """
    if type(value) is dict:
        return {name: _concrete(each, name) for name, each in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_concrete(each, name) for each in value)
    is_needed = type(value) is torch.SymInt and name in ("dim", "axis", "k")
    return int(value) if is_needed else _STAND_INS.get(type(value), value)


def parse_options(signature: Signature, given: dict[str, Any]) -> dict[str, Any]:
    """Parses options like the extension, whose parser takes no symbols and cannot be traced.

    Plain numbers and symbols are handled here. Any other argument still goes to the extension:
    Dynamo then breaks its graph, and the error is the same as in an eager call.
    """
    in_dynamo = torch.compiler.is_dynamo_compiling()
    if not in_dynamo and _MAY_BE_SYMBOLIC.isdisjoint(map(type, given.values())):
        return signature.binder.options(given)
    options = dict(signature.fixed) if in_dynamo else signature.binder.options(_concrete(given))
    if given.get("axis", ...) is not ...:
        if given.get("dim", signature.defaults["dim"]) != signature.defaults["dim"]:
            return signature.binder.options(given)
        given = {**given, "dim": given["axis"]}
    for keyword, value in given.items():
        name = signature.options.get(keyword)
        if name is None or keyword in ("axis", "dtype") or not (in_dynamo or _has_symbol(value)):
            continue
        kind = signature.family.kinds[name]
        if value is None and kind == "axes":
            options[name] = None
        elif value is None and signature.defaults[keyword] is None:
            continue
        elif value is None or keyword not in signature.arrays or _is_numeric(kind, value):
            parsed = _parse(kind, value)
            if parsed is None:
                return signature.binder.options(given)
            options.update({name: parsed} if kind != "flag" or parsed else {})
    return options


def _parse(kind: str, value: Any) -> Any:
    """None for a value that is not plain."""
    if kind == "flag":
        return (
            bool(value) if _is_integer(value) or isinstance(value, (bool, torch.SymBool)) else None
        )
    if kind == "choice":
        return value if isinstance(value, str) and value.isidentifier() else None
    if kind == "number":
        return torch.sym_float(value) if _is_number(value) else None  # type: ignore[no-untyped-call]
    several = isinstance(value, (list, tuple))
    listed = list(value) if several else [value]
    if not all(_is_integer(each) for each in listed):
        return None
    listed = [each if isinstance(each, _NUMBERS) else int(each) for each in listed]
    if kind in ("size", "axis", "axes"):  # the checks need its value while Dynamo traces
        listed = [operator.index(each) for each in listed]
    if kind in ("integer", "size", "axis"):
        return None if several else listed[0]
    if kind == "axes":
        return tuple(listed)
    if several and len(listed) != 2:
        return None
    if kind == "window":
        return tuple(listed) if several else (listed[0] - 1, 0)
    words = listed if several else [listed[0], 0]
    return tuple(word - 2**64 if word >= 2**63 else word for word in words)


def _has_symbol(value: Any) -> bool:
    listed = value if type(value) in (tuple, list) else [value]
    return any(type(each) in _STAND_INS for each in listed)


def _is_numeric(kind: str, value: Any) -> bool:
    """Whether an argument that may be either a number or an array is a number."""
    if kind == "philox" and isinstance(value, (list, tuple)):
        return len(value) == 2 and all(_is_integer(each) for each in value)
    return _is_number(value)


def _is_number(value: Any) -> bool:
    # Dynamo treats a NumPy scalar as an array.
    return isinstance(value, _NUMBERS) or (
        not isinstance(value, Tensor) and hasattr(value, "ndim") and value.ndim == 0
    )


def _is_integer(value: Any) -> bool:
    return _is_number(value) and not isinstance(value, (bool, float, torch.SymFloat))
