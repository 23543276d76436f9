"""The sparse and loss lines: their arrays, their ceilings and the check of their results."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from softlight.bench import peers, workloads
from softlight.bench.accuracy import reference_for
from softlight.bench.arrays import Buffers
from softlight.bench.ceiling import Ceilings
from softlight.bench.measure import measure
from softlight.bench.settings import Settings
from softlight.bench.suites import memory, scaling
from softlight.bench.suites.shares import shares

LINES = {line.name: line for line in workloads.gpu_table() if line.loss or line.sparsity}


def small(line):
    if line.loss:
        return replace(line, shape=(40, line.shape[1] // 100))
    sparsity = replace(line.sparsity, entries=line.sparsity.entries >> 12)
    return replace(line, shape=(512, 512, *line.shape[2:]), sparsity=sparsity)


def seconds_each(seconds):
    return lambda calls: dict.fromkeys(calls, seconds)


@pytest.mark.parametrize(
    ("name", "least_bytes"),
    [
        ("loss bf16 (4096, 128256)", 4096 * (128256 * 6 + 16)),
        ("entropy bf16 (8192, 50257)", 8192 * 50257 * 2),
        ("sparse uniform dim 0", 2**24 * 16),
        ("sparse back skewed dim 1", 2**24 * 20),
        ("sparse skewed 8 heads", 2**22 * 72),
    ],
)
def test_least_bytes(name, least_bytes):
    line = LINES[name]
    assert line.elements * sum(line.traffic) * (2 if line.loss else 4) == pytest.approx(
        least_bytes, 1e-9
    )


def test_a_read_only_ceiling_is_the_best_of_a_sum_and_an_addition():
    line = replace(LINES["entropy bf16 (8192, 50257)"], shape=(3, 1024))
    assert Ceilings(Buffers("cpu"), seconds_each(1.0)).seconds(line) == {"add": 1.0, "sum": 1.0}


def test_a_sparse_ceiling_is_the_best_of_every_stream():
    streams = Ceilings(Buffers("cpu"), seconds_each(1.0)).seconds(
        small(LINES["sparse uniform dim 1"])
    )
    assert set(streams) == {"add", "copy", "negate"}


def test_a_skewed_pattern_has_all_its_entries_and_a_hub():
    (x,) = Buffers("cpu").case(small(LINES["sparse skewed dim 1"])).inputs
    rows, columns = x.indices()
    assert len(rows) == 4096
    assert (rows * 512 + columns).diff().min() > 0
    assert rows.bincount()[0] > 30 * rows.bincount().median()


@pytest.mark.parametrize("name", LINES)
def test_each_line_is_checked_and_timed_eagerly(device, name):
    names = ["pytorch", "pyg", "cudnn"]
    libraries = peers.contenders(peers.GPU_PEERS, names)
    (line,) = shares([small(LINES[name])], libraries, device, seconds_each(1.0), seconds_each(4.0))
    statuses = [line.outcomes[each].status for each in ("softlight", *names)]
    assert statuses == ["ok", "ok", "ok" if "sparse" in name else "refused", "refused"], line
    assert line.figure == pytest.approx(0.25, rel=0.01)


def test_the_cpu_losses_are_checked_beside_pytorch():
    lines = [line for line in workloads.cpu_table() if line.loss and line.threads == 1]
    assert [line.target for line in lines] == [1.5, 1.5, 1.5, 1.0, 1.0]
    for line in lines:
        libraries = peers.contenders(peers.CPU_PEERS, ["pytorch"])
        outcomes = measure(Buffers("cpu").case(line), libraries, seconds_each(1.0))
        assert [outcome.reason for outcome in outcomes.values()] == ["", ""], line.name


@pytest.mark.parametrize(
    "name", ["sparse uniform dim 0", "sparse back skewed 8 heads", "loss bf16 (8192, 50257)"]
)
def test_the_compiled_peer_traces_each_kind_of_line(name, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    own, compiled = peers.contenders(peers.GPU_PEERS, ["compile"])
    libraries = [own, replace(compiled, modules=())]
    (line,) = shares([small(LINES[name])], libraries, "cpu", seconds_each(1.0), seconds_each(1.0))
    assert line.outcomes["compile"].status == "ok", line.outcomes["compile"].reason


@pytest.mark.parametrize("name", [name for name in LINES if "50257" in name or "heads" in name])
def test_the_check_sees_a_slip_in_any_result(name):
    case = Buffers("cpu").case(small(LINES[name]))
    reference, found = reference_for(case), peers.OWN.prepare(case)()
    results = [each.detach() for each in found] if case.workload.loss else [found.values()]
    for at, result in enumerate(results):
        slipped = result * (1.02 if result.dtype == torch.bfloat16 else 1.0002)
        assert "times the bound" in reference.fault(*results[:at], slipped, *results[at + 1 :])
    if case.workload.sparsity:
        assert "pattern" in reference.fault(found.transpose(0, 1))


def test_scaling_lines_are_ratios_to_the_plain_line():
    def clock(calls):  # a second an entry, and half of that when prepared
        call = calls["softlight"]
        return {"softlight": call()._nnz() / (2 if hasattr(call.func, "__self__") else 1)}

    lines = list(scaling.run([*map(small, scaling.LINES[:3])], Settings(), "cpu", clock))
    assert [(line.figure, line.met) for line in lines] == [(0.5, True), (10, True), (10, True)]


@pytest.mark.gpu
def test_a_loss_needs_one_gradient_or_none():
    lines = [replace(line, shape=(256, 32000)) for line in memory.LINES]
    ordinary, in_place = memory.run(lines, Settings(peers=["pytorch"]))
    assert 1 <= ordinary.figure <= 1.01 < ordinary.outcomes["pytorch"].figure
    assert in_place.figure <= 0.01
