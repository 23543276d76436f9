"""Today's Python interfaces as lines of text, to record at a release and to compare with later."""

import argparse
import contextlib
import importlib.util
import inspect
import pkgutil
import runpy
from unittest import mock

import torch

import softlight.compat
import softlight.distributed


def signatures():
    """For each public name, its parameters without annotations; "" if it cannot be called."""
    compat = (each.name for each in pkgutil.iter_modules(softlight.compat.__path__))
    modules = ["softlight", "softlight.torch", "softlight.distributed", "softlight.nn"]
    modules += ["softlight.decompositions", "softlight.transformers"]
    modules += [f"softlight.compat.{name}" for name in compat if not name.startswith("_")]
    if importlib.util.find_spec("jax") is None:  # it needs Python 3.11
        modules.remove("softlight.compat.jax")
    found = {"softlight.__version__": ""}
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            value = getattr(module, name)
            found[f"{module.__name__}.{name}"] = _parameters(value)
            if inspect.isclass(value):
                for member in _members(value):
                    method = getattr(value, member)
                    found[f"{module.__name__}.{name}.{member}"] = _parameters(method)
    for option in softlight.distributed.Options.__annotations__:
        found[f"softlight.distributed.Options.{option}"] = ""
    return found


def _members(kind):
    """Those that softlight defines, in the class or in a base of it."""
    own = (base for base in kind.__mro__ if base.__module__.startswith("softlight"))
    return sorted({name for base in own for name in vars(base) if not name.startswith("_")})


def _parameters(value):
    if not callable(value):
        return ""
    parameters = inspect.signature(value).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def flags():
    """A line for each spelling of each argument of the command, and for each of its choices."""
    stop = mock.patch("argparse.ArgumentParser.parse_args", autospec=True, side_effect=SystemExit)
    with stop as parse, contextlib.suppress(SystemExit):
        runpy.run_module("softlight", run_name="__main__")
    return list(_flags(parse.call_args.args[0]))


def _flags(parser):
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                yield from _flags(command)
        if isinstance(action.choices, dict) or action.dest == "help":
            continue
        kind = type(action).__name__.strip("_").removesuffix("Action")
        for name in action.option_strings or ["(positional)"]:
            default = None if action.default is argparse.SUPPRESS else action.default
            yield f"{parser.prog} {name}: {kind}, nargs {action.nargs}, default {default}"
            yield from (f"{parser.prog} {name} {choice}" for choice in action.choices or ())
            if not action.required:
                yield f"{parser.prog} {name} is optional"


def schemas():
    softlight.torch.define_operators()
    everything = torch._C._jit_get_all_schemas()
    return sorted(str(each) for each in everything if each.name.startswith("softlight::"))
