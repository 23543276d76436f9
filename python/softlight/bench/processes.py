"""Fresh processes, to reset what a process sets up only once: thread pools and loaded kernels.

PyTorch is not imported here, so that a child is pinned before PyTorch counts the cores.
"""

import multiprocessing
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch


@contextmanager
def fresh_processes(
    count: int, environment: Mapping[str, str], cores: Sequence[int] = ()
) -> Iterator[ProcessPoolExecutor]:
    others = set(multiprocessing.active_children())
    context = multiprocessing.get_context("spawn")
    # The C library reads its settings before a child runs any Python.
    with (
        patch.dict(os.environ, environment),
        ProcessPoolExecutor(count, context, _enter, (cores,)) as pool,
    ):
        try:
            yield pool
        except BaseException:
            # Leaving the pool would wait for their work.
            for child in set(multiprocessing.active_children()) - others:
                child.terminate()
            raise


def _enter(cores: Sequence[int]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    if cores:
        os.sched_setaffinity(0, cores)


def separate_cores() -> list[int]:
    """One usable CPU of each physical core; none where processes cannot be pinned."""
    if not hasattr(os, "sched_getaffinity"):
        return []
    by_core: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        by_core.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(by_core.values())
