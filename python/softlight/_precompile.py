"""`softlight precompile`: makes calls under `prepare`, for given shapes or by running a script."""

import argparse
import ast
import contextlib
import importlib
import importlib.util
import itertools
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import softlight

_LOSSES = ("cross_entropy", "log_probs")
_CALLS = ("softmax", "softmin", "log_softmax", "logsumexp", *_LOSSES)
_DTYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


class UsageError(Exception):
    pass


@contextlib.contextmanager
def refusals_as_usage_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, IndexError, RuntimeError, MemoryError) as error:
        raise UsageError(error) from error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add_list(name: str, text: str, **more: Any) -> None:
        parser.add_argument(name, action="append", help=f"{text}; may be repeated", **more)

    add_list("--gpu", "sm_90, sm_90:114 (with its multiprocessors) or cuda:0", required=True)
    add_list("--shape", "of a row-major x, such as 8,50257", type=_shape)
    add_list("--dtype", "of x (default: f32)", choices=[*_DTYPES, *_DTYPES.values()])
    add_list("--call", "what to compile (default: softmax)", choices=_CALLS)
    add_list("--option", "such as dim=1 or causal=True", type=_option, metavar="NAME=VALUE")
    parser.add_argument("--backward", action="store_true", help="also compile the gradient")
    parser.add_argument(
        "script",
        nargs=argparse.REMAINDER,
        help="in place of shapes: a Python script and its arguments, whose calls are compiled",
    )


def main(arguments: argparse.Namespace) -> None:
    described = arguments.dtype or arguments.call or arguments.option or arguments.backward
    if bool(arguments.shape) == bool(arguments.script) or (arguments.script and described):
        raise UsageError("give either --shape, with what goes with it, or a script")
    if arguments.script and not Path(arguments.script[0]).is_file():
        raise UsageError(f"{arguments.script[0]} is not a file")
    with contextlib.ExitStack() as blocks:
        with refusals_as_usage_errors():
            for gpu in arguments.gpu:
                blocks.enter_context(softlight.prepare(gpu, compute=bool(arguments.script)))
            lists = arguments.call or ["softmax"], arguments.shape or (), arguments.dtype or ["f32"]
            for call, shape, dtype in itertools.product(*lists):
                make_call = _train if arguments.backward else _infer
                make_call(call, shape, _DTYPES.get(dtype, dtype), dict(arguments.option or ()))
        if arguments.script:
            _run_script(arguments.script)


def _run_script(command: list[str]) -> None:
    """As `python` would run it."""
    sys.argv = command
    sys.path.insert(0, str(Path(command[0]).resolve().parent))
    try:
        runpy.run_path(command[0], run_name="__main__")
    except SystemExit as leaving:
        if leaving.code:
            raise


def _infer(call: str, shape: tuple[int, ...], dtype: str, options: dict[str, Any]) -> None:
    # The memory of x is never touched, so it is never really taken.
    if dtype == "bfloat16" and importlib.util.find_spec("ml_dtypes") is None:
        torch = _import("torch", "bfloat16 needs ml_dtypes or PyTorch")
        _call(torch, call, torch.empty(shape, dtype=torch.bfloat16), options)
        return
    if dtype == "bfloat16":
        importlib.import_module("ml_dtypes")
    _call(np, call, np.empty(shape, dtype), options)


def _train(call: str, shape: tuple[int, ...], dtype: str, options: dict[str, Any]) -> None:
    """Through autograd, so that it is the same backward call that training makes."""
    torch = _import("torch", "--backward needs PyTorch")
    x = torch.empty(shape, dtype=getattr(torch, dtype), requires_grad=True)
    _call(torch, call, x.detach(), options)
    results = _call(torch, call, x, options)
    results = results if isinstance(results, tuple) else (results,)
    torch.autograd.grad(results, x, [torch.empty_like(each) for each in results])


def _call(library: Any, call: str, x: Any, options: dict[str, Any]) -> Any:
    if call not in _LOSSES:
        return getattr(softlight, call)(x, **options)
    options = {"dim": -1} | options
    rows = list(x.shape)
    del rows[options["dim"]]
    return getattr(softlight, call)(x, library.zeros(rows, dtype=library.int64), **options)


def _import(name: str, complaint: str) -> Any:
    if importlib.util.find_spec(name) is None:
        raise UsageError(complaint)
    return importlib.import_module(name)


def _shape(text: str) -> tuple[int, ...]:
    sizes = [size.strip() for size in text.split(",")]
    if not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f"must be sizes with commas between, not {text!r}")
    return tuple(map(int, sizes))


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"must be NAME=VALUE, not {text!r}")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value  # a bare word, as in reduction=sum
