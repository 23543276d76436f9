"""Projections: logits that are never stored. Shared by PyTorch and JAX; Dynamo can trace this.

A call on a Projection is first *flattened*: its rows become one axis, and each Projection is
replaced by its hidden states, weight and bias. Each chunk of rows is then an ordinary call.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Generic

from softlight import _core
from softlight._frontends.binding import Library
from softlight._frontends.call import Call
from softlight._frontends.signature import Signature
from softlight._frontends.tables import FAMILIES, Family
from softlight._types import A, Array, Like

SIDES = ("logits", "target_logits")
_PARTS = {"hidden": "whole", "weight": "shared", "bias": "shared"}
# Scaled by 2^8, f16 holds gradients of up to 255 and probabilities down to 2^-32.
_F16_SCALE_BITS = 8


class Projection(Generic[A]):
    """Stands for the logits `hidden @ linear_weight.T + linear_bias`, which are never stored.

    `cross_entropy`, `log_probs`, `kl_divergence` and `js_divergence` take it in place of logits,
    and compute the logits one chunk of rows at a time. The classes are the last axis.

    Args:
        hidden: A PyTorch or JAX array of shape (..., H).
        linear_weight: Of shape (classes, H).
        linear_bias: Of shape (classes,).
        chunk_bytes: The most memory for one chunk of logits; a chunk always has at least one row.
            The default is the smallest size that runs at full speed.
    """

    def __init__(
        self,
        hidden: Like[A],
        linear_weight: Array,
        linear_bias: Array | None = None,
        *,
        chunk_bytes: int | None = None,
    ) -> None:
        self.hidden: Any = hidden
        self.linear_weight: Any = linear_weight
        self.linear_bias: Any = linear_bias
        self.chunk_bytes = chunk_bytes
        _check(self)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.hidden.shape[:-1], self.linear_weight.shape[0]

    def parts(self) -> dict[str, Any]:
        """The projection's arrays, keyed by the constructor's parameter names."""
        parts = {"hidden": self.hidden, "linear_weight": self.linear_weight}
        return parts if self.linear_bias is None else parts | {"linear_bias": self.linear_bias}


def _check(logits: Projection[Any]) -> None:
    for name, array in logits.parts().items():
        if not hasattr(array, "shape"):
            kind = type(array).__name__
            raise TypeError(f"{name} has type {kind}; it must be a PyTorch or JAX array")
    hidden, weight = tuple(logits.hidden.shape), tuple(logits.linear_weight.shape)
    if len(weight) != 2:
        raise ValueError(
            f"linear_weight has shape {weight}; it must have two axes, (classes, H). FSDP flattens "
            "a parameter outside its module's forward, so make the call within that"
        )
    if not hidden or hidden[-1] != weight[1]:
        raise ValueError(
            f"hidden has shape {hidden}; beside a linear_weight of {weight}, its last axis must "
            f"have size {weight[1]}"
        )
    if logits.linear_bias is not None and tuple(logits.linear_bias.shape) != weight[:1]:
        shape = tuple(logits.linear_bias.shape)
        raise ValueError(f"linear_bias has shape {shape}; one for each class needs {weight[:1]}")
    size = logits.chunk_bytes
    if size is not None and (isinstance(size, bool) or not _is_integer(size)):
        raise TypeError(f"chunk_bytes has type {type(size).__name__}; it must be an integer")
    if size is not None and size < 1:
        raise ValueError(f"chunk_bytes is {size}; it must be above 0")


def _is_integer(value: Any) -> bool:
    # Dynamo treats a symbolic size as an int, but cannot run `hasattr` on it.
    return isinstance(value, int) or hasattr(value, "__index__")


def _flat_family(name: str, operator: str, arrays: Any, options: Any) -> Family:
    parts = {
        f"{side}_{part}": ("input", "values", extent, "yes", part)
        for side in SIDES
        for part, extent in _PARTS.items()
    }
    # `product` is the type that autocast gives the products.
    more = {"chunk_bytes": ("integer", None), "product": ("dtype", None)}
    return Family(name, operator, arrays | parts, options | more)


FLAT = {table[0]: _flat_family(*table) for table in _core.tables() if "with_loss" in table[3]}


def projections(signature: Signature, given: Mapping[str, Any]) -> dict[str, Projection[Any]]:
    found = {name: each for name, each in given.items() if isinstance(each, Projection)}
    for name in found:
        if name not in SIDES or signature.family.name not in FLAT:
            raise TypeError(
                f"{name} is a Projection; only the logits of a loss or a divergence may be one"
            )
    return found


def along_classes(call: Call) -> Call:
    """Refuses what chunks cannot serve. `call` has stand-ins for its projections."""
    rank = len(call.arrays["logits"].shape)
    if call.option("dim") not in (-1, rank - 1):
        dim = call.option("dim")
        raise ValueError(f"dim is {dim}; the classes of a Projection are its last axis")
    for name in ("causal", "window", "diagonal", "sink"):
        if call.options.get(name) is not None or f"row_{name}" in call.arrays:
            raise ValueError(f"{name} was given; a call on a Projection takes none")
    if "target" in call.arrays and "float" in str(call.arrays["target"].dtype):
        raise ValueError(
            "target holds probabilities; beside a Projection it must hold classes. To learn from "
            "a teacher's logits, use kl_divergence"
        )
    return call.with_options(dim=-1)


def flattened(call: Call, sides: Mapping[str, Projection[Any]], library: Library, xp: Any) -> Call:
    """Flattens a checked call that has no reduction. `xp` is the array library's namespace."""
    *rows, _ = call.arrays["logits"].shape
    count = math.prod(rows)
    arrays: dict[str, Any] = {}

    def per_row(array: Any) -> Any:
        shape = (*rows, 1) if array.ndim > len(rows) else tuple(rows)
        return xp.broadcast_to(array, shape).reshape(count)

    for name, array in call.arrays.items():
        field = call.family.arrays[name]
        # A graph with dynamic shapes was checked for its first ones only.
        if field.extent == "whole" and list(array.shape[: len(rows)]) != rows:
            raise ValueError(
                f"{name} has shape {tuple(array.shape)}; its rows must be {tuple(rows)}"
            )
        if name in sides:
            arrays |= _flat_parts(name, sides[name], count)
            continue
        if field.gradient == "yes" and name not in SIDES and array.dtype.itemsize < 4:
            array = _widened(array, xp)  # its gradient is summed over the chunks
        if field.extent == "broadcast":
            array = library.unexpanded(array) if library.is_static(array) else array
            varies_by_row = any(size != 1 for size in array.shape[:-1])
            if varies_by_row and array.shape[-1] != 1:
                raise ValueError(
                    f"{name.removeprefix('second_')} has shape {tuple(array.shape)}; beside a "
                    "Projection it may vary along the rows or along the classes, but not both"
                )
            array = array[(None,) * (len(rows) + 1 - array.ndim)]
            array = per_row(array)[:, None] if varies_by_row else array.reshape(-1)
        elif name == "index" and array.ndim > len(rows):
            array = array.reshape(count, array.shape[-1])
        elif field.extent != "shared" and name not in SIDES:
            array = per_row(array)
        arrays[name] = array
    sizes = [each.chunk_bytes for each in sides.values() if each.chunk_bytes is not None]
    options = call.options | ({"chunk_bytes": min(min(sizes), 2**62)} if sizes else {})
    return Call(FLAT[call.family.name], options, arrays, shard=call.shard)


def _flat_parts(side: str, logits: Projection[Any], count: int) -> dict[str, Any]:
    parts = {
        f"{side}_{name.removeprefix('linear_')}": each for name, each in logits.parts().items()
    }
    return parts | {f"{side}_hidden": logits.hidden.reshape(count, logits.hidden.shape[-1])}


def _widened(array: Any, xp: Any) -> Any:
    return array.float() if hasattr(array, "float") else array.astype(xp.float32)


def unflattened(call: Call, results: Mapping[str, Any]) -> list[Any]:
    """The results of `call`, from those of its flattened form."""
    rows = tuple(call.arrays["logits"].shape[:-1])
    picks = tuple(call.arrays["index"].shape) if "index" in call.arrays else rows
    return [each.reshape(picks if name == "loss" else rows) for name, each in results.items()]


def projected_sides(flat: Call) -> list[str]:
    return [side for side in SIDES if f"{side}_hidden" in flat.arrays]


def size_of(flat: Call) -> tuple[int, int]:
    """(rows, classes)."""
    side = projected_sides(flat)[0]
    return flat.arrays[f"{side}_hidden"].shape[0], flat.arrays[f"{side}_weight"].shape[0]


def result_names(flat: Call) -> list[str]:
    has_loss = "target" in flat.arrays or "index" in flat.arrays or flat.family.name != "loss"
    has_entropy = flat.options.get("return_entropy") or not has_loss
    present = {"loss": has_loss, "entropy": has_entropy, "lse": flat.options.get("return_lse")}
    return [name for name, is_there in present.items() if is_there]


def is_by_row(flat: Call, name: str) -> bool:
    """Whether each chunk has its own part of the array."""
    extent, array = flat.family.arrays[name].extent, flat.arrays[name]
    return extent != "shared" and array.ndim > (1 if extent == "broadcast" else 0)


def ordinary(flat: Call, arrays: Mapping[str, Any], wanted: Sequence[str] = ()) -> Call:
    """The call on one chunk. `arrays` holds the chunk's logits and its part of the other arrays."""
    family = FAMILIES[flat.family.name]
    options = {name: value for name, value in flat.options.items() if name in family.kinds}
    # The gradient of a projection's part comes from that of its logits.
    own = {name if name in family.inputs else name.rpartition("_")[0] for name in wanted}
    return flat._replace(
        family=family,
        options=options | {"any_width": True},  # so that every row has the same size of state
        arrays={name: each for name, each in arrays.items() if name in family.arrays},
        wanted=tuple(name for name in family.inputs if name in own),
    )


def plan_chunks(
    flat: Call, sizes: Mapping[str, int], on_gpu: bool, may_spare_sum: bool
) -> tuple[int, int]:
    """(rows in a chunk, padded number of classes). `sizes` holds each side's element size."""
    rows, classes = size_of(flat)
    shared = classes if flat.shard is None else flat.shard.largest_even_size()

    def plan(side: str, width: int) -> tuple[int, int]:
        features, most = flat.arrays[f"{side}_hidden"].shape[1], flat.options.get("chunk_bytes")
        spares = may_spare_sum and f"{side}_weight" in flat.wanted
        return _core.plan_chunks(rows, features, width, sizes[side], spares, on_gpu, most)

    step = min(plan(side, shared)[0] for side in sizes)
    return step, max(plan(side, classes)[1] for side in sizes)


def f16_gradient_scale(flat: Call, xp: Any, one: Any) -> Any:
    """The power of two that scales a gradient computed in the forward pass into f16's range."""
    options, arrays = flat.family.defaults | flat.options, flat.arrays
    steepest = xp.maximum(abs(one * options["scale"]), abs(one * options.get("target_scale", 0)))
    bound = steepest / options["temperature"]
    if "row_temperature" in arrays and size_of(flat)[0] > 0:
        temperature = arrays["row_temperature"]
        bound = bound * xp.where(temperature > 0, 1 / temperature, 0).max()
    # The z-loss adds 2 z lse, and an lse is seldom over 64.
    pull = one * (128 * abs(options.get("z_loss", 0)))
    has_weights = "weight" in arrays and arrays["weight"].shape[0] > 0
    pull = pull + (abs(arrays["weight"]).max() if has_weights else 1)
    bits = xp.ceil(xp.log2(xp.clip(bound * pull, 2.0**-40, 2.0**40)))
    return xp.exp2((0 if _trains_weighting_side(flat) else _F16_SCALE_BITS) - bits)


def _trains_weighting_side(flat: Call) -> bool:
    """Whether P of KL(P, Q) is trained. The log-ratio in its gradient may fill f16's range."""
    if flat.family.name != "divergence":
        return False
    beta = flat.option("beta") if flat.option("operation") == "js" else int(flat.option("reverse"))
    side = "target_logits" if beta == 0 else "logits"
    return beta in (0, 1) and any(name.startswith(side) for name in flat.wanted)
