"""What each rank of test_distributed.py runs. All ranks use the same device, and Gloo."""

import contextlib
import datetime
import math
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.autograd import forward_ad

import projection_cases
import softlight as sl
from loss_reference import CASES, SHAPE, as_tuple, assert_all_close, differentiable, tensors
from softlight import distributed

DEVICE = sys.argv[1]


def _calls():
    """The losses' cases, and the dense calls on their arrays; the class axis is always given."""
    for name, arrays, options in CASES.values():
        if name in distributed.__all__:
            yield name, arrays, {"dim": -1} | options
    rich = {"x" if key == "logits" else key: array for key, array in CASES["entropy"][1].items()}
    from_y = {key: rich[key] for key in ("x", "bias", "mask", "lengths")}
    # Its first four positions are wholly masked.
    masked = {"x": rich["x"], "mask": np.arange(11) >= 4}
    for name in ("softmax", "log_softmax", "logsumexp"):
        extra = {"keepdim": True} if name == "logsumexp" else {"return_lse": True}
        yield name, rich, {"dim": -1, "softcap": 3.0} | extra
        yield name, from_y, {"dim": 2, "causal": True, "scale": 0.5}
        yield name, from_y | {"sink": rich["sink"]}, {"dim": -1} | extra
        yield name, masked, {"dim": -1}
        yield name, {"x": rich["x"]}, {"dim": 1}
    yield (
        "cross_entropy",
        {"logits": rich["x"], "mask": masked["mask"]},
        {
            "target": [[5] * 4] * 3,
            "dim": -1,
            "label_smoothing": 0.1,
        },
    )


@contextlib.contextmanager
def collectives(count):
    """Expects `count` collectives. Gloo's counter sees them all, whoever starts them."""
    counter = dist.group.WORLD._get_sequence_number_for_group
    before = counter()
    yield
    assert counter() - before == count, f"{counter() - before} collectives, not {count}"


def unsharded(name, arrays, options):
    given = tensors(arrays, DEVICE)
    results = as_tuple(getattr(sl, name)(**given, **options))
    torch.manual_seed(0)
    upstream = [torch.randn_like(result) for result in results]
    torch.autograd.backward(results, upstream)
    return results, upstream, {key: given[key].grad for key in differentiable(arrays)}


def assert_same_on_all_ranks(tensor):
    copies = [None] * dist.get_world_size()
    dist.all_gather_object(copies, tensor.detach().cpu().numpy().tobytes())
    assert len(set(copies)) == 1


def assert_close(actual, wanted):
    torch.testing.assert_close(actual, wanted, rtol=1e-13, atol=1e-13)


def check_shards(name, arrays, options, shares):
    """`shares` are the shards' edges, as fractions of a row. The last rank has the first shard."""
    results, upstream, gradients = unsharded(name, arrays, options)
    axis = options["dim"] % 3 - 3
    at = dist.get_world_size() - 1 - dist.get_rank()
    start, end = (math.ceil(share * SHAPE[axis]) for share in shares[at : at + 2])

    def cut(array):
        return array[(..., slice(start, end), *[slice(None)] * (-1 - axis))]

    def is_cut(key):
        array = arrays[key]
        soft = key == "target" and array.dtype.kind == "f"
        return (key in ("x", "logits", "bias", "mask") or soft) and array.shape[axis] > 1

    given = tensors({key: cut(a) if is_cut(key) else a for key, a in arrays.items()}, DEVICE)
    with collectives(1):
        found = getattr(distributed, name)(**given, **options, start=start, total=SHAPE[axis])
    found, results = as_tuple(found), list(results)
    elementwise = "softmax" in name
    if elementwise:
        results[0], upstream[0] = cut(results[0]), cut(upstream[0])
    assert_close(list(found), results)
    for result in found[elementwise:]:
        assert_same_on_all_ranks(result)

    with collectives(int("x" in arrays or "target" in gradients)):
        torch.autograd.backward(found, upstream)
    for key, gradient in gradients.items():
        if key == "bias" and not is_cut(key):
            dist.all_reduce(given[key].grad)
        assert_close(given[key].grad, cut(gradient) if is_cut(key) else gradient)


def check_even_shards_and_groups():
    ranks, rank = dist.get_world_size(), dist.get_rank()
    torch.manual_seed(0)
    whole = torch.randn(5, 3000 * ranks).to(DEVICE, torch.bfloat16)
    target = torch.randint(whole.shape[1], (5,), device=DEVICE)
    exact = whole.double().requires_grad_()
    right = torch.nn.functional.cross_entropy(exact, target, reduction="sum")
    right.backward()
    shard = whole.chunk(ranks, 1)[rank].clone().requires_grad_()
    loss = distributed.cross_entropy(shard, target, reduction="sum", inplace_backward=True)
    loss.backward()
    assert_all_close([loss, shard.grad], [right, exact.grad.chunk(ranks, 1)[rank]])
    assert shard.grad.data_ptr() == shard.data_ptr()
    assert_same_on_all_ranks(loss)

    with torch.autocast(DEVICE, torch.bfloat16):
        for name in ("softmax", "log_softmax", "logsumexp"):
            assert getattr(distributed, name)(whole).dtype == getattr(sl, name)(whole).dtype

    group = dist.new_group([ranks - 1])
    if rank == ranks - 1:
        with collectives(0):
            assert_close(distributed.softmax(exact, group=group), exact.softmax(1))
    else:
        with pytest.raises(ValueError, match="group does not include"):
            distributed.softmax(exact, group=group)


def check_bad_input():
    uneven = torch.zeros(2, 3 + dist.get_rank(), device=DEVICE, requires_grad=True)
    if DEVICE == "cpu":
        with pytest.raises(ValueError, match="uneven ones need start and total"):
            distributed.cross_entropy(uneven, [0, 1])
    else:
        assert distributed.cross_entropy(uneven, [0, 1]).isnan()
    with collectives(0):
        for options, error, message in (
            ({"start": 0}, TypeError, "total is None"),
            ({"start": 2, "total": 3}, ValueError, "start|total"),
            ({"dim": 2}, IndexError, "dim 2"),
            ({"dropout": 0.5}, TypeError, "unexpected keyword argument 'dropout'"),
        ):
            with pytest.raises(error, match=message):
                distributed.softmax(uneven, **options)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(distributed.logsumexp(uneven[0, :3]), uneven, create_graph=True)
    with pytest.raises(NotImplementedError, match=r"torch\.func"):
        torch.func.vmap(distributed.softmax)(uneven)
    with pytest.raises(NotImplementedError, match="forward-mode"), forward_ad.dual_level():
        distributed.log_probs(uneven.detach(), None)


def check_dtensors():
    from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

    def check(mesh, placements, name, arrays, options, count):
        def spread(tensor, placements):
            return distribute_tensor(tensor, mesh, placements, src_data_rank=None)

        def assert_spread(actual, whole):
            assert actual.shape == whole.shape
            assert_close(actual.to_local(), spread(whole.detach(), actual.placements).to_local())

        results, upstream, gradients = unsharded(name, arrays, options)
        given, main = tensors(arrays, DEVICE), next(iter(arrays))
        given[main] = spread(given[main], placements)
        with contextlib.nullcontext() if count is None else collectives(count):
            found = as_tuple(getattr(distributed, name)(**given, **options))
        pairs = zip(upstream, found, strict=True)
        upstream = [spread(each, result.placements) for each, result in pairs]
        # PyTorch gathers an uneven leaf's gradient to set .grad, and Gloo crashes at that on a GPU.
        wanted = torch.autograd.grad(found, [given[key] for key in gradients], upstream)
        grads = dict(zip(gradients, wanted, strict=True))
        for actual, whole in zip(found, results, strict=True):
            assert_spread(actual, whole)
        assert_spread(grads.pop(main), gradients.pop(main))
        assert_close(grads, gradients)

    line = DeviceMesh.from_group(dist.group.WORLD, DEVICE)
    square = init_device_mesh(DEVICE, (2, 2)) if dist.get_world_size() == 4 else None
    for name, arrays, options in _calls():
        # Gloo does not give DTensor what it needs to gather the others' gradients on a GPU.
        if DEVICE != "cpu" and len(differentiable(arrays)) > 1:
            continue
        classes = Shard(options["dim"] % 3)
        rows = Shard(int(classes.dim == 0))
        reduces = name == "cross_entropy" and options.get("reduction") != "none"
        check(line, [classes], name, arrays, options, 1)
        check(line, [rows], name, arrays, options, int(reduces))
        check(line, [Replicate()], name, arrays, options, 0)
        for placements in ([rows, classes], [classes, classes]) if square else ():
            check(square, placements, name, arrays, options, None)

    if DEVICE == "cpu":  # a sum over the ranks, beside arrays that lie in other ways
        _, arrays, options = CASES["picks"]
        given = {
            key: distribute_tensor(torch.tensor(array), line, [Shard(0)], src_data_rank=None)
            for key, array in arrays.items()
        }
        share = torch.tensor(arrays["logits"]) / dist.get_world_size()
        for logits in (
            DTensor.from_local(share, line, [Partial()]),
            given["logits"].redistribute(placements=[Shard(2)]),
        ):
            found = distributed.log_probs(**given | {"logits": logits}, **options)
            right = sl.log_probs(**tensors(arrays), **options)
            assert_close([each.full_tensor() for each in found], list(right))

    leaf = distribute_tensor(torch.ones(2, 6, device=DEVICE), line, [Shard(1)], src_data_rank=None)
    loss = distributed.cross_entropy(leaf.requires_grad_().tanh(), [0, 1], inplace_backward=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="must fit the whole shape"):
        distributed.softmax(leaf, bias=leaf.to_local())


def _projections(count):
    """The seeded losses, whose first few have several rows."""
    for seed in range(count):
        yield projection_cases.case(seed // 2 * 4 + seed % 2, (2, 5) if seed < 4 else None)


def check_projection(case, shares):
    at, total = dist.get_rank(), projection_cases.CLASSES
    start, end = (math.ceil(share * total) for share in shares[at : at + 2])

    def cut(key, array):
        by_class = key in ("bias", "mask") and array.shape == (total,)
        return array[start:end] if by_class or key in ("logits weight", "logits bias") else array

    own = case._replace(arrays={key: cut(key, each) for key, each in case.arrays.items()})
    given, right = own.tensors(DEVICE), case.expected()
    results = own.call(given, module=distributed, start=start, total=total)
    found = own.differentiated(results, given)
    for key, actual, whole in zip([""] * len(results) + own.trained, found, right, strict=True):
        if key == "bias" and case.arrays[key].shape != (total,):
            dist.all_reduce(actual)
        elif key in ("", "logits hidden", "temperature"):
            assert_same_on_all_ranks(actual)
        torch.testing.assert_close(actual.cpu(), cut(key, whole), rtol=1e-12, atol=1e-12)


def check_default_chunks_of_a_projection():
    """On its own, the rank with one class would take all rows at once, and the others would not."""
    torch.manual_seed(0)
    hidden, weight = torch.randn(600, 2).double(), torch.randn(6000, 2).double()
    parts = [each.to(DEVICE).requires_grad_() for each in (hidden, weight)]
    target, edges = torch.randint(6000, (600,), device=DEVICE), range(dist.get_world_size())
    start, end = [*edges, 6000][dist.get_rank() :][:2]
    own = sl.Projection(parts[0], parts[1][start:end])
    loss = distributed.cross_entropy(own, target, start=start, total=6000)
    right = sl.cross_entropy(sl.Projection(*parts), target)
    found, wanted = (torch.autograd.grad(each, parts) for each in (loss, right))
    assert_close([loss, found[0], found[1][start:end]], [right, wanted[0], wanted[1][start:end]])
    with collectives(0), pytest.raises(ValueError, match=r"linear_weight has shape \(12000,\)"):
        distributed.cross_entropy(sl.Projection(parts[0], parts[1].flatten()), target)


def check_projected_dtensors():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

    def whole(tensor):
        return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor

    def check(case, mesh, of_hidden, of_weight):
        given = case.tensors()
        layouts = {"logits hidden": of_hidden, "logits weight": of_weight, "logits bias": of_weight}
        for key, placements in layouts.items():
            if key in given and placements:
                given[key] = distribute_tensor(given[key], mesh, placements, src_data_rank=None)
        results = [*map(whole, case.call(given, module=distributed))]
        found = [*map(whole, case.differentiated(results, given))]
        torch.testing.assert_close(found, case.expected(), rtol=1e-12, atol=1e-12)

    ranks = dist.get_world_size()
    line = init_device_mesh("cpu", (ranks,))
    grids = [init_device_mesh("cpu", (rows, ranks // rows)) for rows in (1, 2)]
    for case in (projection_cases.case(seed, (2, 5)) for seed in (0, 1, 4, 5, 8, 9)):
        check(case, line, None, [Shard(0)])  # as FSDP2 holds a weight
        check(case, line, [Replicate()], [Shard(0)])
        check(case, line, [Shard(1)], [Shard(0)])
        check(case, line, [Shard(0)], None)
        for grid in grids:
            check(case, grid, [Shard(1), Replicate()], [Replicate(), Shard(0)])
            check(case, grid, [Shard(0), Shard(2)], [Shard(0), Shard(0)])
    weight = distribute_tensor(torch.ones(4, 2), line, [Shard(0)], src_data_rank=None)
    with pytest.raises(TypeError, match="linear_weight is a DTensor"):
        sl.linear_cross_entropy(torch.ones(1, 2), weight, [0])


def main():
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
    ranks = dist.get_world_size()
    uneven = [0, *(1 - 0.7**at for at in range(1, ranks)), 1]
    for shares in (uneven, [0, 0, *uneven[2:]]):
        for call in _calls():
            check_shards(*call, shares)
        for case in _projections(40 if DEVICE == "cpu" else 2):
            check_projection(case, shares)
    check_default_chunks_of_a_projection()
    check_even_shards_and_groups()
    check_bad_input()
    if ranks != 3:  # DTensor is slow to import
        check_dtensors()
    if ranks != 3 and DEVICE == "cpu":  # Gloo cannot gather DTensors on a GPU
        check_projected_dtensors()
    dist.destroy_process_group()
    print("all checks passed")


if __name__ == "__main__":
    main()
