"""The loop over the chunks of a flattened call on a Projection; see `_frontends.projection`."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from softlight._frontends import projection
from softlight._frontends.call import Call
from softlight._frontends.tables import gradient_of
from softlight._frontends.torch.autograd import eager
from softlight._frontends.torch.tensors import DTYPES, readable


def product_dtype(flat: Call, side: str) -> torch.dtype:
    dtype: torch.dtype = flat.arrays[f"{side}_hidden"].dtype
    is_cast = "product" in flat.options and dtype is not torch.float64
    return DTYPES[flat.options["product"]] if is_cast else dtype


def gradient_dtype(flat: Call, name: str) -> torch.dtype:
    """The type of a gradient from `run`. It may be wider if the upstream one is applied later."""
    dtype: torch.dtype = flat.arrays[name].dtype
    is_summed = not projection.is_by_row(flat, name)
    may_overflow = dtype is torch.float16 and name.endswith("_hidden")
    widens = flat.options.get("with_loss") and (is_summed or may_overflow)
    return _wide(dtype) if widens else dtype


def plan(flat: Call, may_spare_sum: bool) -> tuple[int, int]:
    sizes = {side: product_dtype(flat, side).itemsize for side in projection.projected_sides(flat)}
    on_gpu = next(iter(flat.arrays.values())).is_cuda
    return projection.plan_chunks(flat, sizes, on_gpu, may_spare_sum)


def run(
    flat: Call, sizes: tuple[int, int], kept: dict[str, Tensor] | None = None
) -> dict[str, Tensor]:
    """The call's outputs by name: the results and the state, or the wanted gradients.

    `sizes` comes from `plan`. A backward call with the option `with_loss` needs no state, and also
    returns the loss. If there is only one chunk, a forward call may leave its logits in `kept`, and
    the backward call takes them from there.
    """
    flat = flat._replace(arrays={name: readable(each, name) for name, each in flat.arrays.items()})
    with torch.autocast(next(iter(flat.arrays.values())).device.type, enabled=False):
        outputs = _run_chunks(flat, *sizes, kept)
    # The chunks are free by now, which leaves room to round the sums.
    for name in flat.wanted if flat.backward else ():
        outputs[gradient_of(name)] = outputs[gradient_of(name)].to(gradient_dtype(flat, name))
    return outputs


def _run_chunks(
    flat: Call, step: int, padded: int, kept: dict[str, Tensor] | None
) -> dict[str, Tensor]:
    count, _ = projection.size_of(flat)
    sides = [_Side(flat, name, step, padded, kept) for name in projection.projected_sides(flat)]
    pieces: dict[str, list[Tensor]] = {}
    outputs: dict[str, Tensor] = {}
    stored = {
        gradient_of(name): flat.arrays[name].new_empty(flat.arrays[name].shape)
        for name in projection.SIDES
        if flat.backward and name in flat.wanted
    }
    for start in range(0, max(count, 1), step):
        rows = slice(start, min(start + step, count))
        arrays = dict(_shares(flat, rows, count)) | {side.name: side.logits(rows) for side in sides}
        chunk = projection.ordinary(flat, arrays, flat.wanted)
        places = {gradient_of(side.name): arrays[side.name] for side in sides}
        places |= {name: _stored_rows(each, rows) for name, each in stored.items()}
        try:
            found = _run_chunk(chunk, places)
        except ValueError as error:  # a class is out of range; the message counts rows in the chunk
            raise ValueError(f"{error} (in the chunk that starts at row {start})") from None
        for side in sides if flat.backward else ():
            side.pull_back(rows)
        for name, each in found.items():
            own = name.removeprefix("grad_")
            if own in flat.arrays and own != name and not projection.is_by_row(flat, own):
                outputs[name] = outputs[name] + each if name in outputs else each
            elif own not in projection.SIDES:
                pieces.setdefault(name, []).append(each)
    for side in sides if flat.backward else ():
        outputs |= side.gradients()
    joined = {name: each[0] if len(each) == 1 else torch.cat(each) for name, each in pieces.items()}
    return outputs | stored | joined


def _shares(flat: Call, rows: slice, count: int) -> Iterator[tuple[str, Tensor]]:
    for name, array in flat.arrays.items():
        if name == "state":
            each = array.numel() // max(count, 1)
            yield name, array[rows.start * each : rows.stop * each]
        elif name in projection.SIDES:
            yield name, _stored_rows(array, rows)
        else:
            yield name, array[rows] if projection.is_by_row(flat, name) else array


def _stored_rows(logits: Tensor, rows: slice) -> Tensor:
    """Selects rows of stored logits. Flattening a slice like `logits[:, :-1]` would copy it all."""
    if logits.ndim < 3 or logits.is_contiguous():
        return logits[None].flatten(0, -2)[rows]
    places: list[Tensor] = []
    left = torch.arange(rows.start, rows.stop, device=logits.device)
    for size in reversed(logits.shape[:-1]):
        places, left = [left % size, *places], left // size
    return logits[tuple(places)]


def _run_chunk(chunk: Call, places: dict[str, Tensor]) -> dict[str, Tensor]:
    """A backward call writes the gradients of logits to `places`."""
    if not chunk.backward:
        return eager.outputs(chunk)
    found = {}
    if chunk.shard is not None and chunk.options.get("with_loss"):  # shards exchange state first
        chunk = chunk.with_options(with_loss=False)
        inputs = {name: each for name, each in chunk.arrays.items() if name in chunk.family.inputs}
        found = eager.outputs(chunk._replace(backward=False, arrays=inputs))
        chunk = chunk.with_arrays(state=found.pop("state"))
    written = map(gradient_of, chunk.gradient_names())
    return found | eager.outputs(
        chunk.with_arrays(**{name: places[name] for name in written if name in places})
    )


class _Side:
    """The matrix products of one projection. The weight is padded with rows of zeros."""

    def __init__(
        self, flat: Call, name: str, step: int, padded: int, kept: dict[str, Tensor] | None
    ) -> None:
        self.name, self._flat, self._dtype = name, flat, product_dtype(flat, name)
        self._hidden = hidden = flat.arrays[f"{name}_hidden"]
        self._classes = flat.arrays[f"{name}_weight"].shape[0]
        self._weight = self._padded(flat.arrays[f"{name}_weight"], padded)
        bias = flat.arrays.get(f"{name}_bias")
        self._bias = None if bias is None else self._padded(bias, padded)
        self._is_made = flat.backward and kept is not None and name in kept
        if kept is not None and self._is_made:
            self._chunk = kept.pop(name)
        else:
            self._chunk = hidden.new_empty((min(step, len(hidden)), padded), dtype=self._dtype)
        if kept is not None and not flat.backward:
            kept[name] = self._chunk
        self._sums: dict[str, Tensor] = {}
        self._needs_sum = step < len(hidden) or flat.options.get("with_loss")

    def logits(self, rows: slice) -> Tensor:
        self._rows = self._hidden[rows].to(self._dtype)
        chunk = self._chunk[: rows.stop - rows.start]
        if not self._is_made and self._bias is None:
            torch.mm(self._rows, self._weight.T, out=chunk)
        elif not self._is_made and self._bias is not None:
            torch.addmm(self._bias, self._rows, self._weight.T, out=chunk)
        return chunk[:, : self._classes]

    def pull_back(self, rows: slice) -> None:
        """Turns the gradient that the chunk now holds into those of hidden, weight and bias."""
        chunk, sums, wide = self._chunk[: rows.stop - rows.start], self._sums, _wide(self._dtype)
        if self._wants("hidden"):
            if self._classes < chunk.shape[1]:  # a NaN in `hidden` also reaches the padding
                chunk[:, self._classes :].zero_()
            if "hidden" not in sums:
                dtype = gradient_dtype(self._flat, f"{self.name}_hidden")
                sums["hidden"] = self._hidden.new_empty(self._hidden.shape, dtype=dtype)
            _multiply(chunk, self._weight, sums["hidden"][rows], adds=False)
        if self._wants("weight"):
            adds = "weight" in sums
            if not adds:
                dtype = wide if self._needs_sum else self._flat.arrays[f"{self.name}_weight"].dtype
                sums["weight"] = self._weight.new_empty(self._weight.shape, dtype=dtype)
            _multiply(chunk.T, self._rows, sums["weight"], adds)
        if self._wants("bias"):
            sums["bias"] = chunk.sum(0, dtype=wide) + sums.get("bias", 0)

    def gradients(self) -> dict[str, Tensor]:
        return {
            gradient_of(f"{self.name}_{part}"): each if part == "hidden" else each[: self._classes]
            for part, each in self._sums.items()
        }

    def _wants(self, part: str) -> bool:
        return f"{self.name}_{part}" in self._flat.wanted

    def _padded(self, array: Tensor, classes: int) -> Tensor:
        if classes == len(array):
            return array.to(self._dtype)
        padded = array.new_empty((classes, *array.shape[1:]), dtype=self._dtype)
        padded[: len(array)], padded[len(array) :] = array, 0
        return padded


def _multiply(left: Tensor, right: Tensor, out: Tensor, adds: bool) -> None:
    """`out` may have another type than the factors."""
    if out.dtype not in (left.dtype, torch.float32):  # bf16 has more range than f16
        wide = torch.empty_like(out, dtype=torch.float32)
        _multiply(left, right, wide, adds=False)
        out.copy_(wide)
        return
    more: dict[str, Any] = {}
    if out.dtype != left.dtype and out.is_cuda:
        more = {"out_dtype": out.dtype}
    elif out.dtype != left.dtype:  # PyTorch's CPU has no product into a wider type
        left, right = left.float(), right.float()
    if adds:
        torch.addmm(out, left, right, out=out, **more)
    else:
        torch.mm(left, right, out=out, **more)


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype is torch.float64 else torch.float32
