"""The `softlight` command."""

import argparse
import codecs
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from softlight import __version__, _core, _precompile
from softlight._usage import UsageError
from softlight.bench import command as bench


def main(arguments: Sequence[str] | None = None) -> int:
    _print_any_text()
    options = vars(_parser().parse_args(arguments))
    command = options.pop("command")
    try:
        if command == "bench":
            return bench.main(options)
        if command == "info" and options["cmake_dir"]:
            print(_cmake_dir())
        elif command == "info":
            _show_info()
        elif command == "cache":
            _show_cache(clear=options["action"] == "clear")
        else:
            _precompile.main(argparse.Namespace(**options))
            _show_cache(clear=False)
    except UsageError as error:
        print(f"softlight {command}: {error}", file=sys.stderr)
        return 2
    return 0


def _print_any_text() -> None:
    """What the locale cannot spell, such as a table's µ or a folder's name, goes out as UTF-8."""

    def as_utf8(error: Any) -> tuple[bytes, int]:
        return error.object[error.start : error.end].encode("utf-8", "surrogateescape"), error.end

    if isinstance(sys.stdout, io.TextIOWrapper):
        codecs.register_error("softlight.utf8", as_utf8)
        sys.stdout.reconfigure(errors="softlight.utf8")


def _show_info() -> None:
    items = _core.info()
    width = max(len(name) for name, _, _ in items)
    for name, value, remedy in items:
        print(f"{name:{width}}  {value}")
        if remedy:
            print(f"{'':{width}}  -> {remedy}")


def _cmake_dir() -> Path:
    # An editable install keeps what was built apart from the Python sources.
    folder = Path(_core.__file__).parent / "lib" / "cmake" / "softlight"
    if not folder.is_dir():
        raise UsageError(f"there is no CMake package at {folder}; install softlight with pip")
    return folder


def _show_cache(clear: bool) -> None:
    with _precompile.refusals_as_usage_errors():
        if clear:
            _core.clear_cache()
        folder, kernels, size, limit = _core.cache_usage()
    if clear and kernels:
        raise UsageError(f"{kernels} kernels in {os.fsdecode(folder)} cannot be removed")
    print(f"folder   {os.fsdecode(folder) or 'none; set SOFTLIGHT_CACHE_DIR'}")
    print(f"kernels  {kernels}")
    print(f"size     {size / 2**20:.1f} of {limit // 2**20} MB")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="softlight", description="Softmax at memory speed.")
    parser.add_argument("--version", action="version", version=f"softlight {__version__}")
    add = parser.add_subparsers(dest="command", required=True).add_parser
    info = add("info", help="show what this machine offers, and how to get what it lacks")
    info.add_argument(
        "--cmake-dir",
        action="store_true",
        help="print only the CMake package's folder, for -Dsoftlight_DIR",
    )
    bench.add_arguments(
        add("bench", help="measure speed beside the memory ceiling and other libraries")
    )
    _precompile.add_arguments(add("precompile", help="fill the kernel cache; no GPU is needed"))
    cache = add("cache", help="show or clear the kernel cache")
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    return parser
