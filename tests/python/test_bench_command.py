"""`softlight bench`, as a user meets it."""

import importlib.util
import json
import os
import signal
from dataclasses import replace

import pytest
import torch

from softlight import cli
from softlight.bench import peers
from softlight.bench.results import Line, Outcome
from softlight.bench.suites import SUITES


@pytest.fixture
def bench(capsys, tmp_path):
    """Runs `softlight bench`, and gives its status, its output and its JSON."""

    def run(*arguments):
        path = tmp_path / "results.json"
        status = cli.main(["bench", "--json", str(path), *arguments])
        return status, capsys.readouterr(), json.loads(path.read_text()) if path.exists() else None

    return run


@pytest.fixture
def script_suite(monkeypatch):
    """Has a suite yield the given lines, and call the given functions in between."""

    def script(name, *steps):
        def run(workloads, settings):
            for step in steps:
                if callable(step):
                    step()
                else:
                    yield step

        monkeypatch.setitem(SUITES, name, replace(SUITES[name], run=run, needs_gpu=False))

    return script


def share_line(name, share):
    outcomes = {"softlight": Outcome("ok", 1e-4 / share), "liger": Outcome("ok", 4e-4)}
    return Line(name, outcomes, "share", share, 0.8, details={"ceiling_seconds": 1e-4})


def test_help_names_every_suite_and_peer(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")  # or argparse may wrap a name at its hyphen
    with pytest.raises(SystemExit):
        cli.main(["bench", "--help"])
    words = capsys.readouterr().out.replace(",", " ").split()
    assert {*SUITES, *peers.PEER_NAMES} <= set(words)


def test_listing_needs_no_gpu(bench):
    status, output, _ = bench("gpu", "--list", "-k", "197", "-k", "view")
    assert status == 0
    assert output.out.splitlines()[-2:] == ["back f32 197", "view bf16 [:, :-1]"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tpu"], "no suite is named 'tpu'; choose from gpu, sweep"),
        (["cpu", "--peers", "pytorch,numpy"], "no peer is named 'numpy'"),
        (["cpu", "-k", "f33"], "no line of cpu matches"),
        (["cpu", "--json", f"{os.devnull}/results.json"], "cannot write"),
        (["cpu", "sweep"], "'sweep' needs a GPU"),
    ],
)
def test_bad_requests_are_refused_before_anything_runs(bench, monkeypatch, arguments, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, output, document = bench(*arguments)
    assert (status, output.out, document) == (2, "", None)
    assert message in output.err


def test_a_cpu_line_runs_beside_every_installed_peer(bench):
    status, output, document = bench("cpu", "-k", "(4096, 128) threads 2")
    assert (status, document["complete"]) == (0, True)
    assert document["machine"]["versions"]["torch"] == torch.__version__
    (line,) = document["suites"]["cpu"]["lines"]
    assert line["name"] in output.out
    for peer in (peer for peer in peers.CPU_PEERS if peer.name != "pyg"):  # it has no dense call
        installed = all(map(importlib.util.find_spec, peer.modules))
        assert line["outcomes"][peer.name]["status"] == ("ok" if installed else "missing")
    own, *others = (each["seconds"] for each in line["outcomes"].values() if each["seconds"])
    assert line["figure"] == min(others) / own


def test_a_wrong_result_is_loud_and_fails_the_run(bench, script_suite):
    wrong = Line("rows f32 10", {"softlight": Outcome("wrong", reason="it is off")}, "share")
    script_suite("gpu", wrong, share_line("view bf16 [:, :-1]", 0.5))
    status, output, document = bench("gpu")
    assert (status, document["complete"]) == (1, True)
    for stream in (output.out, output.err):
        assert "softlight WRONG on rows f32 10: it is off" in stream
    assert "view bf16 [:, :-1] 100.0 us 200.0 us ! 0.500 0.8 0.250" in " ".join(output.out.split())


@pytest.mark.parametrize("suite", SUITES)
def test_a_wrong_line_counts_as_a_missed_target(bench, script_suite, suite):
    wrong = Line("rows f32 10", {"softlight": Outcome("wrong", reason="it is off")}, "share")
    script_suite(suite, wrong, share_line("rows f32 11", 0.9))
    _, output, document = bench(suite)
    assert "1 of 2 lines reach their target" in output.out
    assert [line["met"] for line in document["suites"][suite]["lines"]] == [False, True]


def test_a_terminated_sweep_still_reports(bench, script_suite):
    lines = [share_line(f"rows f32 {width}", width / 100) for width in range(70, 100)]
    script_suite("sweep", *lines, lambda: signal.raise_signal(signal.SIGTERM), lines[0])
    status, output, document = bench("sweep")
    assert (status, document["complete"]) == (130, False)
    assert len(document["suites"]["sweep"]["lines"]) == 30
    assert document["suites"]["sweep"]["summary"]["all"]["worst_line"] == "rows f32 70"
    assert "cut short" in output.out
    assert "rows f32 71" in output.out
    assert "rows f32 99" not in output.out


def test_results_are_on_disk_while_the_run_goes_on(bench, script_suite, monkeypatch, tmp_path):
    monkeypatch.setattr("softlight.bench.record._SAVE_EVERY_SECONDS", 0)
    seen = []
    script_suite(
        "gpu",
        share_line("first", 0.9),
        lambda: seen.append(json.loads((tmp_path / "results.json").read_text())),
    )
    assert bench("gpu")[0] == 0
    assert [line["name"] for line in seen[0]["suites"]["gpu"]["lines"]] == ["first"]
    assert not seen[0]["complete"]
