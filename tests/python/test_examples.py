"""The examples that run on real input. Each exits with 1 unless its own comparison holds."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from effort import EFFORT

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"

pytestmark = pytest.mark.skipif(
    EFFORT < 2 or os.environ.get("HF_HUB_OFFLINE") == "1",
    reason="downloads three models, and needs SOFTLIGHT_TEST_EFFORT=2",
)


def output_of(example, *arguments):
    pytest.importorskip("transformers")
    command = [sys.executable, EXAMPLES / example, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_fine_tuning_gives_pytorchs_losses():
    output = output_of("finetune.py", "--steps", "2", "--passages", "4")
    assert "loss: fused" in output
    assert "softlight and PyTorch agree" in output


def test_distilling_gives_pytorchs_losses():
    output = output_of("gpt2_distil.py", "--steps", "2", "--passages", "2")
    assert "softlight and PyTorch agree" in output


def test_each_text_is_the_same_alone_and_in_the_batch():
    output = output_of("gpt2_sample.py", "--steps", "8")
    assert "every text is the same alone and in the batch" in output
    texts = [line for line in output.splitlines() if line.startswith("    ")]
    assert len(set(texts)) == 6
