"""Real models' shapes and the mixed sweep: their draws, their ceilings and their checks."""

import math
import re
import statistics
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
import torch

from softlight.bench import models, peers
from softlight.bench.accuracy import reference_for
from softlight.bench.arrays import Buffers
from softlight.bench.measure import measure
from softlight.bench.settings import Settings
from softlight.bench.suites import SUITES, shares
from softlight.bench.workloads import Attention, Loss, Workload

TABLE = {line.name: line for line in models.table()}
PLAIN = Workload("", "f32", (40, 24, 70), attention=Attention(), train=True)
SCORE_OPTIONS = [
    {"scale": 0.125},
    {"temperature": 0.7},
    {"softcap": 3.0},
    {"sink": 1.0},
    {"causal": True},
    {"lengths": True},
    {"mask": 1},
    {"full_bias": True},
]
LOSS_OPTIONS = [{"label_smoothing": 0.1}, {"z_loss": 0.01}, {"weighted": True}]


def small(line):
    if line.sparsity:
        return replace(line, shape=(256, 256, 8), sparsity=replace(line.sparsity, entries=4096))
    first, *others = line.shape
    most = 5000 if len(others) == 1 else 21
    return replace(line, shape=(min(first, 6), *(min(size, most) for size in others)))


def seconds_each(seconds):
    return lambda calls: dict.fromkeys(calls, seconds)


@pytest.fixture
def traced_peer(monkeypatch):
    """`torch.compile`, without generating code."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    monkeypatch.setattr(shares, "COMPILED", replace(peers.COMPILED, modules=()))
    return shares.COMPILED


@pytest.mark.parametrize(
    ("name", "least_bytes"),
    [
        ("loss 2 classes", 2**24 * (3 * 8 + 2 * 8)),
        ("loss 19 classes", 2**22 * (3 * 38 + 2 * 8)),
        ("picks 64", 2048 * (6 * 151936 + 2 * 64 * 8)),
        ("swin bias train", 8192 * 4 * 49 * 49 * 2 * 5),
        ("unimol train", 128 * 64 * 123 * 123 * 2 * 7),
        ("vit causal", 256 * 12 * 197 * 197 * 2 * 1.5),
        ("gemma softcap train", 2**27 * 2 * 3.5),
        ("background cut", 2**20 * 91 * 2 * 2),
        ("gat unsorted", 2**22 * (2 * 32 + 8)),
    ],
)
def test_least_bytes(name, least_bytes):
    line = TABLE[name]
    moved = line.elements * sum(line.traffic) * (4 if line.dtype == "f32" else 2)
    assert moved == pytest.approx(least_bytes, 1e-9)


@pytest.mark.parametrize("options", [{}, {"causal": True}])
def test_a_ceiling_reads_what_is_included(options):
    line = replace(PLAIN, shape=(64, 100, 200), attention=Attention(lengths=True, **options))
    included = Buffers("cpu").case(line).included().expand(line.shape)
    assert line.traffic[0] == pytest.approx(3 * included.float().mean().item(), 0.01)


@pytest.mark.parametrize("name", TABLE)
def test_each_model_is_checked_and_replayed(device, name, traced_peer):
    libraries = [*peers.contenders(peers.GPU_PEERS, ["pytorch", "pyg"]), traced_peer]
    line = small(TABLE[name])
    (line,) = shares.shares([line], libraries, device, seconds_each(1.0), seconds_each(2.0))
    refusing = "pytorch" if "gat" in name else "pyg"
    assert line.outcomes.pop(refusing).status == "refused"
    assert [outcome.seconds for outcome in line.outcomes.values()] == [1.0] * 3, line.outcomes


@pytest.mark.parametrize("line", models.picks(), ids=lambda line: line.name)
def test_many_picks_are_checked(device, line):
    line = replace(line, shape=(min(line.shape[0], 6), line.width))
    (line,) = shares.run_table([line], Settings(peers=["pytorch"]), device, seconds_each(1.0))
    assert [outcome.seconds for outcome in line.outcomes.values()] == [1.0] * 2, line.outcomes


def test_the_sweep_draws_what_it_says():
    lines = models.mixed(0, 1200)
    assert lines[:200] == SUITES["mixed"].workloads(Settings()) != models.mixed(1, 200)
    assert all(0.7 < line.elements / 2**26 < 1.3 for line in lines)
    widths = [line.width for line in lines]
    assert min(widths) == 2
    assert 60000 < max(widths) <= 65536
    assert statistics.fmean(map(math.log2, widths)) == pytest.approx(8.5, abs=0.4)
    for half in (
        [line.width % 2 for line in lines],
        *([getattr(line, name) for line in lines] for name in ("train", "sliced")),
        [line.along_last_axis for line in lines],
    ):
        assert statistics.fmean(half) == pytest.approx(0.5, abs=0.05)
    options = [re.sub(r"/sliced\d", "", line.name).split("/")[3:] for line in lines]
    assert Counter(map(len, options)) == pytest.approx(dict.fromkeys(range(4), 300), abs=50)
    assert len({word for words in options for word in words}) == 15


def test_a_sweep_line_is_selected_by_its_name():
    lines = SUITES["mixed"].workloads(Settings(seed=3, count=40))
    assert len(lines) == 40
    assert [line for line in lines if Settings(filters=[lines[7].name]).selects(line.name)] == [
        lines[7]
    ]


def test_a_small_sweep_is_right_in_softlight_and_in_pytorch(monkeypatch):
    monkeypatch.setattr("softlight.bench.accuracy._CHUNK_ELEMENTS", 50_000)
    libraries = peers.contenders(peers.GPU_PEERS, ["pytorch"])
    for line in shares.shares(models.mixed(0, 100, 1 << 17), libraries, "cpu", seconds_each(1.0)):
        assert [outcome.reason for outcome in line.outcomes.values()] == ["", ""], line.name


@pytest.mark.parametrize(
    ("operation", "options"),
    [
        *((name, options) for name in ("softmax", "log", "loss") for options in SCORE_OPTIONS),
        *(("loss", options) for options in LOSS_OPTIONS),
    ],
    ids=str,
)
def test_the_check_sees_an_option_left_out_and_a_slip_in_any_result(operation, options):
    plain = replace(PLAIN, log=operation == "log", loss=Loss() if operation == "loss" else None)
    fields = {"loss": Loss} if options in LOSS_OPTIONS else {"attention": Attention}
    line = replace(plain, **{name: kind(**options) for name, kind in fields.items()})
    case = Buffers("cpu").case(line)
    reference, results = reference_for(case), [each.detach() for each in peers.OWN.prepare(case)()]
    assert reference.fault(*results) is None
    for at, result in enumerate(results):
        assert "the bound" in reference.fault(*results[:at], result * 1.001, *results[at + 1 :])
    inputs = case.inputs[: 2 if case.workload.loss else 1]
    without = peers.OWN.prepare(replace(case, workload=plain, inputs=inputs, keywords={}))()
    assert "the bound" in reference.fault(without[0].detach(), *results[1:])


def test_a_probability_that_rounds_to_zero_is_not_taken_for_dropped():
    line = replace(PLAIN, dtype="f16", shape=(8, 65536), attention=Attention(2.0, dropout=0.1))
    outcomes = measure(Buffers("cpu").case(line), [peers.OWN], seconds_each(1.0))
    assert outcomes["softlight"].reason == ""


def test_only_the_worst_lines_are_compiled_and_only_on_request(traced_peer, monkeypatch):
    monkeypatch.setattr(shares, "_COMPILED_LINES", 3)
    sweep, clock = models.mixed(0, 8, 1 << 17), seconds_each(1.0)
    for line in list(shares.run_mixed(sweep, Settings(), "cpu", clock)):
        assert list(line.outcomes) == ["softlight"]
    lines = list(shares.run_mixed(sweep, Settings(peers=["compile"]), "cpu", clock))
    lines.sort(key=lambda line: line.figure)
    compiled = [line.outcomes["compile"].status for line in lines[:3]]
    assert (compiled, [len(line.outcomes) for line in lines[3:]]) == (["ok"] * 3, [1] * 5)


@pytest.mark.gpu
def test_every_kind_of_line_can_be_captured():
    lines = [*map(small, TABLE.values()), *models.mixed(0, 12, 1 << 17)]
    for line in shares.run_table(lines, Settings(peers=())):
        assert line.outcomes["softlight"].reason == "", line.name
