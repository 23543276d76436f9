"""KL of two Projections on real input. The example exits with 1 unless it is PyTorch's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "gpt2_distil.py"


@pytest.mark.skipif(
    int(os.environ.get("SOFTLIGHT_TEST_EFFORT", "1")) < 2
    or os.environ.get("HF_HUB_OFFLINE") == "1",
    reason="downloads GPT-2 and DistilGPT2, and needs SOFTLIGHT_TEST_EFFORT=2",
)
def test_distilling_gives_pytorchs_losses():
    pytest.importorskip("transformers")
    done = subprocess.run(
        [sys.executable, EXAMPLE, "--steps", "2", "--passages", "2"],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "softlight and PyTorch agree" in done.stdout
