"""Compiling GPU kernels ahead of their first call."""

import contextlib
from collections.abc import Iterator

from softlight import _core


@contextlib.contextmanager
def prepare(gpu: str, *, compute: bool = True) -> Iterator[None]:
    """Within this block, each call also compiles its kernels for `gpu` into the disk cache.

    The arrays may be on the CPU, so the machine needs NVRTC but no GPU. The block affects every
    thread.

    Args:
        gpu: An architecture, such as "sm_90"; an architecture and its number of multiprocessors as
            `softlight info` shows them, such as "sm_90:114"; or a local GPU, such as "cuda:0".
        compute: If False, calls only compile: they touch no array, and their results are undefined.
            Do not use that for sparse calls, whose steps depend on earlier results.
    """
    if not isinstance(gpu, str):
        raise TypeError(f"gpu has type {type(gpu).__name__}; it must be a name, such as 'sm_90'")
    ticket = _core.begin_preparing(gpu, bool(compute))
    try:
        yield
    finally:
        _core.end_preparing(ticket)
