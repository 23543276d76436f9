"""Sampling on real input. The example exits with 1 unless each text is the same alone."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "gpt2_sample.py"


@pytest.mark.skipif(
    int(os.environ.get("SOFTLIGHT_TEST_EFFORT", "1")) < 2
    or os.environ.get("HF_HUB_OFFLINE") == "1",
    reason="downloads GPT-2, and needs SOFTLIGHT_TEST_EFFORT=2",
)
def test_each_text_is_the_same_alone_and_in_the_batch():
    pytest.importorskip("transformers")
    done = subprocess.run(
        [sys.executable, EXAMPLE, "--steps", "8"], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "every text is the same alone and in the batch" in done.stdout
    texts = [line for line in done.stdout.splitlines() if line.startswith("    ")]
    assert len(set(texts)) == 6
