import gc
import os
import re

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

# Inductor's scalar code compiles sooner. A process keeps its first choice, so this holds for all.
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "0"

# At Python's own threshold, collections take a seventh of the time of tests that trace graphs.
gc.set_threshold(50_000)

settings.register_profile(
    "softlight",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("softlight")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["numpy", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def put(request):
    """Turns a NumPy array or a CPU tensor into an array of each library and device."""
    if request.param == "numpy":
        return np.asarray
    return lambda array: torch.as_tensor(array).to(request.param)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def pytest_collection_finish():
    gc.freeze()  # what the imports made stays to the end


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


def _refuse_skip(report):
    """Under SOFTLIGHT_REQUIRE_GPU=1, fails a skip for want of a GPU, CuPy or JAX."""
    if os.environ.get("SOFTLIGHT_REQUIRE_GPU") == "1" and isinstance(report.longrepr, tuple):
        reason = report.longrepr[2]
        if re.search(r"no CUDA|'(cupy|jax)'", reason):
            report.outcome = "failed"
            report.longrepr = f"SOFTLIGHT_REQUIRE_GPU is 1. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))
