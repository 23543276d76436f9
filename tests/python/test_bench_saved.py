"""Saved results, as Markdown and as a chart."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from softlight import cli
from softlight.bench.record import Record
from softlight.bench.results import Line, Outcome
from softlight.bench.settings import Settings


def timed(name, own, figure, target, details, **peers):
    outcomes = {each: Outcome("ok", time) for each, time in {"softlight": own, **peers}.items()}
    return Line(
        name, outcomes | {"quack": Outcome("missing")}, "share", figure, target, False, details
    )


CEILING, ELEMENTS = {"ceiling_seconds": 1e-4}, {"elements": 1000}
LINES = [
    ("gpu", timed("rows f32 10", 1.25e-4, 0.8, 0.9, CEILING, pytorch=4e-4)),
    ("gpu", timed("sparse skewed dim 1", 2e-4, 0.5, 0.45, CEILING, pytorch=0.25, pyg=2e-3)),
    ("gpu", Line("loss", {"softlight": Outcome("wrong")}, "share", target=0.9, details=CEILING)),
    ("cpu", timed("f32 (8, 8) threads 1", 1e-6, 2.0, 1.0, ELEMENTS, pytorch=3e-6, jax=2e-6)),
    ("cpu", timed("f32 (8, 8) threads 2", 1e-6, 1.2, 1.5, ELEMENTS, pytorch=1.2e-6)),
    ("sweep", timed("rows f32 7", 1.25e-4, 0.8, 0.7, CEILING)),
    ("memory", Line("peak", {"softlight": Outcome("ok", figure=1.0)}, "x logits", 1.0, 1.01, True)),
]


@pytest.fixture
def show(tmp_path, capsys):
    def run(*arguments, runs=(LINES,)):
        files = []
        for lines in runs:
            path = tmp_path / f"{len(files)}.json"
            record = Record(Settings(json=path, batch_invariant=True))
            for suite, line in lines:
                record.add(suite, line)
            record.save(complete=True)
            files += "--from", str(path)
        return cli.main(["bench", *files, *map(str, arguments)]), capsys.readouterr()

    return run


@pytest.mark.parametrize("suite", ["cpu", "switch-cpu"])
def test_a_suite_of_the_cpu_names_the_cpu(show, tmp_path, suite):
    line = timed("softmax fwd 8x8 threads 1", 1e-6, 2.0, 0.95, ELEMENTS, pytorch=2e-6)
    _, output = show(runs=[[(suite, line)]])
    machine = json.loads((tmp_path / "0.json").read_text())["machine"]
    assert f"`softlight bench {suite}` on {machine['cpu']}" in output.out


def test_markdown_tables(show):
    status, output = show()
    assert status == 0
    assert "`softlight bench sweep --batch-invariant` on " in output.out
    assert {
        "| workload | time, µs | share | target | PyTorch | PyG |",
        "| `rows f32 10` | 125.0 | **0.800** | 0.90 | 0.25 |  |",
        "| `sparse skewed dim 1` | 200.0 | 0.500 | 0.45 | 0.00040 | 0.050 |",
        "| `loss` |  | **wrong** | 0.90 |  |  |",
        "| `f32 (8, 8)` | 1.00 | JAX | 2.00 | 1.00 | PyTorch | **1.20** | 1; 1.5 |",
        "| all | 1 | 0.800 | 0.800 | `rows f32 7` | 0 |",
        "| peak | 1.00 | 1.00 x logits | at most 1.01 |",
    } <= set(output.out.splitlines())


def test_a_later_file_replaces_lines_and_filters_choose_them(show):
    again = [("gpu", timed("rows f32 10", 1e-4, 1.0, 0.9, CEILING))]
    _, output = show("gpu", "-k", "f32", runs=(LINES, again))
    assert output.out.splitlines()[4:] == ["| `rows f32 10` | 100.0 | 1.000 | 0.90 |"]


def test_the_chart_names_the_lines_their_figures_and_the_peers_that_ran(show, tmp_path):
    pytest.importorskip("matplotlib")
    assert show("--chart", tmp_path / "chart.svg")[0] == 0
    texts = set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert {"rows f32 10", "0.80", "f32 (8, 8) threads 1", "2.00", "PyG", "JAX"} <= texts
    assert not {"QuACK", "rows f32 7"} & texts


@pytest.mark.parametrize(
    ("arguments", "runs", "message"),
    [
        (["--chart", "chart.svg"], (), "give --from"),
        (["--from", "absent.json"], (), "cannot read absent.json"),
        (["--from", __file__], (), "does not hold results"),
        (["-k", "f33"], (LINES,), "matches"),
    ],
)
def test_bad_requests(show, arguments, runs, message):
    status, output = show(*arguments, runs=runs)
    assert (status, output.out) == (2, "")
    assert message in output.err


@pytest.fixture
def document(show, tmp_path):
    show()
    return json.loads((tmp_path / "0.json").read_bytes())


@pytest.fixture
def show_bytes(show, tmp_path):
    def run(content, *arguments):
        (tmp_path / "edited.json").write_bytes(content)
        return show("--from", tmp_path / "edited.json", *arguments, runs=())

    return run


def places(part):
    """Each value within `part`, as its container and its key."""
    for key, value in list(part.items() if isinstance(part, dict) else enumerate(part)):
        yield part, key
        if isinstance(value, dict | list):
            yield from places(value)


def test_any_edit_is_shown_or_refused_by_its_place(document, show_bytes):
    del document["machine"]["versions"], document["machine"]["softlight"]
    for name, suite in document["suites"].items():
        document["suites"][name] = {"lines": suite["lines"][:1]}
    edits = [None, "1", "\ud800", True, 0, -1, 1e-320, 10**400, float("inf"), float("nan"), [], {}]
    refusals = 0
    for part, key in places(document):
        before = part.copy()
        for edit in [..., *edits]:
            part[key] = edit
            if edit is ...:
                del part[key]
            status, output = show_bytes(json.dumps(document).encode())
            if status != 0 and "matches" not in output.err:
                refusals += 1
                assert (status, output.out) == (2, "")
                assert f"{key} is " in output.err or f"{key}." in output.err or key == "format"
            part.clear()
            part.update(before) if isinstance(part, dict) else part.extend(before)
    assert refusals > 500


def test_a_refusal_names_the_cause(document, show_bytes):
    def error(content):
        status, output = show_bytes(content)
        assert status == 2
        return output.err

    assert document["format"] == 1
    assert "format 2, which needs a later" in error(json.dumps(document | {"format": 2}).encode())
    assert "line 2 column 1" in error(b'{"suites": {},\n')
    assert "not JSON" in error(b"[" * 100_000)
    assert "not a JSON object" in error(b"[]")
    assert "not UTF-8 at byte 2" in error('{"µ": 0}'.encode("latin-1"))
    document["suites"]["gpu"]["lines"][1]["figure"] = "0.5"
    assert 'suites.gpu.lines.1.figure is "0.5", but must be a number or null; correct it' in error(
        json.dumps(document).encode()
    )


def test_a_chart_takes_any_name(document, show_bytes, tmp_path):
    pytest.importorskip("matplotlib")
    name = document["suites"]["gpu"]["lines"][0]["name"] = r"$\nonsense$ µ"
    assert show_bytes(json.dumps(document).encode(), "--chart", tmp_path / "chart.svg")[0] == 0
    assert name in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_text_under_an_ascii_locale(document, tmp_path, encoding):
    document["machine"]["cpu"] = "Xeon®"
    path = tmp_path / "é.json"
    path.write_text(json.dumps(document, ensure_ascii=False), encoding=encoding)
    done = subprocess.run(
        [sys.executable, "-m", "softlight", "bench", "--from", path],
        env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
        capture_output=True,
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert "on Xeon®" in done.stdout.decode()
    assert "time, µs" in done.stdout.decode()
