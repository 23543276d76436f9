"""softlight.distributed in real processes, over loopback. distributed_checks.py has the checks."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from effort import thorough


def torchrun(ranks, *command):
    launch = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*launch, *command],
        env=os.environ
        | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONFAULTHANDLER": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("ranks", "device"),
    [
        (2, "cpu"),
        pytest.param(3, "cpu", marks=thorough),
        pytest.param(4, "cpu", marks=thorough),
        pytest.param(2, "cuda", marks=pytest.mark.gpu),
    ],
)
def test_under_torchrun(ranks, device):
    printed = torchrun(ranks, Path(__file__).with_name("distributed_checks.py"), device)
    assert printed.count("all checks passed") == ranks


def test_the_manuals_sample(tmp_path):
    page = (Path(__file__).parents[2] / "docs/reference/distributed.md").read_text()
    sample = re.search(r"(?s)```python\n(# torchrun.*?)```", page)[1]
    (tmp_path / "train.py").write_text(sample + "print('gradient', bool(shard.grad.any()))")
    assert torchrun(2, tmp_path / "train.py").count("True") == 2
