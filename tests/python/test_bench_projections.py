"""The suites `projections`, `divergences` and `whole-models`, at small sizes."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import softlight as sl
from softlight.bench import timing
from softlight.bench.results import Outcome
from softlight.bench.settings import Settings
from softlight.bench.suites import SUITES, cpu, projections, training, whole_models

LINES = [
    replace(each, shape=(21, 16, 99) if len(each.shape) == 3 else (21, 99))
    for each in projections.PROJECTIONS[4:] + projections.DIVERGENCES
]


@pytest.fixture
def run(device, monkeypatch):
    monkeypatch.setattr(timing, "_WALL_TURN_SECONDS", 1e-6)
    monkeypatch.setattr(projections, "_REFERENCE_ROWS", 8)
    if device == "cpu":
        monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
        monkeypatch.setattr(training, "peak", lambda call, unit: Outcome("ok", figure=0.5))
    return lambda lines, *peers: list(training.run(lines, Settings(peers=peers), device))


def test_every_line_is_right_and_judged(run):
    lines = run(LINES, "pytorch")
    assert [line.name for line in lines] == [each.name for each in LINES]
    for line in lines:
        assert {each.status for each in line.outcomes.values()} == {"ok"}, line
        assert line.at_most
        assert line.met is not None
    time, memory, frozen, _, kl, *_ = lines
    own, products, _ = (each.seconds for each in time.outcomes.values())
    assert (time.figure, time.unit) == (own / products, "x products")
    assert (list(memory.outcomes), memory.unit) == (["softlight", "pytorch"], "GiB")
    assert list(frozen.outcomes) == ["softlight"]
    assert list(kl.outcomes) == ["softlight", "ceiling", "pytorch"]
    assert kl.figure == pytest.approx(kl.outcomes["softlight"].seconds * 1e3)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(lambda x: x + 0.1, "the loss"), (lambda x: 1.1 * x - 0.1 * x.detach(), "a gradient")],
)
def test_a_wrong_result_is_not_measured(run, monkeypatch, spoil, reason):
    right = sl.cross_entropy
    monkeypatch.setattr(sl, "cross_entropy", lambda *arrays: spoil(right(*arrays)))
    for line in run(LINES[:2]):
        assert (line.outcomes["softlight"].status, line.figure) == ("wrong", None)
        assert line.outcomes["softlight"].reason.startswith(reason)


@pytest.mark.parametrize("installed", [False, True])
def test_liger_runs_where_it_is_installed(run, monkeypatch, installed):
    def liger(*, accum_dtype):
        return lambda weight, hidden, target: sl.linear_cross_entropy(hidden, weight, target)

    module = SimpleNamespace(LigerFusedLinearCrossEntropyLoss=liger) if installed else None
    monkeypatch.setitem(sys.modules, "liger_kernel.transformers.fused_linear_cross_entropy", module)
    (line,) = run(LINES[:1], "liger")
    assert list(line.outcomes) == ["softlight", "products", "liger"]
    assert line.outcomes["liger"].status == ("ok" if installed else "missing")


def tiny(step):
    sizes = {"vocab_size": 99, "hidden_size": 16, "intermediate_size": 16, "head_dim": 8}
    config = dict(step.config) | sizes | {"num_hidden_layers": 2}
    return replace(step, shape=(2, 9), config=tuple(config.items()))


def test_whole_models_are_checked_and_judged(run):
    lines = run([tiny(each) for each in whole_models.LINES if not each.compiled])
    assert [line.unit for line in lines] == ["x as fast", "GiB"] * 3
    for line in lines:
        assert [each.status for each in line.outcomes.values()] == ["ok"] * 3, line
    patched, unpatched, _ = (each.seconds for each in lines[0].outcomes.values())
    assert (lines[0].figure, lines[0].at_most) == (unpatched / patched, False)
    assert not sl.torch.is_enabled()


def test_a_wrong_patch_is_not_measured(run, monkeypatch):
    def wrong(*arrays, **options):
        return 2 * sl.cross_entropy(*arrays, **options)

    monkeypatch.setattr("softlight.transformers._deferred.cross_entropy", wrong)
    (line,) = run([tiny(whole_models.LINES[0])])
    assert (line.outcomes["softlight"].status, line.figure) == ("wrong", None)


def test_the_cpu_line_is_beside_pytorch_alone(monkeypatch):
    monkeypatch.setattr(cpu, "host_clock", lambda calls: dict(zip(calls, (1, 4), strict=True)))
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    workload = next(w for w in SUITES["cpu"].workloads(Settings()) if w.name.startswith("kl"))
    line = cpu._line(replace(workload, shape=(3, 99)), None, 1)
    assert (list(line.outcomes), line.figure, line.met) == (["softlight", "pytorch"], 4, True)
