"""A call in the form that a compiler's graph holds; src/core/packed.hpp defines it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from softlight._frontends.call import Call
from softlight._frontends.tables import Family, gradient_of


class Packed(NamedTuple):
    arrays: list[Any]
    text: str
    numbers: list[float]
    integers: list[int]


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float))


def pack(call: Call, is_constant: Callable[[Any], bool] = _is_number) -> Packed:
    """Dynamo can trace this."""
    # torch.export cannot save a list that mixes symbols and constants. If any number is a symbol,
    # the constants go into the text instead.
    has_symbols = not all(
        is_constant(value)
        for name, value in call.options.items()
        if call.family.kinds[name] == "number"
    )
    words = [*call.arrays, *(gradient_of(name) for name in call.wanted)]
    numbers, integers = [], []
    for name, value in call.options.items():
        kind = call.family.kinds[name]
        if kind == "flag":
            words += [name] if value else []
        elif kind == "number" and has_symbols and is_constant(value):
            words.append(f"{name}={float(value)}")
        elif kind == "number":
            words.append(name)
            numbers.append(value)
        elif kind in ("choice", "dtype") or value is None:
            words.append(name + "=" + ("all" if value is None else value))
        else:
            listed = [value] if kind in ("integer", "size", "axis") else list(value)
            words.append(f"{name}={len(listed)}")
            integers += listed
    return Packed(list(call.arrays.values()), " ".join(words), numbers, integers)


def unpack(family: Family, backward: bool, packed: Sequence[Any]) -> Call:
    arrays, text, numbers, integers = packed
    arrays, numbers, integers = iter(arrays), iter(numbers), iter(integers or ())
    call, wanted = Call(family, {}, {}, backward), []
    for word in text.split():
        name, _, value = word.partition("=")
        kind = family.kinds.get(name)
        if name in family.arrays:
            if name not in family.inputs and family.arrays[name].role == "input":
                wanted.append(name.removeprefix(gradient_of("")))
            else:
                call.arrays[name] = next(arrays)
        elif kind is None:
            raise ValueError(f"a packed call has the word {word!r}, which this softlight lacks")
        elif kind in ("flag", "number"):
            call.options[name] = kind == "flag" or (float(value) if value else next(numbers))
        elif kind in ("choice", "dtype") or value == "all":
            call.options[name] = None if kind == "axes" else value
        else:
            listed = tuple(next(integers) for _ in range(int(value)))
            call.options[name] = listed[0] if kind in ("integer", "size", "axis") else listed
    return call._replace(wanted=tuple(wanted))
