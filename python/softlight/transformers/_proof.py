"""Whether the fused attention equals a model's own.

Three things must hold. The model's file does not ask whether attention is eager. Its eager function
uses only known names, and no branch on a size or a value. And both give the same on a probe.
"""

import ast
import dis
import functools
import inspect
import itertools
import sys
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import torch

from softlight._frontends.torch import private
from softlight.transformers._fused import Terms, fused

_KEYWORDS = ("scaling", "dropout", "softcap", "position_bias", "sinks")
_NAMES = {
    *("training", "num_key_value_groups", "head_dim", "sinks", "repeat_kv"),
    *("torch", "nn", "functional", "F", "matmul", "tanh", "cat", "max", "values", "softmax"),
    *("dropout", "transpose", "contiguous", "reshape", "expand", "size", "shape"),
    *("to", "type", "float", "float32", "dtype"),
}


class Verdict(NamedTuple):
    """On one class of attention layers."""

    # The module and the name of its eager function. None if it cannot run under another name.
    own: tuple[str, str] | None = None
    terms: Terms | None = None  # None if it must run its own function
    reason: str = ""
    eager_flags: tuple[str, ...] = ()  # attributes that, if set, matter only under that name


def judge(kind: type) -> Verdict | None:
    """None if the class does not take its function from `AttentionInterface`."""
    for base in kind.__mro__:
        file = sys.modules.get(base.__module__)
        if file is not None and hasattr(file, "ALL_ATTENTION_FUNCTIONS"):
            names = _defaults(file).get(base.__name__)
            if names is not None:
                # The function is looked up each time, since users replace it.
                own = getattr(file, min(names), None) if len(names) == 1 else None
                return _judge(file, min(names), own)
    return None


@functools.cache
def _judge(file: ModuleType, name: str, own: Any) -> Verdict:
    place, flags = (file.__name__, name), _eager_flags(_tree(file))
    if flags is None:
        return Verdict(reason="the model's code asks whether its attention is eager")
    if not callable(own):
        return Verdict(reason="its eager function was not found")
    if not inspect.isfunction(own):
        return Verdict(place, None, "its eager function is not a plain function", flags)
    if unknown := _unknown_names(own):
        return Verdict(place, None, f"its attention has an unknown term: {unknown}", flags)
    with private.unseen_by_modes(), torch.autocast("cpu", enabled=False), torch.no_grad():
        terms = _probe(own)
    return Verdict(place, terms, "" if terms else "its attention gave other results", flags)


@functools.cache
def _tree(file: ModuleType) -> ast.AST:
    try:
        return ast.parse(inspect.getsource(file))
    except (OSError, TypeError):  # as in a notebook; its classes then count as not served
        return ast.parse("")


def _nodes(tree: ast.AST, kind: type[Any]) -> list[Any]:
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


@functools.cache
def _defaults(file: ModuleType) -> dict[str, set[str]]:
    """For each class, what it gives `get_interface` as the eager function."""
    found: dict[str, set[str]] = {}
    for kind in _nodes(_tree(file), ast.ClassDef):
        for call in _nodes(kind, ast.Call):
            if isinstance(call.func, ast.Attribute) and call.func.attr == "get_interface":
                default = [*call.args, *(each.value for each in call.keywords)][-1]
                found.setdefault(kind.name, set()).add(ast.unparse(default))
    return found


def _eager_flags(tree: ast.AST) -> tuple[str, ...] | None:
    """A test for the name "eager" does no harm in `test and self.flag`, while the flag is false.

    Returns those flags, or None if the file has any other such test.
    """
    flags = []
    tests = {
        node
        for node in _nodes(tree, ast.Compare)
        if "'eager'" in (text := ast.unparse(node)) and "attn_implementation" in text
    }
    for assignment in _nodes(tree, ast.Assign):
        name = assignment.targets[0]
        if assignment.value in tests and isinstance(name, ast.Name):
            uses = {each for each in _nodes(tree, ast.Name) if each.id == name.id}
            tests = (tests | uses) - {assignment.value, name}
    for both in _nodes(tree, ast.BoolOp):
        test, flag = both.values[0], ast.unparse(both.values[-1])
        if isinstance(both.op, ast.And) and test in tests and flag.startswith("self."):
            tests.remove(test)
            flags.append(flag.removeprefix("self."))
    return None if tests else tuple(flags)


def _keywords(own: Any) -> set[str]:
    """The parameters after the mask that it reads. One instruction may read two names."""
    loads = [each.argval for each in dis.get_instructions(own) if "LOAD_FAST" in each.opname]
    names = {name for each in loads for name in (each if isinstance(each, tuple) else (each,))}
    return names & {*list(inspect.signature(own, follow_wrapped=False).parameters)[5:]}


def _unknown_names(own: Any) -> str:
    code = own.__code__
    names = {*code.co_names, *code.co_freevars, *code.co_cellvars} - _NAMES
    names |= _keywords(own) - {*_KEYWORDS}
    if any(each.opname == "COMPARE_OP" for each in dis.get_instructions(own)):
        names.add("a comparison")
    return ", ".join(sorted(names))


def _probe(own: Any) -> Terms | None:
    """Each term is strong enough to show, and is tried with and without the others."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")

    names = own.__code__.co_names
    groups = 2 if "repeat_kv" in names else 1
    arrays = 3 * normal(2, 4, 3, 8), normal(2, 4 // groups, 5, 8), normal(2, 4 // groups, 5, 6)
    mask = normal(2, 1, 3, 5)
    every = {"softcap": 4.0, "position_bias": normal(1, 4, 3, 5), "sinks": normal(2, 4, 3, 1)}
    keywords = tuple(sorted(_keywords(own)))
    module = SimpleNamespace(num_key_value_groups=groups, head_dim=8, sinks=normal(4))
    module.training = False
    try:
        # These products overflow in f16.
        large = [torch.full_like(each, 256, dtype=torch.float16) for each in arrays]
        upcasts = bool(own(module, *large, mask.half(), scaling=0.3)[0].isfinite().all())
        terms = Terms(keywords, "sinks" in names, upcasts)
        options: list[dict[str, Any]] = [{}, every, {"dropout": 1.0}]
        options += [{name: every[name]} for name in every]
        for module.training, more in itertools.product((False, True), options):
            given = {"scaling": 0.3} | {name: more[name] for name in more if name in keywords}
            expected = own(module, *arrays, mask, **given)
            found = fused(terms, module, *arrays, mask, given)
            torch.testing.assert_close(found, expected)
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError):
        return None
    return terms
