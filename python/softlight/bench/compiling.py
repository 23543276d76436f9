"""Makes softlight compile kernels in other processes, and watches its disk cache."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

from softlight.bench.accuracy import reference_for
from softlight.bench.arrays import DTYPES, Buffers
from softlight.bench.peers import COMPILED
from softlight.bench.peers.library import Prepare
from softlight.bench.peers.own import OWN
from softlight.bench.processes import fresh_processes
from softlight.bench.results import Outcome
from softlight.bench.workloads import Workload

# A process may need this many bytes, or for a large line this many times its largest array.
_PROCESS_BYTES, _PROCESS_ARRAYS = 4 << 30, 6
_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


@dataclass(frozen=True)
class FirstCall:
    outcome: Outcome
    new_entries: int  # the files that the disk cache gained


def cache_environment(folder: Path) -> dict[str, str]:
    return {"SOFTLIGHT_CACHE_DIR": str(folder), "SOFTLIGHT_CACHE_MB": "4096"}  # nothing is evicted


def cache_entries(folder: Path) -> int:
    return sum(path.is_file() for path in folder.rglob("*"))


def call_each_once(
    workloads: Sequence[Workload],
    device: str,
    jobs: int,
    environment: Mapping[str, str],
    prepare: Prepare = OWN.prepare,
) -> list[Outcome]:
    """Fills the disk cache from up to `jobs` processes, and gives the failures."""
    if device == "cuda":
        torch.cuda.empty_cache()
        largest = max(each.elements * DTYPES[each.dtype].itemsize for each in workloads)
        needed = max(_PROCESS_BYTES, _PROCESS_ARRAYS * largest)
        jobs = min(jobs, max(torch.cuda.mem_get_info()[0] // needed, 1))
    # Neighbouring lines often share a kernel, so keep them together. Short runs balance the load.
    size = -(-len(workloads) // (4 * jobs))
    runs = [workloads[start : start + size] for start in range(0, len(workloads), size)]
    with fresh_processes(jobs, environment) as children:
        pending = [children.submit(_call_each, prepare, run, device) for run in runs]
        return [failure for failures in pending for failure in failures.result()]


def _call_each(prepare: Prepare, workloads: Sequence[Workload], device: str) -> list[Outcome]:
    buffers = Buffers(device)
    failures = []
    for workload in workloads:
        try:
            prepare(buffers.case(workload))()
        except Exception as error:
            failures.append(Outcome.from_error(error))
        if device == "cuda" and torch.cuda.memory_reserved() > _PROCESS_BYTES // 2:
            torch.cuda.empty_cache()
    return failures


@contextmanager
def compiled_peer_ahead(workloads: Sequence[Workload], device: str, jobs: int) -> Iterator[None]:
    """In this block, `torch.compile` finds these lines in a cache that `jobs` processes filled."""
    if jobs == 1 or not workloads:
        yield
        return
    with TemporaryDirectory() as folder, patch.dict(os.environ, dict.fromkeys(_CACHES, folder)):
        environment = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
        call_each_once(workloads, device, jobs, environment, COMPILED.prepare)
        # The processes autotuned while sharing the GPU, so discard their choices.
        for choice in list(Path(folder).rglob("*.best_config")):
            choice.unlink()
        yield


def first_calls(workloads: Sequence[Workload], device: str, cache: Path) -> list[FirstCall]:
    """Each workload's first call in one fresh process, until its result is ready."""
    with fresh_processes(1, cache_environment(cache)) as child:
        return [child.submit(_first_call, each, device, cache).result() for each in workloads]


def _first_call(workload: Workload, device: str, cache: Path) -> FirstCall:
    synchronize = torch.get_device_module(device).synchronize
    case = Buffers(device).case(workload)
    call = OWN.prepare(case)
    entries = cache_entries(cache)
    synchronize()
    start = time.perf_counter()
    call()
    synchronize()
    seconds = time.perf_counter() - start
    fault = reference_for(case).fault(case.out)
    outcome = Outcome("wrong", reason=fault) if fault else Outcome("ok", seconds)
    return FirstCall(outcome, cache_entries(cache) - entries)
