"""The CPU table. Each thread count gets a process of its own, pinned to that many cores."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from softlight.bench.arrays import Buffers
from softlight.bench.contests import Contest
from softlight.bench.measure import measure, timed
from softlight.bench.peers import CPU_PEERS, contenders
from softlight.bench.processes import fresh_processes, separate_cores
from softlight.bench.results import Line, speed_over_peers
from softlight.bench.settings import Settings
from softlight.bench.suites import projections, sampling
from softlight.bench.timing import host_clock
from softlight.bench.workloads import Workload, cpu_table


def table() -> list[Workload]:
    contests = [
        replace(each, name=f"{each.name} threads {threads}", threads=threads)
        for each in (*projections.CPU_LINES, *sampling.CPU_LINES)
        for threads in (1, 2)
    ]
    return sorted([*cpu_table(), *contests], key=lambda each: each.threads)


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
    if isinstance(workload, Contest):
        outcomes = timed(workload.beside_pytorch(peers), host_clock)
    else:
        outcomes = measure(Buffers("cpu").case(workload), contenders(CPU_PEERS, peers), host_clock)
    return Line(
        workload.name,
        outcomes,
        "speed-up",
        figure=speed_over_peers(outcomes),
        target=workload.target,
        details={"elements": workload.elements, "pinned_cores": cores},
    )
