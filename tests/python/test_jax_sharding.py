"""Sharded arrays under plain `jit`. The checks are in jax_sharded.py."""

import os
import subprocess
import sys
from pathlib import Path

from effort import EFFORT
from jax_support import QUICK

# One kind of mesh for each family. With no names given, the script runs every check on both kinds.
USUAL = ["plain-Auto", "broadcast_options-Explicit", "attention-Auto", "vmap-Explicit"]
USUAL += ["losses-Auto", "selections_and_segments-Explicit", "after_a_reshape"]


def test_on_four_devices():
    options = QUICK | {"xla_force_host_platform_device_count": 4}
    flags = " ".join(f"--{name}={value}".lower() for name, value in options.items())
    done = subprocess.run(
        [
            sys.executable,
            Path(__file__).with_name("jax_sharded.py"),
            *(USUAL if EFFORT < 2 else []),
        ],
        env=os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.split()[-1] == "after_a_reshape"
