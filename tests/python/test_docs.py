"""Runs the Python samples of the README and the manual: a page's in order, as one program.

A comment that starts with "not run", on the line above a sample, leaves that sample out.
"""

import importlib
import re
import runpy
from pathlib import Path

import pytest

import softlight.torch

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


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [*filter(program, PAGES)], ids=lambda page: page.name)
def test_samples_run(page, tmp_path, monkeypatch):
    source = program(page)
    if "import jax" in source:
        importlib.import_module("jax_support")
    if "prepare(" in source:
        monkeypatch.setenv("SOFTLIGHT_CACHE_DIR", str(tmp_path))
    softlight.torch.stats(reset=True)  # as in a new process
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!\w+:)([^)]+)", prose)
    assert [link for link in links if not leads_somewhere(link, page)] == []
