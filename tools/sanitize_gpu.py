"""Runs small tests of every GPU kernel under each tool of compute-sanitizer; any report fails.

Usage: sanitize_gpu.py FOLDER_OF_TEST_PROGRAMS
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

# Each line is one process under each tool.
SELECTION = [
    ("sparse_cuda_tests", "SparseSchedules.*/gpu"),
    ("sparse_tests", "Sparse.Coalesces/gpu:BadContents.*/gpu"),
    ("loss_tests", "Losses.EveryFormulaAndOption/gpu_*:PlannedLosses.Shifted*/gpu"),
    ("loss_tests", "OnShards.*/gpu_cluster:OnShards.*/gpu_split_columns"),
    ("loss_tests", "FewClasses.EveryOption*/gpu_*:Losses.ManyPicks/gpu_resident"),
    ("loss_tests", "OnePass.*/gpu_*:*InOnePass.*/gpu"),
    ("loss_tests", "RowMask.*/gpu_*:RowMaskOnShards.*/gpu_cluster"),
    ("divergence_tests", "*/DivergenceCases.*/gpu:*/DivergencePlans.*/gpu"),
    ("divergence_tests", "*/DivergenceSeeded.*/gpu_0:*/DivergenceSeeded.*/gpu_1"),
    ("selection_tests", "*/SelectionPlans.*/gpu:*/SelectionCases.ARouter*/gpu"),
    ("selection_tests", "*/SelectionSeeded.*/gpu_0:*/SelectionSeeded.*/gpu_1"),
    ("dense_tests", "EveryVariant.*/gpu_*"),
    ("dense_tests", "Staged.*/gpu_*:OnEverySchedule.BiasGradientInAny*/gpu_cluster"),
    ("dense_tests", "OnEverySchedule.AllOptionsTogether/gpu_*:DropoutMask.OfAnySize*/gpu"),
]
TOOLS = {
    "racecheck": [],
    "memcheck": [],
    # The tests copy whole workspaces back, unwritten parts too.
    "initcheck": ["--check-api-memory-access", "no"],
    "synccheck": [],
}
LEFT_OUT = {
    # It corrupts a prepared pattern's counts, after which kernels do read unwritten workspace.
    "initcheck": "SparseSchedules.StaysInBoundsWhateverTheGroupsHold/*",
    # In CUDA 13.0 the tool itself faults on a large grid of clusters of 16 blocks with an mbarrier,
    # even in a kernel that only initialises one. Seeded cases have such grids.
    "synccheck": "*Seeded*",
}
SPARSE_TABLE = Path(__file__).parents[1] / "src/families/sparse/cuda/kernel_source.cpp"
KERNELS = [
    *("resident", "staged", "columns", "split_resident", "split_columns"),
    *("mask", "loss_forward", "loss_backward", "loss_total", "divergence"),
    *(f"selection_{name}" for name in ("sample", "topk", "router", "gradient")),
    *re.findall(r'\{"(\w+)", "', SPARSE_TABLE.read_text()),
]


def run(label: str, command: list[str], **settings: str) -> bool:
    start = time.monotonic()
    result = subprocess.run(
        [*command, "--gtest_brief=1"],
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    # Racecheck's warnings leave the exit status at 0.
    passed = result.returncode == 0 and not re.search(r"SUMMARY: [1-9]", result.stdout)
    if not passed:
        print(f"FAILED {label}\n{result.stdout}", flush=True)
    elif "sanitizer" in command[0]:
        print(f"clean  {label} ({time.monotonic() - start:.0f} s)", flush=True)
    return passed


def tests_in(program: Path, patterns: str) -> list[str]:
    """Exits if a pattern matches no test, as it would after a renaming."""
    tests = []
    for pattern in patterns.split(":"):
        command = [str(program), "--gtest_list_tests", f"--gtest_filter={pattern}"]
        listing = subprocess.check_output(command, text=True)
        suites = re.findall(r"^([\w/]+\.)\n((?:  .*\n)+)", listing, re.MULTILINE)
        if not suites:
            sys.exit(f"{program.name} has no test {pattern}")
        tests += [suite + line.split()[0] for suite, lines in suites for line in lines.splitlines()]
    return tests


def kernels_missing_from(cache: Path) -> list[str]:
    entries = [path.read_bytes() for path in cache.rglob("*") if path.is_file()]
    names = {name for entry in entries for name in re.findall(rb"softlight_(\w+)", entry)}
    print(f"compiled {len(entries)} kernels", flush=True)
    return [kernel for kernel in KERNELS if kernel.encode() not in names]


def main(folder: Path) -> int:
    sanitizer = shutil.which("compute-sanitizer")
    if sanitizer is None:
        sys.exit("compute-sanitizer is not on the PATH; it comes with the CUDA toolkit")
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(cores) as pool:
        # A new cache shows which kernels the tests reach, and the tools then compile nothing.
        os.environ["SOFTLIGHT_CACHE_DIR"] = cache
        plain_runs = [
            pool.submit(run, test, [str(folder / program), f"--gtest_filter={test}"])
            for program, patterns in SELECTION
            for test in tests_in(folder / program, patterns)
        ]
        results = [job.result() for job in plain_runs]
        missing = kernels_missing_from(Path(cache))
        if missing:
            print("FAILED to reach these kernels:", *missing, flush=True)
        if missing == KERNELS:
            sys.exit("no kernel ran; `softlight info` tells whether the GPU can be used")
        checked_runs = [
            pool.submit(
                run,
                f"{tool} {patterns}",
                [
                    *(sanitizer, "--tool", tool, *options),
                    *("--error-exitcode", "1", "--print-limit", "10", "--show-backtrace", "device"),
                    str(folder / program),
                    f"--gtest_filter={patterns}-{LEFT_OUT.get(tool, '')}",
                ],
                SOFTLIGHT_TEST_INITCHECK="1" if tool == "initcheck" else "",
            )
            for tool, options in TOOLS.items()
            for program, patterns in SELECTION
            if not fnmatch(patterns, LEFT_OUT.get(tool, ""))
        ]
        results += [job.result() for job in checked_runs]
    return 0 if all(results) and not missing else 1


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]).resolve()))
