"""`softlight precompile`: makes calls under `prepare`, for given shapes or by running a script."""

import argparse
import ast
import contextlib
import importlib
import inspect
import itertools
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import softlight
from softlight._usage import UsageError, require

_LOSSES = ("cross_entropy", "log_probs")
_DIVERGENCES = ("kl_divergence", "js_divergence")
_SELECTIONS = ("sample", "truncated_softmax", "topk_softmax")
_CALLS = ("softmax", "softmin", "log_softmax", "logsumexp", *_LOSSES, *_DIVERGENCES, *_SELECTIONS)
_DTYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


@contextlib.contextmanager
def refusals_as_usage_errors(context: str = "") -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, IndexError, RuntimeError, MemoryError) as error:
        raise UsageError(f"{context}{error}") from error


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
    calls, options = arguments.call or ["softmax"], dict(arguments.option or ())
    for call in calls:
        _check_names(call, options)
    with contextlib.ExitStack() as blocks:
        with refusals_as_usage_errors():
            for gpu in arguments.gpu:
                blocks.enter_context(softlight.prepare(gpu, compute=bool(arguments.script)))
        make_call = _train if arguments.backward else _infer
        lists = calls, arguments.shape or (), arguments.dtype or ["f32"]
        for call, shape, dtype in itertools.product(*lists):
            given = "".join(f" --option {name}={value}" for name, value in options.items())
            with refusals_as_usage_errors(f"{call} of {dtype} {shape}{given and ' with'}{given}: "):
                make_call(call, shape, _DTYPES.get(dtype, dtype), options)
        if arguments.script:
            _run_script(arguments.script)


def _check_names(call: str, options: dict[str, Any]) -> None:
    parameters = list(inspect.signature(getattr(softlight, call)).parameters)
    known = parameters[2 if call in (*_LOSSES, *_DIVERGENCES) else 1 :]
    for name in options:
        if name not in known:
            hint = "; --dtype gives the type of the logits" * (name == "dtype")
            raise UsageError(f"{call} has no option {name!r}{hint}; it has {', '.join(known)}")
    if call == "topk_softmax" and "k" not in options:
        raise UsageError("topk_softmax needs k, as in --option k=8")


def _run_script(command: list[str]) -> None:
    """Runs a script with the `sys.argv` and `sys.path` that `python` would give it."""
    sys.argv = command
    sys.path.insert(0, str(Path(command[0]).resolve().parent))
    try:
        runpy.run_path(command[0], run_name="__main__")
    except SystemExit as leaving:
        if leaving.code:
            raise


def _infer(call: str, shape: tuple[int, ...], dtype: str, options: dict[str, Any]) -> None:
    # x is never touched, so even a huge one takes no physical memory.
    library: Any = np
    if "bfloat16" in (dtype, options.get("dtype")):
        try:
            importlib.import_module("ml_dtypes")  # registers bfloat16 with NumPy
        except ImportError:
            require("torch", purpose="without ml_dtypes, bfloat16 ")
            library = importlib.import_module("torch")
    x = library.empty(shape, dtype=dtype if library is np else getattr(library, dtype))
    _call(library, call, x, options)


def _train(call: str, shape: tuple[int, ...], dtype: str, options: dict[str, Any]) -> None:
    """Goes through autograd, to compile the same backward call that training makes."""
    require("torch", purpose="--backward ")
    torch = importlib.import_module("torch")
    x = torch.empty(shape, dtype=getattr(torch, dtype), requires_grad=True)
    _call(torch, call, x.detach(), options)
    results = _call(torch, call, x, options)
    results = results if isinstance(results, tuple) else (results,)
    if results := [each for each in results if each.requires_grad]:  # indices have no gradient
        torch.autograd.grad(results, x, [torch.empty_like(each) for each in results])


def _call(library: Any, call: str, x: Any, options: dict[str, Any]) -> Any:
    if library is not np and options.get("dtype"):
        options = options | {"dtype": getattr(library, options["dtype"])}
    if call == "sample":  # the kernel is the same for any seed
        options = {"seed": 0} | options
    if call in _DIVERGENCES:  # with a frozen teacher of the same type
        return getattr(softlight, call)(x, library.empty_like(x), **options)
    if call not in _LOSSES:
        return getattr(softlight, call)(x, **options)
    if options.get("dim") is None and options.get("axis") is None:
        options = {name: value for name, value in options.items() if name != "axis"} | {"dim": -1}
    dim = options["axis"] if options.get("axis") is not None else options["dim"]
    if type(dim) is not int or not -x.ndim <= dim < x.ndim:
        raise ValueError(f"dim is {dim}; it must be one axis, from {-x.ndim} to {x.ndim - 1}")
    rows = list(x.shape)
    del rows[dim]
    return getattr(softlight, call)(x, library.zeros(rows, dtype=library.int64), **options)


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
        parsed = ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        parsed = value  # a bare word, as in reduction=sum
    return name, _result_type(parsed) if name == "dtype" and parsed is not None else parsed


def _result_type(given: Any) -> str:
    """The name that NumPy and PyTorch share for a type spelled as in --dtype or as in NumPy."""
    name = _DTYPES.get(str(given), str(given))
    if name not in _DTYPES.values():
        with contextlib.suppress(TypeError, ValueError, SyntaxError):
            name = np.dtype(name).name
    if name not in _DTYPES.values():
        raise argparse.ArgumentTypeError(
            f"dtype is {given!r}; the result's type must be one of {', '.join(_DTYPES)}"
        )
    return name
