"""Runs the chosen suites, and turns what happened into an exit status."""

import signal

import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from softlight import __version__
from softlight._usage import UsageError
from softlight.bench import machine, tables
from softlight.bench.peers import PEER_NAMES
from softlight.bench.record import Record
from softlight.bench.settings import Settings
from softlight.bench.suites import SUITES
from softlight.bench.workloads import Workload

_FAULT, _INTERRUPTED = 1, 130
_FILE_WIDTH = 160


def run(settings: Settings) -> int:
    chosen = _choose(settings)
    if settings.list_only:
        print("\n".join(workload.name for group in chosen.values() for workload in group))
        return 0
    for name in chosen:
        if SUITES[name].needs_gpu and not torch.cuda.is_available():
            raise UsageError(f"'{name}' needs a GPU that PyTorch can use; see `softlight info`")
    record = Record(settings)
    complete = False
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _measure(chosen, settings, record)
        complete = True
    except KeyboardInterrupt:
        pass
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
        record.save(complete=complete)
        broken = _report(record, complete=complete)
    return _FAULT if broken else 0 if complete else _INTERRUPTED


def _choose(settings: Settings) -> dict[str, list[Workload]]:
    for kind, given, known in (
        ("suite", settings.suites, tuple(SUITES)),
        ("peer", settings.peers or (), PEER_NAMES),
    ):
        for name in given:
            if name not in known:
                raise UsageError(f"no {kind} is named '{name}'; choose from {', '.join(known)}")
    names = settings.suites or ["gpu" if torch.cuda.is_available() else "cpu"]
    chosen = {
        name: workloads
        for name in names
        if (workloads := [w for w in SUITES[name].workloads(settings) if settings.selects(w.name)])
    }
    if not chosen:
        raise UsageError(f"no line of {' or '.join(names)} matches; --list shows the names")
    return chosen


def _measure(chosen: dict[str, list[Workload]], settings: Settings, record: Record) -> None:
    console = Console(stderr=True, highlight=False)
    progress = Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,  # a thread that draws would disturb the timings
        transient=True,
        disable=not console.is_terminal,
    )
    with progress:
        task = progress.add_task("", total=sum(map(len, chosen.values())))
        for name, workloads in chosen.items():
            progress.update(task, description=name, refresh=True)
            for line in SUITES[name].run(workloads, settings):
                record.add(name, line)
                if line.broken:
                    console.print(tables.fault_text(line), soft_wrap=True)
                progress.update(task, advance=1, description=line.name, refresh=True)


def _report(record: Record, *, complete: bool) -> bool:
    """Prints the tables, and tells whether softlight failed on any line."""
    console = Console(highlight=False, markup=False)
    if not console.is_terminal:
        console.width = _FILE_WIDTH
    hardware = " and ".join(filter(None, (machine.gpu_name(), machine.cpu_name())))
    console.print(f"softlight {__version__} on {hardware}")
    for name, lines in record.lines.items():
        tables.print_suite(console, SUITES[name], lines)
    broken = [line for lines in record.lines.values() for line in lines if line.broken]
    if broken:
        console.print(f"\n{len(broken)} of softlight's lines are broken. The first:", style="red")
        console.print(tables.fault_text(broken[0]))
    if not complete:
        console.print("\nThe run was cut short.", style="yellow")
    return bool(broken)
