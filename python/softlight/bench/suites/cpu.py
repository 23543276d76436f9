"""The CPU table. Each thread count gets a process of its own, pinned to that many cores."""

import itertools
from collections.abc import Iterator, Sequence

import torch

from softlight.bench.arrays import Buffers
from softlight.bench.measure import measure
from softlight.bench.peers import CPU_PEERS, contenders
from softlight.bench.processes import fresh_processes, separate_cores
from softlight.bench.results import Line, speed_over_peers
from softlight.bench.settings import Settings
from softlight.bench.timing import host_clock
from softlight.bench.workloads import Workload


def run(workloads: Sequence[Workload], settings: Settings) -> Iterator[Line]:
    for threads, group in itertools.groupby(workloads, lambda workload: workload.threads):
        # The first core tends to serve the interrupts.
        cores = separate_cores()[-threads:]
        sizes = dict.fromkeys(("OMP_NUM_THREADS", "PJRT_NPROC"), str(threads))  # of thread pools
        with fresh_processes(1, sizes | {"JAX_PLATFORMS": "cpu"}, cores) as child:
            for workload in group:
                yield child.submit(_line, workload, settings.peers, len(cores)).result()


def _line(workload: Workload, peers: Sequence[str] | None, cores: int) -> Line:
    torch.set_num_threads(workload.threads)  # softlight runs tensors on PyTorch's threads
    outcomes = measure(Buffers("cpu").case(workload), contenders(CPU_PEERS, peers), host_clock)
    return Line(
        workload.name,
        outcomes,
        "speed-up",
        figure=speed_over_peers(outcomes),
        target=workload.target,
        details={"elements": workload.elements, "pinned_cores": cores},
    )
