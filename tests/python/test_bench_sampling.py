"""The suites `sampling` and `routing`, at small sizes."""

from dataclasses import replace

import pytest
import torch

import softlight as sl
from softlight._usage import UsageError
from softlight.bench.settings import Settings
from softlight.bench.suites import sampling
from softlight.bench.timing import graph_clock

SAMPLING = [replace(w, shape=(5, 3000)) for w in sampling.SAMPLING if w.shape[0] == 1]
ROUTING = [replace(w, shape=(40, w.width)) for w in sampling.ROUTING]


def by_name(calls):
    return {name: 3e-6 if name == "peaked, arrays" else 2e-6 for name in calls}


def run(lines, device="cpu"):
    clock = graph_clock if device == "cuda" else by_name
    return list(sampling.run(lines, Settings(peers=["pytorch"]), device, clock))


def test_every_kind_of_line_is_right(device):
    for line in run(SAMPLING + ROUTING, device):
        assert {each.status for each in line.outcomes.values()} == {"ok"}, line
        assert line.met is not None


def test_the_slowest_input_counts_and_one_value_is_set_against_flat():
    plain, constant = run([SAMPLING[0], SAMPLING[-1]])
    assert (plain.figure, plain.unit) == (pytest.approx(3), "us")
    assert plain.outcomes["flat"].seconds == 2e-6
    assert (constant.figure, constant.unit, constant.target) == (1, "x flat", 2)


def test_saved_logits_are_repeated_and_set_against_flat(tmp_path, monkeypatch):
    real, seen, right = torch.randn(1, 3, 700, requires_grad=True), [], sl.sample
    torch.save(real, tmp_path / "logits.pt")
    monkeypatch.setattr(sl, "sample", lambda x, **options: seen.append(x) or right(x, **options))
    lines = {each.name: each for each in sampling.lines(Settings(logits=tmp_path / "logits.pt"))}
    (line,) = run([lines["sample bf16 (16, 700) k and p real"]])
    assert (line.figure, line.unit, line.broken) == (1, "x flat", False)
    assert torch.equal(seen[0], real[0].bfloat16().repeat(6, 1)[:16])


@pytest.mark.parametrize("saved", [None, {"logits": torch.ones(2)}, torch.ones(0, 4)])
def test_a_file_without_logits_is_refused(tmp_path, saved):
    if saved is not None:
        torch.save(saved, tmp_path / "logits.pt")
    with pytest.raises(UsageError, match=r"logits\.pt"):
        sampling.lines(Settings(logits=tmp_path / "logits.pt"))


@pytest.mark.parametrize("change", [{"seed": 1}, {"top_k": None}, {"top_p": 0.5}])
def test_another_draw_is_wrong_though_only_with_arrays(monkeypatch, change):
    right = sl.sample

    def sample(logits, **options):
        return right(logits, **options | (change if torch.is_tensor(options["top_k"]) else {}))

    monkeypatch.setattr(sl, "sample", sample)
    (line,) = run(SAMPLING[1:2])
    assert (line.outcomes["softlight"].status, line.outcomes["flat"].status) == ("wrong", "ok")


def test_another_order_of_ties_is_wrong(monkeypatch):
    right = sl.topk_softmax

    def from_the_end(x, k, **options):
        values, indices = right(x.flip(-1), k, **options)
        return values, x.shape[-1] - 1 - indices

    monkeypatch.setattr(sl, "topk_softmax", from_the_end)
    assert run(ROUTING[:1])[0].outcomes["softlight"].status == "wrong"


@pytest.mark.parametrize("workload", sampling.CPU_LINES, ids=lambda each: each.name)
def test_cpu_lines_are_right(workload):
    calls = replace(workload, shape=(2, min(workload.width, 3000))).beside_pytorch(None)
    assert [name for name, call in calls.items() if callable(call)] == ["softlight", "pytorch"]
