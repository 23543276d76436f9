"""The clocks: CUDA events around a replayed graph or eager calls, and the host's, interleaved."""

import itertools
import math
import statistics
import time
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial

import torch

from softlight._frontends.torch import private

Call = Callable[[], object]
# Each call's seconds, or the error that it raised.
Times = dict[str, float | Exception]
Clock = Callable[[Mapping[str, Call]], Times]

_RUN_CALLS = 8
_RUNS = 9
# Some peers take seconds on some shapes. Beyond this, a call is too slow for launch time to matter.
_SLOW_SECONDS = 0.01
_HEAD_START_CYCLES = 1_000_000
_IDLE_POOL_BYTES = 2 << 30

_HOST_ROUNDS = 41
_HOST_BATCH_SECONDS = 0.004
# Longer than a scheduler tick, at which the time of other threads is counted.
_IDLE_WINDOW_SECONDS = 0.012
_IDLE_PATIENCE_SECONDS = 5.0

_WALL_ROUNDS, _WALL_TURN_SECONDS = 6, 0.05

_PAIRED_TURN_SECONDS, _PAIRS_SECONDS = 0.002, 0.08
_LEAST_PAIRS = {"cuda": 4, "cpu": 12}
# After other code has run, the host's caches and heap take a few calls to settle.
_SETTLING_CALLS, _LEAST_CALLS = 4, 3


def _gpu_seconds(stopwatch: Callable[[Call], float], calls: Mapping[str, Call]) -> Times:
    seconds: Times = {}
    for name, call in calls.items():
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(_capture_stream()):
                seconds[name] = _seconds_if_slow(call) or stopwatch(call)
        except Exception as error:
            seconds[name] = error
        # A graph's memory stays reserved, and useless to the next graph, until the cache is
        # emptied.
        if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > _IDLE_POOL_BYTES:
            torch.cuda.empty_cache()
    return seconds


@cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()  # type: ignore[no-untyped-call]


def _seconds_if_slow(call: Call) -> float | None:
    # The first call also warms up. A slow one is repeated, since the host may have stalled.
    if _event_seconds(call, 1) <= _SLOW_SECONDS:
        return None
    seconds = _event_seconds(call, 1)
    return seconds if seconds > _SLOW_SECONDS else None


def _replayed_seconds(call: Call) -> float:
    graph = _capture(call)
    graph.replay()
    # Keeps the GPU busy while the runs are queued, so that none of them waits for the host.
    private.keep_gpu_busy(_HEAD_START_CYCLES)
    return _event_seconds(graph.replay, _RUNS) / _RUN_CALLS


def _eager_seconds(call: Call) -> float:
    run = partial(_one_run, call)
    run()
    return _event_seconds(run, _RUNS) / _RUN_CALLS


graph_clock: Clock = partial(_gpu_seconds, _replayed_seconds)
# The host launches every call, so its time counts where the GPU has to wait for it.
eager_clock: Clock = partial(_gpu_seconds, _eager_seconds)


def _one_run(call: Call, count: int = _RUN_CALLS) -> None:
    for _ in range(count):
        call()


def _capture(call: Call) -> torch.cuda.CUDAGraph:
    # `torch.cuda.graph` would empty the allocator's cache each time, which a sweep cannot afford.
    graph = torch.cuda.CUDAGraph()
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            _one_run(call)
        finally:
            graph.capture_end()
    # A call that ignores the current stream would otherwise seem to take no time.
    if any("Graph is empty" in str(warning.message) for warning in raised):
        raise RuntimeError("the call put no work on the current stream")
    return graph


def _event_seconds(call: Call, runs: int) -> float:
    events = [
        torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        for _ in range(runs + 1)
    ]
    events[0].record()
    for event in events[1:]:
        call()
        event.record()
    events[-1].synchronize()
    spans: list[float] = [start.elapsed_time(end) for start, end in itertools.pairwise(events)]
    return statistics.median(spans) / 1000


def wait_until_idle() -> None:
    """Returns once no thread of this process is running: thread pools spin after their work."""
    deadline = time.monotonic() + _IDLE_PATIENCE_SECONDS
    while time.monotonic() < deadline:
        used = time.process_time()
        time.sleep(_IDLE_WINDOW_SECONDS)
        if time.process_time() - used < _IDLE_WINDOW_SECONDS / 10:
            return
    raise TimeoutError("a thread pool keeps spinning; is OMP_WAIT_POLICY set to ACTIVE?")


def host_clock(calls: Mapping[str, Call], settle: Call = wait_until_idle) -> Times:
    """The calls take turns, so that drift in the machine's speed falls on all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    errors: dict[str, Exception] = {}
    for _, (name, call) in itertools.product(range(_HOST_ROUNDS), calls.items()):
        if name in errors:
            continue
        try:
            settle()
            warm_up = _batch_seconds(call, 1)
            estimate = min([warm_up, *samples[name]])
            samples[name].append(_batch_seconds(call, math.ceil(_HOST_BATCH_SECONDS / estimate)))
        except Exception as error:
            errors[name] = error
    return {name: errors.get(name) or statistics.median(samples[name]) for name in calls}


def wall_clock(calls: Mapping[str, Call]) -> Times:
    """A clock for long GPU calls. They take turns in alternating order, as GPU speed drifts."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    errors: dict[str, Exception] = {}
    for name in [*calls, *reversed(list(calls))] * (_WALL_ROUNDS // 2):
        if name in errors:
            continue
        try:
            warm_up = samples[name] or [_waited_seconds(calls[name], 1)]
            count = math.ceil(_WALL_TURN_SECONDS / min(warm_up))
            samples[name].append(_waited_seconds(calls[name], count))
        except Exception as error:
            errors[name] = error
    return {name: errors.get(name) or statistics.median(samples[name]) for name in calls}


def _waited_seconds(call: Call, count: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    _one_run(call, count)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def paired_turns(calls: Mapping[str, Call], device: str) -> dict[str, list[float]]:
    """Each call's seconds in each round. Rounds are short, so drift affects all calls alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    turn = _gpu_turn if device == "cuda" else _host_turn
    order, spent, rounds = list(calls), 0.0, 0
    while rounds < _LEAST_PAIRS[device] or spent < _PAIRS_SECONDS:
        for name in order:
            count = math.ceil(_PAIRED_TURN_SECONDS / min(samples[name], default=1))
            samples[name].append(turn(calls[name], count))
            spent += count * samples[name][-1]
        order.reverse()  # going first may help or harm
        rounds += 1
    return samples


def _gpu_turn(call: Call, count: int) -> float:
    call()  # warms up, and keeps the GPU busy while the timed calls are queued
    return _event_seconds(partial(_one_run, call, count), 1) / count


def _host_turn(call: Call, count: int) -> float:
    _one_run(call, _SETTLING_CALLS)
    return statistics.median(_batch_seconds(call, 1) for _ in range(max(count, _LEAST_CALLS)))


def _batch_seconds(call: Call, count: int) -> float:
    start = time.perf_counter_ns()
    for _ in range(count):
        call()
    return max(time.perf_counter_ns() - start, 1) / count / 1e9
