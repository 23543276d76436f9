"""Runs the Python samples of the README and the manual: a page's in order, as one program.

A comment that starts with "not run", on the line above a sample, leaves that sample out.
The pages' links and the reference's tables of options are checked too.
"""

import importlib
import inspect
import re
import runpy
from collections import Counter
from pathlib import Path

import pytest

import softlight.torch
from effort import EFFORT

ROOT = Path(__file__).resolve().parents[2]
SAMPLE = re.compile(r"^(<!-- not run.*\n)?```python\n((?s:.*?))^```$", re.MULTILINE)


def program(page):
    """The page with all but its samples blanked, so that a traceback has its line numbers."""
    text, lines = page.read_text(), []
    for sample in SAMPLE.finditer(text):
        if not sample[1]:
            lines += [""] * (text.count("\n", 0, sample.start(2)) - len(lines))
            lines += sample[2].splitlines()
    return "\n".join(lines)


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [*filter(program, PAGES)], ids=name_of)
def test_samples_run(page, tmp_path, monkeypatch):
    source = program(page)
    if "from_pretrained(" in source and EFFORT < 2:
        pytest.skip("downloads a model, and needs SOFTLIGHT_TEST_EFFORT=2")
    if "import jax" in source:
        importlib.import_module("jax_support")
    if "prepare(" in source:
        monkeypatch.setenv("SOFTLIGHT_CACHE_DIR", str(tmp_path))
    softlight.torch.stats(reset=True)  # as in a new process
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.chdir(tmp_path)
    script = tmp_path / f"{page.stem}_samples.py"
    script.write_text(source)
    runpy.run_path(str(script), run_name="__main__")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / (path or page.name)
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!\w+:)([^)]+)", prose)
    assert [link for link in links if not leads_somewhere(link, page)] == []


def keywords(name):
    """The parameters of a public function or class that have a default."""
    parameters = inspect.signature(getattr(softlight, name)).parameters.values()
    return {each.name for each in parameters if each.default is not each.empty}


def test_the_reference_defines_each_keyword_once():
    text = "\n".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    tables = "".join(re.findall(r"(?im)^\| option \| default \|.*\n((?:\|.*\n)+)", text))
    first_cells = "".join(re.findall(r"(?m)^\|[^|]*", tables))
    rows = Counter(re.findall(r"`(\w+)`", first_cells))
    wanted = set().union(*map(keywords, softlight.__all__))
    assert {name: rows[name] for name in wanted if rows[name] != 1} == {}


def test_the_index_lists_each_calls_keywords():
    index = (ROOT / "docs/reference/README.md").read_text()
    rows = re.findall(r"(?m)^\| (`.*?) \| (yes|no) \|(.*)", index)
    assert rows
    for calls, attends, others in rows:
        listed = {"dim", "scale", "softcap", "bias", "temperature", "mask", "lengths"}
        listed |= {"sink", "causal", "window", "diagonal"} if attends == "yes" else set()
        listed |= set(re.findall(r"`(\w+)`", others))
        for name in re.findall(r"`(\w+)`", calls):
            assert keywords(name) - {"axis", "keepdims"} == listed, name
