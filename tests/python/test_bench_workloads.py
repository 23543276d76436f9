"""The benchmark measures the workloads that it names."""

import pytest
import torch

from softlight.bench import workloads
from softlight.bench.arrays import Buffers
from softlight.bench.ceiling import Ceilings
from softlight.bench.settings import Settings
from softlight.bench.suites import SUITES
from softlight.bench.workloads import Workload

TABLE = {workload.name: workload for workload in workloads.gpu_table()}


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "dim", "backward", "target"),
    [
        ("rows bf16 10", "bf16", (13421772, 10), -1, False, 0.85),
        ("back f32 50257", "f32", (2670, 50257), -1, True, 0.93),
        ("rows f64 1024", "f64", (65536, 1024), -1, False, 0.97),
        ("few f32 (1, 151936)", "f32", (1, 151936), -1, False, 0.40),
        ("axis f32 (8192, 8192) dim 0", "f32", (8192, 8192), 0, False, 0.80),
        ("axis bf16 (256, 4096, 64) dim 1", "bf16", (256, 4096, 64), 1, False, 0.82),
    ],
)
def test_table_lines_mean_their_names(name, dtype, shape, dim, backward, target):
    assert TABLE[name] == Workload(name, dtype, shape, dim, backward=backward, target=target)


@pytest.mark.parametrize(
    ("suite", "count"),
    [
        ("gpu", 65),
        ("sweep", 1600),
        ("models", 15),
        ("mixed", 200),
        ("picks", 4),
        ("overheads", 15),
        ("scaling", 4),
        ("projections", 8),
        ("divergences", 6),
        ("sampling", 45),
        ("routing", 5),
        ("cpu", 50),
    ],
)
def test_every_line_has_a_name_of_its_own(suite, count):
    names = [workload.name for workload in SUITES[suite].workloads(Settings())]
    assert len(names) == len(set(names)) == count


def test_sweep_is_seeded_and_covers_the_range():
    widths = workloads.sweep_widths(0)
    assert widths == workloads.sweep_widths(0) != workloads.sweep_widths(1)
    assert {width.bit_length() for width in widths} >= set(range(2, 19))
    assert 2 <= widths[0] < widths[-1] <= 262144
    assert 70 < sum(width % 2 for width in widths) < 130


def test_sweep_passes_batch_invariant_on():
    lines = SUITES["sweep"].workloads(Settings(batch_invariant=True))
    assert {(line.batch_invariant, line.target) for line in lines} == {(True, 0.70)}


def test_filters_match_whole_words():
    def selected(*filters):
        return [name for name in TABLE if Settings(filters=filters).selects(name)]

    assert selected("rows f32 10") == ["rows f32 10"]
    assert selected("f64", "[:, :-1]") == ["rows f64 1024", "view bf16 [:, :-1]"]
    assert selected() == list(TABLE)


def test_a_sliced_input_is_a_view():
    assert TABLE["view bf16 [:, :-1]"].sliced
    case = Buffers("cpu").case(Workload("", "f32", (3, 4, 5), sliced=True))
    assert (case.inputs[0].shape, case.inputs[0].stride()) == ((3, 4, 5), (25, 5, 1))
    assert case.out.is_contiguous()
    (x,) = Buffers("cpu").case(Workload("", "f32", (3, 4, 5), sliced=True, sliced_dim=2)).inputs
    assert (x.shape, x.stride()) == ((3, 4, 5), (24, 6, 1))


def test_a_backward_case_has_a_real_output_and_an_unrelated_gradient():
    buffers = Buffers("cpu")
    grad, y = buffers.case(Workload("", "f64", (64, 9), dim=0, log=True, backward=True)).inputs
    torch.testing.assert_close(y.exp().sum(0), torch.ones(9, dtype=torch.float64))
    assert not torch.equal(grad, buffers.take("x", "f64", (64, 9)))


def test_ceiling_moves_the_least_bytes_and_is_shared_by_like_sizes():
    timed = []

    def clock(calls):  # a second an element
        timed.append(list(calls))
        return {name: float(call().numel()) for name, call in calls.items()}

    ceilings = Ceilings(Buffers("cpu"), clock)
    assert ceilings.seconds(Workload("", "f32", (64, 1024))) == {"copy": 65536, "negate": 65536}
    assert ceilings.seconds(Workload("", "f32", (6553, 10))) == {"copy": 65530, "negate": 65530}
    assert ceilings.seconds(Workload("", "f32", (64, 1024), backward=True)) == {"add": 65536}
    assert ceilings.seconds(Workload("", "f32", (60, 1024)))["copy"] == 61440
    assert timed[::2] == timed[1::2] == [["copy", "negate"], ["add"], ["copy", "negate"]]


def test_ceiling_is_measured_until_two_runs_agree():
    times = iter([105.0, 88.0, 89.0, 1.0])
    ceilings = Ceilings(Buffers("cpu"), lambda calls: {"add": next(times)})
    assert ceilings.seconds(Workload("", "f32", (64, 1024), backward=True)) == {"add": 88.0}
