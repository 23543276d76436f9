"""Only right results are timed, and no library's trouble ends a run."""

from dataclasses import replace

import pytest
import torch

from softlight.bench import peers
from softlight.bench.accuracy import reference_for
from softlight.bench.arrays import Buffers
from softlight.bench.measure import measure
from softlight.bench.peers.library import Library, Refused
from softlight.bench.peers.own import OWN
from softlight.bench.results import Outcome, speed_over_peers
from softlight.bench.settings import Settings
from softlight.bench.suites import overheads
from softlight.bench.suites.shares import shares
from softlight.bench.timing import graph_clock
from softlight.bench.workloads import Workload

FORMS = [
    pytest.param({"log": log, "backward": backward}, id=f"log={log}-backward={backward}")
    for log in (False, True)
    for backward in (False, True)
]
LAYOUTS = [
    Workload("pairs", "bf16", (3000, 2)),
    Workload("wide", "f32", (5, 50257), batch_invariant=True),
    Workload("axis", "f64", (6, 21, 40), dim=1),
    Workload("view", "bf16", (3, 8, 320), sliced=True),
]


def one_second_each(calls):
    return dict.fromkeys(calls, 1.0)


def rounded_exact_result(case):
    """By PyTorch in f64, which shares no code with the benchmark's reference."""
    wide = replace(
        case, inputs=tuple(array.double() for array in case.inputs), out=case.out.double()
    )
    return peers.pytorch.eager(wide)().to(case.out.dtype)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("dtype", "slip"), [("f32", 2e-4), ("bf16", 2e-2)])
@pytest.mark.parametrize("column", [0, -1])
def test_check_takes_the_exact_result_and_sees_a_slip_at_either_end(form, dtype, slip, column):
    case = Buffers("cpu").case(Workload("", dtype, (5, 3000), dim=0, **form))
    reference = reference_for(case)
    result = rounded_exact_result(case)
    assert reference.fault(result) is None
    result[:, column] *= 1 + slip
    assert "times the bound" in reference.fault(result)
    assert reference.fault(result, strict=False) is None


def test_check_refuses_truncation_to_bf16():
    case = Buffers("cpu").case(Workload("", "bf16", (8, 100)))
    bits = torch.softmax(case.inputs[0].float(), -1).view(torch.int32)
    truncated = (bits & -65536).view(torch.float32).bfloat16()
    assert "times the bound" in reference_for(case).fault(truncated)


@pytest.mark.parametrize("form", FORMS)
def test_shares_set_softlight_against_the_fastest_stream(form):
    def clock(calls):
        times = {"copy": 3.0, "negate": 2.0, "add": 2.0, "softlight": 4.0, "pytorch": 8.0}
        return {name: times[name] for name in calls}

    layouts = [replace(layout, target=0.6, **form) for layout in LAYOUTS]
    lines = list(shares(layouts, peers.contenders(peers.GPU_PEERS, ["pytorch"]), "cpu", clock))
    assert [line.name for line in lines] == [layout.name for layout in LAYOUTS]
    for line in lines:
        assert line.outcomes == {"softlight": Outcome("ok", 4.0), "pytorch": Outcome("ok", 8.0)}
        assert (line.figure, line.met) == (pytest.approx(0.5, rel=0.01), False)


def test_each_kind_of_trouble_is_told_apart():
    def raising(error):
        def prepare(case):
            raise error

        return prepare

    def clock(calls):
        return one_second_each(calls) | {"flaky": RuntimeError("in a graph")}

    libraries = [
        OWN,
        Library("idle", lambda case: lambda: case.out),  # returns what softlight left there
        Library("other", lambda case: lambda: torch.softmax(case.inputs[0], 0)),
        Library("absent", OWN.prepare, ("no_such_module",)),
        Library("picky", raising(Refused("too odd"))),
        Library("broken", raising(ValueError("first line\nsecond line"))),
        Library("flaky", OWN.prepare),
    ]
    outcomes = measure(Buffers("cpu").case(Workload("", "f32", (40, 7))), libraries, clock)
    statuses = [outcome.status for outcome in outcomes.values()]
    assert statuses == ["ok", "wrong", "wrong", "missing", "refused", "failed", "failed"]
    assert outcomes["broken"].reason == "ValueError: first line"
    assert [name for name, outcome in outcomes.items() if outcome.seconds] == ["softlight"]


def test_speed_is_over_the_fastest_peer_that_ran():
    own = {"softlight": Outcome("ok", 2.0), "absent": Outcome("missing")}
    assert speed_over_peers(own) is None
    assert speed_over_peers(own | {"a": Outcome("ok", 9.0), "b": Outcome("ok", 3.0)}) == 1.5


def test_host_time_is_a_ratio_to_pytorch():
    for line in overheads.run_overheads(overheads.OVERHEADS[:4], Settings(), "cpu"):
        own, peer = (outcome.seconds for outcome in line.outcomes.values())
        assert line.figure == pytest.approx(own / peer)
        assert line.met == (line.figure <= line.target)


def test_no_kernels_at_all_is_a_failure_and_not_a_low_count():
    tiny = Workload("", "f32", (4, 8), target=64)
    (line,) = overheads.run_kernels([tiny], Settings(), "cpu")
    assert (line.figure, line.broken) == (None, True)
    assert line.outcomes["softlight"].reason == "no kernel reached the disk cache"


@pytest.mark.gpu
@pytest.mark.parametrize("form", FORMS)
def test_shares_on_a_gpu(form):
    layouts = [replace(layout, **form) for layout in LAYOUTS]
    libraries = peers.contenders(peers.GPU_PEERS, ["pytorch", "cudnn"])
    for line in shares(layouts, libraries, "cuda", graph_clock):
        assert line.outcomes["softlight"].status == line.outcomes["pytorch"].status == "ok"
        assert line.outcomes["cudnn"].status in ("ok", "refused")
        assert 0.01 < line.figure < 3
