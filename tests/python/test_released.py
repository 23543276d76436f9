"""Programs written against a release keep working, and what they stored still opens.

tests/released has a folder of records for each release, and the same tests for C and C++.
"""

import inspect
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import interfaces
import softlight as sl
from exported import results_and_gradients
from reference import assert_close, f64
from softlight import cli

RECORDS = Path(__file__).resolve().parents[1] / "released"


def recorded(pattern):
    paths = sorted(RECORDS.glob(f"*/{pattern}"))
    assert paths, f"no {pattern} in {RECORDS}"
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(RECORDS)))


def lines(path):
    return path.read_text(encoding="utf-8").splitlines()


def takes_the_calls_of(today, released):
    """Each is a list of parameters in brackets."""
    new, old = (
        inspect.signature(eval(f"lambda {text[1:-1]}: 0")).parameters for text in (today, released)
    )
    by_place = [name for name, each in old.items() if each.kind < each.KEYWORD_ONLY]
    added = [each for name, each in new.items() if name not in old]

    def is_kept(before):
        after = new.get(before.name)
        return (
            after is not None
            and after.kind in (before.kind, after.POSITIONAL_OR_KEYWORD)
            and before.default in (before.empty, after.default)
        )

    return (
        list(new)[: len(by_place)] == by_place
        and all(map(is_kept, old.values()))
        and all(each.default is not each.empty or each.kind is each.VAR_KEYWORD for each in added)
    )


@pytest.mark.parametrize(
    ("today", "verdict"),
    [
        ("(x, dim=-1, more=0, *, first=0, out=None, scale=1.0)", True),
        ("(x=None, dim=-1, scale=1.0, out=None)", True),
        ("(x, more=0, dim=-1, *, scale=1.0, out=None)", False),
        ("(x, *, dim=-1, scale=1.0, out=None)", False),
        ("(x, /, dim=-1, *, scale=1.0, out=None)", False),
        ("(x, dim=0, *, scale=1.0, out=None)", False),
        ("(x, dim=-1, *, scale=1.0)", False),
        ("(x, dim=-1, *, scale=1.0, out=None, more)", False),
    ],
)
def test_only_additions_pass_for_the_same_signature(today, verdict):
    assert takes_the_calls_of(today, "(x, dim=-1, *, scale=1.0, out=None)") is verdict


@recorded("signatures.txt")
def test_python_names_and_signatures(path):
    today = interfaces.signatures()
    for line in lines(path):
        name = line.partition("(")[0]
        assert name in today
        if released := line.removeprefix(name):
            assert takes_the_calls_of(today[name], released), f"{line} is now {today[name]}"


@recorded("flags.txt")
def test_command_line_flags(path):
    assert set(lines(path)) <= set(interfaces.flags())


@recorded("bench_names.txt")
def test_names_of_suites_and_peers(path):
    suites, peers = lines(path)
    assert cli.main(["bench", *suites.split(), "--peers", peers, "--list"]) == 0


@recorded("schemas.txt")
def test_operator_schemas(path):
    """An operator may gain arguments at its end, with defaults."""
    today = list(map(torch._C.parse_schema, interfaces.schemas()))
    for released in map(torch._C.parse_schema, lines(path)):
        assert any(each.is_backward_compatible_with(released) for each in today), str(released)


def load(path):
    sl.torch.define_operators()
    extras = {"expected.json": ""}
    return torch.export.load(path, extra_files=extras), json.loads(extras["expected.json"])


@recorded("*.pt2")
def test_exported_programs_run_and_differentiate(path):
    program, expected = load(path)
    actual = results_and_gradients(program.module(), program.example_inputs[0])
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted, like=torch.zeros(0))  # the inputs are f32


@recorded("schemas.txt")
def test_the_exported_programs_use_every_operator(path):
    programs = [load(each)[0] for each in path.parent.glob("*.pt2")]
    targets = {node.target for program in programs for node in program.graph.nodes}
    used = {target.name() for target in targets if hasattr(target, "name")}
    assert {line.partition("(")[0] for line in lines(path)} <= used


@recorded("index_*.pickle")
def test_pickled_indices(path):
    prepared, index, _ = pickle.loads(path.read_bytes())
    assert type(prepared) is sl.PreparedIndex
    weights = np.arange(1.0, len(index) + 1)
    library = torch if torch.is_tensor(index) else np
    y = sl.segment_softmax(library.asarray(np.log(weights)), index=prepared)
    ids = np.asarray(index.tolist())
    assert_close(y, weights / np.bincount(ids, weights)[ids])


@recorded("pattern_*.pickle")
def test_pickled_patterns(path):
    prepared, x, dim = pickle.loads(path.read_bytes())
    assert type(prepared) is sl.PreparedPattern
    scores, y = (
        each.to_dense() if torch.is_tensor(each) else each.toarray()
        for each in (x, prepared.softmax(x))
    )
    weights = np.exp(f64(scores)) * (f64(scores) != 0)
    assert_close(y, weights / weights.sum(dim, keepdims=True).clip(1e-100))


@recorded("bench.json")
def test_benchmark_results(path, capsys, tmp_path):
    def rows(table):
        return [set(line.strip("| ").split(" | ")) for line in table if line.startswith("| `")]

    assert cli.main(["bench", "--from", str(path)]) == 0
    today, released = rows(capsys.readouterr().out.splitlines()), lines(path.with_suffix(".md"))
    assert today
    assert all(old <= new for old, new in zip(rows(released), today, strict=True))
    assert cli.main(["bench", "--from", str(path), "--chart", str(tmp_path / "chart.svg")]) == 0
