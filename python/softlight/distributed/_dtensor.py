"""Where a call's rows lie, for a DTensor on a mesh of any number of axes."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate
from torch.distributed.tensor import Shard as Cut

from softlight._frontends import ambiguity
from softlight._frontends.projection import Projection
from softlight._frontends.torch import projected
from softlight._frontends.torch.tensors import operand
from softlight.distributed._places import Place
from softlight.distributed._shards import Shard

# Maps the keyword of each per-row option to its name in the tables and the kind of its elements.
_PER_ROW = {
    "temperature": ("row_temperature", "floats"),
    "sink": ("row_sink", "floats"),
    "lengths": ("lengths", "integers"),
    "row_mask": ("row_mask", "booleans"),
}


class OnMesh(Place):
    """The place of a DTensor. Other arrays may be DTensors, or whole tensors on every rank."""

    def __init__(self, x: DTensor, axis: int) -> None:
        self._whole, self._mesh = x, x.device_mesh
        # For each axis of the mesh, the axis of x that is cut along it.
        self._cuts = [_cut_axis(placement, x.ndim) for placement in x.placements]
        if any(placement.is_partial() for placement in x.placements):
            x = x.redistribute(placements=_placements(self._cuts))
        coordinates = self._mesh.get_coordinate()
        if coordinates is None:
            raise ValueError("the mesh does not include this process; only its members may call")
        start, size = 0, x.shape[axis]
        groups, row_groups = [], []
        for mesh_axis, cut in enumerate(self._cuts):
            if cut == axis:  # as torch.chunk cuts
                chunk = -(-size // self._mesh.size(mesh_axis))
                skipped = min(chunk * coordinates[mesh_axis], size)
                start, size = start + skipped, min(chunk, size - skipped)
                groups.append(self._mesh.get_group(mesh_axis))
            elif cut is not None:
                row_groups.append(self._mesh.get_group(mesh_axis))
        local = x.to_local()
        if local.shape[axis] != size:
            raise ValueError(
                f"this rank holds {local.shape[axis]} positions of a DTensor's {x.shape[axis]}; "
                f"torch.chunk would give it {size}"
            )
        super().__init__(local, axis, Shard(start, x.shape[axis], size, tuple(groups)))
        self.row_groups = tuple(row_groups)

    def local(self, given: dict[str, Any]) -> dict[str, Any]:
        has_band = given.get("causal") or given.get("window") is not None
        if has_band and self.x.ndim - 2 in self._cuts:
            raise ValueError("causal and window need whole queries; their axis is sharded")
        local = {**given, **self._per_row_scores(given)}
        bias = given.get("bias")
        several = isinstance(bias, list | tuple) and any(map(torch.is_tensor, bias))
        biases: Any = bias if several else [bias]
        local["bias"] = [self._broadcast(self._tensor(b, "bias", "floats"), "bias") for b in biases]
        local["mask"] = self._broadcast(self._tensor(given.get("mask"), "mask", "booleans"), "mask")
        for name, holds in (("target", "target"), ("index", "integers")):
            if (classes := self._tensor(given.get(name), name, holds)) is not None:
                cut = self._broadcast if classes.is_floating_point() else self._per_row
                local[name] = cut(classes, name)
        if isinstance(given.get("weight"), DTensor):
            local["weight"] = given["weight"].full_tensor()
        return local

    def _per_row_scores(self, given: dict[str, Any]) -> dict[str, Any]:
        local, shapes = {}, {"logits": self._whole.shape}
        for keyword, (name, holds) in _PER_ROW.items():
            if given.get(keyword) is None or isinstance(given[keyword], Real):
                continue
            whole = self._tensor(given[keyword], keyword, holds)
            own, shapes[name] = self._per_row(whole, keyword), whole.shape
            # Keep the class axis: without it, a shard's shape may be ambiguous by chance.
            local[keyword] = own.unsqueeze(self.axis) if own.ndim == self.x.ndim - 1 else own
        ambiguity.judge("loss", self.axis, shapes, ())
        return local

    def announce_overwrite(self) -> None:
        # A DTensor counts its versions apart from its local tensor.
        whole: Any = self._whole.detach()
        if self.x.requires_grad:
            hook: Any = self.x.register_hook
            hook(lambda _grad: torch.autograd.graph.increment_version(whole))

    def elements(self, local: torch.Tensor) -> Any:
        return self._spread(local, self._cuts, self._whole.shape)

    def per_row(self, local: torch.Tensor) -> Any:
        shape = list(self._whole.shape)
        has_axis = local.ndim == self.x.ndim
        shape[self.axis : self.axis + 1] = [local.shape[self.axis]] if has_axis else []
        return self._spread(local, self._row_cuts(local.ndim), shape)

    def everywhere(self, local: torch.Tensor) -> Any:
        return self._spread(local, [None] * len(self._cuts), local.shape)

    def _row_cuts(self, rank: int) -> list[int | None]:
        removed = self.x.ndim - rank
        return [
            None if cut is None or cut == self.axis else cut - removed * (cut > self.axis)
            for cut in self._cuts
        ]

    def _tensor(self, value: Any, name: str, holds: str) -> Any:
        if value is None or isinstance(value, torch.Tensor):
            return value
        return operand(value, name, holds, self.x)

    def _broadcast(self, tensor: Any, name: str) -> Any:
        if tensor is None:
            return None
        missing = self.x.ndim - tensor.ndim
        own = [None if cut is None or cut < missing else cut - missing for cut in self._cuts]
        return self._local(tensor, name, own, summed=self._cuts)

    def _per_row(self, tensor: Any, name: str) -> Any:
        fits = tensor.ndim >= self.x.ndim - 1
        own = self._row_cuts(tensor.ndim if fits else self.x.ndim)
        # Its gradient covers the whole row on every shard of that row.
        return self._local(tensor, name, own if fits else [None] * len(own), summed=own)

    def _local(
        self, tensor: Any, name: str, own: Sequence[int | None], summed: Sequence[int | None]
    ) -> Any:
        """This rank's part of `tensor`. The axes in `own` are cut like x, unless they broadcast.

        Its gradient is a partial sum along each other axis of the mesh for which `summed` is set.
        """
        cuts = list(own)
        for mesh_axis, (axis, cut) in enumerate(zip(own, self._cuts, strict=True)):
            if axis is None or cut is None or tensor.shape[axis] == self._whole.shape[cut]:
                continue
            if tensor.shape[axis] != 1:
                raise ValueError(
                    f"{name} has shape {tuple(tensor.shape)}; beside a DTensor it must fit the "
                    f"whole shape, {tuple(self._whole.shape)}"
                )
            cuts[mesh_axis] = None
        if not isinstance(tensor, DTensor):
            tensor = DTensor.from_local(tensor, self._mesh, _placements([None] * len(cuts)))
        placements = _placements(cuts)
        gradients = [
            Partial() if axis is None and sums is not None else placement
            for axis, sums, placement in zip(cuts, summed, placements, strict=True)
        ]
        return tensor.redistribute(self._mesh, placements).to_local(grad_placements=gradients)

    def _spread(self, local: torch.Tensor, cuts: Sequence[int | None], shape: Any) -> DTensor:
        """Makes a row-major DTensor: ranks with empty shards could agree on no other order."""
        shape = torch.Size(shape)
        strides = torch.empty(shape, device="meta").stride()
        return DTensor.from_local(
            local.contiguous(), self._mesh, _placements(cuts), shape=shape, stride=strides
        )


def local_projection(logits: Projection[Any]) -> tuple[DTensor, Projection[Any]]:
    """A DTensor that stands in for the logits, and this rank's part of them.

    On each axis of the mesh, if `hidden` is sharded by rows it stays so and the weight is gathered.
    Otherwise a weight that is sharded by classes stays so.
    """
    mesh = next(each.device_mesh for each in logits.parts().values() if isinstance(each, DTensor))
    whole = _placements([None] * mesh.ndim)
    hidden, weight, *bias = (
        each if isinstance(each, DTensor) else DTensor.from_local(each, mesh, whole)
        for each in logits.parts().values()
    )
    last = hidden.ndim - 1
    rows = [_cut_axis(each, hidden.ndim) for each in hidden.placements]
    rows = [None if axis == last else axis for axis in rows]
    pairs = zip(rows, weight.placements, strict=True)
    classes = [0 if row is None and _cut_axis(each, 2) == 0 else None for row, each in pairs]
    cut = _placements(classes)
    gradients = [own if row is None else Partial() for row, own in zip(rows, cut, strict=True)]
    local = Projection(
        hidden.redistribute(mesh, _placements(rows)).to_local(),
        *(
            each.redistribute(mesh, cut).to_local(grad_placements=gradients)
            for each in (weight, *bias)
        ),
        chunk_bytes=logits.chunk_bytes,
    )
    cuts = [row if own is None else last for row, own in zip(rows, classes, strict=True)]
    shape = torch.Size(logits.shape)
    stand_in = DTensor.from_local(
        projected.stand_in(local), mesh, _placements(cuts), shape=shape, stride=(0,) * len(shape)
    )
    return stand_in, local


def _cut_axis(placement: Placement, rank: int) -> int | None:
    if type(placement) is Cut:
        return placement.dim % rank
    if placement.is_replicate() or placement.is_partial():
        return None
    raise ValueError(f"got the placement {placement!r}; Shard, Replicate and Partial are allowed")


def _placements(cuts: Sequence[int | None]) -> list[Placement]:
    return [Replicate() if cut is None else Cut(cut) for cut in cuts]
