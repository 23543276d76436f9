"""The switch's suites: how they judge a result, and what they time."""

import itertools
import os
from dataclasses import replace

import pytest
from torch.nn import functional

import softlight as sl
from softlight.bench.settings import Settings
from softlight.bench.suites import SUITES, switch

LINES = SUITES["switch-cpu"].workloads(Settings())
LOSS = next(each for each in LINES if each.loss and each.train and not each.loss.per_row)
LOSS = replace(LOSS, dtype="f32", shape=(4, 6, 20, 20), channels_last=True)


@pytest.fixture
def turns(monkeypatch):
    """Three rounds: the switch is twice as fast, and the machine slows down in the second."""
    times = {"softlight": [1.0, 1.0, 5.0], "pytorch": [2.0, 10.0, 10.0]}
    monkeypatch.setattr(switch, "paired_turns", lambda calls, device: times)


def test_every_kind_of_line_is_right(device, turns):
    kinds = {(w.log, w.loss, w.train, w.channels_last, len(w.shape), w.dtype): w for w in LINES}
    for workload in kinds.values():
        shape = tuple(min(size, 30) for size in workload.shape)
        line = switch.line(replace(workload, shape=shape), device)
        assert (line.outcomes["softlight"].reason, line.figure) == ("", 2.0), line.name


@pytest.mark.parametrize(
    ("own", "pytorchs", "status"),
    [
        (0.0, [0.1], "ok"),  # however far PyTorch is from the truth
        (0.1, [0.001, 0.0, -0.08], "ok"),  # as PyTorch is, now and then
        (0.1, [0.0, 0.01], "wrong"),
        (0.001, [0.0], "wrong"),
    ],
)
def test_a_line_is_wrong_beyond_its_bound_and_pytorchs_error(
    monkeypatch, turns, own, pytorchs, status
):
    right, slips = functional.cross_entropy, itertools.cycle(pytorchs)

    def slipping(*arrays, **options):
        return right(*arrays, **options) * (1 + (own if sl.torch.is_enabled() else next(slips)))

    monkeypatch.setattr(functional, "cross_entropy", slipping)
    line = switch.line(LOSS, "cpu")
    assert (line.outcomes["softlight"].status, line.met) == (status, status == "ok")


def test_a_line_times_both_states_and_restores_the_switch(device):
    sl.torch.stats(reset=True)
    line = switch.line(LOSS, device)
    own, theirs = (outcome.seconds for outcome in line.outcomes.values())
    assert line.figure == pytest.approx(theirs / own, rel=0.5)
    assert sum(sl.torch.stats()["cross_entropy"].values()) > 4
    assert not sl.torch.is_enabled()


def test_cpu_lines_run_in_a_process_with_its_own_settings():
    before = dict(os.environ)
    (line,) = SUITES["switch-cpu"].run([LOSS], Settings())
    assert (line.broken, dict(os.environ)) == (False, before)
