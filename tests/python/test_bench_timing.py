"""The clocks, against work of a known length, and the figures made from their times."""

import contextlib
import inspect
import re
import warnings
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch._inductor.utils import run_and_get_code

import softlight as sl
from softlight.bench import summary, timing
from softlight.bench.arrays import Buffers
from softlight.bench.compiling import FirstCall
from softlight.bench.peers.library import torch_call
from softlight.bench.results import Line, Outcome
from softlight.bench.settings import Settings
from softlight.bench.suites import small_calls
from softlight.bench.suites.overheads import first_call_line, run_overheads
from softlight.bench.workloads import Attention, Workload


class SimulatedGpu:
    """Stands for `torch.cuda`: work moves a clock on, or joins the graph being captured."""

    def __init__(self):
        self.milliseconds = 0.0
        self.captured = None
        self.replays = []

    def work(self, milliseconds):
        if self.captured is None:
            self.milliseconds += milliseconds
        else:
            self.captured.append(milliseconds)

    def Event(self, enable_timing):
        event = SimpleNamespace(synchronize=lambda: None)
        event.record = lambda: setattr(event, "at", self.milliseconds)
        event.elapsed_time = lambda end: end.at - event.at
        return event

    def CUDAGraph(self):
        nodes = []

        def end():
            self.captured = None
            if not nodes:
                warnings.warn("The CUDA Graph is empty. This usually means...", stacklevel=1)

        def replay():
            self.replays.append(len(nodes))
            self.work(sum(nodes) + (50 if len(self.replays) == 3 else 0))  # one run is disturbed

        return SimpleNamespace(
            capture_begin=lambda capture_error_mode: setattr(self, "captured", nodes),
            capture_end=end,
            replay=replay,
        )

    def _sleep(self, cycles):
        self.work(cycles / 2e6)

    def stream(self, stream):
        return contextlib.nullcontext()

    def synchronize(self):
        assert self.captured is None

    def memory_reserved(self):
        return 0

    memory_allocated = memory_reserved


@pytest.fixture
def gpu(monkeypatch):
    simulated = SimulatedGpu()
    monkeypatch.setattr(timing, "torch", SimpleNamespace(cuda=simulated))
    monkeypatch.setattr(timing, "_capture_stream", lambda: None)
    monkeypatch.setattr(timing.private, "keep_gpu_busy", simulated._sleep)
    return simulated


def test_graph_clock_takes_the_median_of_nine_replays_of_eight_calls(gpu):
    assert timing.graph_clock({"a": lambda: gpu.work(0.25)}) == {"a": pytest.approx(250e-6)}
    assert gpu.replays == [8] * (1 + 9)


def test_graph_clock_times_a_very_slow_call_once(gpu):
    assert timing.graph_clock({"a": lambda: gpu.work(2000)}) == {"a": pytest.approx(2.0)}
    assert gpu.replays == []


def test_graph_clock_goes_on_after_a_call_that_cannot_be_captured(gpu):
    seconds = timing.graph_clock(
        {"syncs": gpu.synchronize, "elsewhere": lambda: None, "good": lambda: gpu.work(1)}
    )
    assert isinstance(seconds["syncs"], AssertionError)
    assert "no work on the current stream" in str(seconds["elsewhere"])
    assert seconds["good"] == pytest.approx(1e-3)


def test_a_training_step_is_captured_with_both_its_passes(gpu):
    class Work(torch.autograd.Function):
        forward = staticmethod(lambda _, x: gpu.work(1) or x + 1)
        backward = staticmethod(lambda _, grad: gpu.work(2) or grad)

    case = Buffers("cpu").case(Workload("", "f32", (2, 3), attention=Attention(), train=True))
    assert timing.graph_clock({"a": torch_call(case, Work.apply)}) == {"a": pytest.approx(3e-3)}
    assert gpu.replays == [16] * (1 + 9)


def test_eager_clock_takes_the_median_of_nine_runs_of_eight_calls_after_a_warm_up(gpu):
    lengths = iter([90, 0.25] + [90] * 8 + [0.25] * 64 + [50] * 8)
    assert timing.eager_clock({"a": lambda: gpu.work(next(lengths))}) == {"a": 250e-6}
    assert (gpu.replays, list(lengths)) == ([], [])


def test_eager_clock_times_a_slow_call_once(gpu):
    lengths = iter([400, 100])
    assert timing.eager_clock({"a": lambda: gpu.work(next(lengths))}) == {"a": 0.1}


@pytest.mark.parametrize(("milliseconds", "rounds"), [(0.5, 21), (100, 4)])
def test_paired_turns_alternate_until_their_time_is_spent(gpu, milliseconds, rounds):
    log = []

    def call(name, length):
        log.append(name)
        gpu.work(length)

    calls = {"a": lambda: call("a", milliseconds), "b": lambda: call("b", 2 * milliseconds)}
    turns = timing.paired_turns(calls, "cuda")
    assert turns["a"] == pytest.approx([milliseconds / 1e3] * len(turns["b"]))
    assert turns["b"] == pytest.approx([milliseconds / 500] * len(turns["a"]))
    assert rounds <= len(turns["a"]) <= 1.1 * rounds
    assert re.fullmatch("aabbb+a+b+.*", "".join(log))


def test_paired_turns_on_the_host_leave_out_what_follows_a_change(monkeypatch):
    now = SimpleNamespace(nanoseconds=0, last=None, since=0)

    def call(name):  # slow four times after the other, and disturbed once more
        now.since, now.last = now.since + 1 if now.last == name else 0, name
        now.nanoseconds += 9_000_000 if now.since in (0, 1, 2, 3, 5) else 4_000_000

    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter_ns=lambda: now.nanoseconds))
    turns = timing.paired_turns({"a": lambda: call("a"), "b": lambda: call("b")}, "cpu")
    assert turns == {"a": [4e-3] * 12, "b": [4e-3] * 12}


def test_host_clock_interleaves_and_settles_between_turns(monkeypatch):
    log = []
    cost = {"fast": 1_000_000, "slow": 4_000_000, "|": 10**9}
    clock = SimpleNamespace(perf_counter_ns=lambda: sum(map(cost.get, log)))
    monkeypatch.setattr(timing, "time", clock)
    calls = {"fast": lambda: log.append("fast"), "slow": lambda: log.append("slow")}
    seconds = timing.host_clock(calls, settle=lambda: log.append("|"))
    assert seconds == pytest.approx({"fast": 1e-3, "slow": 4e-3})
    turns = [set(turn.split()) for turn in " ".join(log).split("|")[1:]]
    assert turns == [{"fast"}, {"slow"}] * 41


def test_host_clock_gives_back_a_failure():
    seconds = timing.host_clock({"bad": lambda: 1 / 0}, settle=lambda: None)
    assert isinstance(seconds["bad"], ZeroDivisionError)


def test_waiting_outlasts_a_spinning_thread(monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    clock = SimpleNamespace(
        monotonic=lambda: now.seconds,
        sleep=lambda seconds: setattr(now, "seconds", now.seconds + seconds),
        process_time=lambda: min(now.seconds, spins_until),
    )
    monkeypatch.setattr(timing, "time", clock)
    spins_until = 0.2
    timing.wait_until_idle()
    assert 0.2 < now.seconds < 0.25
    spins_until = 1e9
    with pytest.raises(TimeoutError, match="keeps spinning"):
        timing.wait_until_idle()


def test_first_call_figure_counts_only_calls_that_compiled():
    def calls(*pairs):
        return [FirstCall(Outcome("ok", seconds), entries) for seconds, entries in pairs]

    workload = Workload("first", "", (), target=0.5)
    cold = calls((0.9, 1), (0.001, 0), (0.002, 0), (0.3, 2), (0.4, 1))
    line = first_call_line(workload, cold, cold)
    assert (line.figure, line.met, line.details["first_seconds"]) == (0.4, True, 0.9)
    assert first_call_line(workload, calls((0.001, 0)), calls((0.001, 0))).broken
    wrong = [*cold[:-1], FirstCall(Outcome("wrong"), 1)]
    assert first_call_line(workload, wrong, cold).broken


def small_call_line(workload, monkeypatch):
    monkeypatch.setattr(timing, "_HOST_ROUNDS", 2)
    shape = tuple(min(size, 16) for size in workload.shape)
    (line,) = run_overheads([replace(workload, shape=shape)], Settings(), "cpu")
    return line


@pytest.mark.parametrize("workload", small_calls.LINES, ids=lambda each: each.name)
def test_small_calls_are_timed_beside_pytorch(workload, monkeypatch):
    sl.torch.stats(reset=True)
    line = small_call_line(workload, monkeypatch)
    own, peer = (outcome.seconds for outcome in line.outcomes.values())
    assert line.figure == pytest.approx(own * 1e6 if line.unit == "us" else own / peer)
    assert line.met == (line.figure <= workload.target)
    counts = sl.torch.stats()["cross_entropy" if workload.loss else "softmax"]
    assert any(counts.values()) == ("enabled" in line.name)
    assert not sl.torch.is_enabled()


@pytest.mark.parametrize("name", ["host time loss fwd", "host time loss train"])
def test_a_small_call_with_a_wrong_result_is_not_timed(name, monkeypatch):
    right = sl.cross_entropy
    monkeypatch.setattr(sl, "cross_entropy", lambda *arrays: right(*arrays, z_loss=0.1))
    (workload,) = (each for each in small_calls.LINES if each.name == name)
    line = small_call_line(workload, monkeypatch)
    assert (line.outcomes["softlight"].status, line.figure) == ("wrong", None)


def test_the_operator_line_makes_the_call_that_inductor_writes():
    compiled = torch.compile(lambda x: sl.softmax(x, -1), fullgraph=True)
    _, (code,) = run_and_get_code(compiled, torch.ones(4, 8))
    (call,) = re.findall(r"= (torch\.ops\.softlight.*)", code)
    before, text, after = call.replace("arg0_1", "x").split("'")
    assert f"{before}text{after}" in inspect.getsource(small_calls)
    assert f'text = "{text}"' in inspect.getsource(small_calls)


def test_a_sweep_counts_a_broken_line_as_its_worst():
    figures = {"rows f32 2": 0.7, "rows f32 9": 1.0, "rows f32 50": 0.9, "back f32 2": None}
    lines = [
        Line(name, {"softlight": Outcome("ok" if figure else "wrong")}, "share", figure, 0.8)
        for name, figure in figures.items()
    ]
    spreads = summary.spreads(lines)
    assert spreads["rows f32"] == summary.Spread(3, 0.9, 0.7, "rows f32 2", 1)
    assert spreads["all"] == summary.Spread(4, 0.8, 0.0, "back f32 2", 2)
    assert [line.name for line in summary.worst_first(lines)[:2]] == ["back f32 2", "rows f32 2"]
