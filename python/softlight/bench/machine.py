"""The hardware and the versions behind a run's figures."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

import torch

from softlight import _core

_PACKAGES = (
    "numpy",
    "triton",
    "liger-kernel",
    "quack-kernels",
    "flashinfer-python",
    "torch-geometric",
    "onnxruntime",
    "jax",
    "scipy",
)


def describe() -> dict[str, object]:
    versions = {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda,
    }
    for package in _PACKAGES:
        versions[package] = next(
            (found.version for found in metadata.distributions(name=package)), None
        )
    return {
        "system": platform.platform(),
        "cpu": cpu_name(),
        "cpus": os.cpu_count(),
        "gpu": gpu_name(),
        "softlight": {name: value for name, value, _ in _core.info()},
        "versions": versions,
    }


def gpu_name() -> str | None:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    text = listing.read_text(encoding="utf-8", errors="replace") if listing.exists() else ""
    model = re.search(r"^model name\s*: (.*)$", text, re.MULTILINE)
    return model[1] if model else platform.processor() or platform.machine()
