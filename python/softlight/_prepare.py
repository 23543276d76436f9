"""Compiling GPU kernels ahead of their first call."""

import contextlib
from collections.abc import Iterator

from softlight import _core


@contextlib.contextmanager
def prepare(gpu: str, *, compute: bool = True) -> Iterator[None]:
    """In this block, each call also compiles for the disk cache what it would launch on `gpu`.

    The arrays may be on the CPU, so the machine needs NVRTC but no GPU. It holds for every thread.

    Args:
        gpu: An architecture, such as "sm_90"; that and a number of multiprocessors, as
            `softlight info` shows them, such as "sm_90:114"; or a GPU at hand, such as "cuda:0".
        compute: If False, calls only compile. They touch no array, and their results hold anything.
            Keep that for dense calls and losses: a sparse call's steps depend on earlier results.
    """
    if not isinstance(gpu, str):
        raise TypeError(f"gpu has type {type(gpu).__name__}; it must be a name, such as 'sm_90'")
    ticket = _core.begin_preparing(gpu, bool(compute))
    try:
        yield
    finally:
        _core.end_preparing(ticket)
