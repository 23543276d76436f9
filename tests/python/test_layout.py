"""The package's layout, as docs/internals/architecture.md describes it."""

import ast
import graphlib
import importlib
import inspect
from pathlib import Path

import pytest

import softlight as sl
from softlight import _types

ROOT = Path(sl.__file__).parent
PRIVATE = "softlight._frontends.torch.private"


def module_name(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


TREES = {module_name(path): ast.parse(path.read_bytes()) for path in ROOT.rglob("*.py")}


def nodes(tree, *kinds):
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


def imported_names(tree):
    """In full, wherever the statement stands."""
    for node in nodes(tree, ast.Import):
        yield from (alias.name for alias in node.names)
    for node in nodes(tree, ast.ImportFrom):
        assert node.level == 0, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports(tree):
    """The package's modules that it imports, by a statement or through `import_module`."""
    names = {name for name in imported_names(tree) if not name.startswith("softlight._core")}
    found = {name if name in TREES else name.rpartition(".")[0] for name in names}
    if any(ast.unparse(call.func).endswith("import_module") for call in nodes(tree, ast.Call)):
        # Any dotted string may be what it is given. An f-string's start is joined to any other.
        strings = {node.value for node in nodes(tree, ast.Constant) if isinstance(node.value, str)}
        starts = {each for each in strings if each.startswith("softlight.") and each[-1] == "."}
        found |= {each for each in strings if "." in each}
        found |= {start + each for start in starts for each in strings}
    return found & TREES.keys()


GRAPH = {name: imports(tree) for name, tree in TREES.items()}


def test_imports_are_seen_in_functions_and_in_strings():
    assert "softlight.distributed._dtensor" in GRAPH["softlight.distributed._calls"]
    assert "softlight._frontends.torch.switch" in GRAPH["softlight.torch"]
    assert "softlight._frontends.cupy" in GRAPH["softlight._frontends.dispatch"]


def test_there_is_no_import_circle():
    graphlib.TopologicalSorter(GRAPH).prepare()  # its error lists the circle


@pytest.mark.parametrize(
    ("layer", "below"), [("_frontends", ["_types"]), ("_families", ["_frontends", "_types"])]
)
def test_arrows_point_down(layer, below):
    allowed = tuple(f"softlight.{each}" for each in (layer, *below))
    arrows = [(name, to) for name in GRAPH if name.startswith(allowed[0]) for to in GRAPH[name]]
    assert arrows
    assert [arrow for arrow in arrows if not arrow[1].startswith(allowed)] == []


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_uses(tree):
    """Source does not tell whose attribute a name is, so this takes any that the file does not set
    or define itself, and that is not Python's own.
    """
    paths = {name for name in imported_names(tree) if name.partition(".")[0] == "torch"}
    attributes = [each for each in nodes(tree, ast.Attribute) if ast.unparse(each.value) != "self"]
    names = {each.attr for each in attributes if ast.unparse(each.value) != "sys"}
    for call in nodes(tree, ast.Call):
        if ast.unparse(call.func) in ("getattr", "hasattr", "setattr"):
            names.add(call.args[1].value if isinstance(call.args[1], ast.Constant) else "")
    own = {each.attr for each in nodes(tree, ast.Attribute) if ast.unparse(each.value) == "self"}
    own |= {each.name for each in nodes(tree, ast.FunctionDef)} | {"_asdict", "_fields", "_replace"}
    own.add("_attn_implementation")  # Transformers documents it
    return {each for each in paths | names - own if any(map(is_private, each.split(".")))}


def test_one_module_uses_pytorchs_private_api():
    uses = {name: private_uses(tree) for name, tree in TREES.items()}
    assert {"_C", "_version", "torch._guards.CompileContext"} <= uses.pop(PRIVATE)
    assert {name: found for name, found in uses.items() if found} == {}


FAMILIES = [importlib.import_module(name) for name in TREES if "._families." in name]
DECLARED = {
    name: value
    for module in FAMILIES
    for name, value in vars(module).items()
    if inspect.isfunction(value) and hasattr(value, "signature")
}
# These take their arguments apart, and hand them to a declared call.
STANDS_FOR = {
    "segment_softmax": "_forward",
    "segment_softmax_backward": "_backward",
    "kl_divergence": "_divergence",
    "js_divergence": "_divergence",
}


@pytest.mark.parametrize("name", sorted(set(sl.__all__) & {*DECLARED, *STANDS_FOR}))
def test_defaults_are_those_of_the_table(name):
    """A call skips an option that is at its default, so the table's is what counts."""
    signature = DECLARED[STANDS_FOR.get(name, name)].signature
    own, tables = {}, {}
    for keyword, option in signature.options.items():
        default = signature.defaults[keyword]
        if default not in (..., inspect.Parameter.empty):
            own[keyword] = default
            tables[keyword] = signature.family.defaults[option]
    if isinstance(tables.get("dim"), tuple):
        own["dim"] = (own["dim"],)
    if name == "cross_entropy":  # None, since logits of more than two axes must name one
        assert (own.pop("dim"), tables.pop("dim")) == (None, -1)
    assert own
    assert own == tables


@pytest.mark.parametrize("name", ["kl_divergence", "js_divergence"])
def test_a_divergence_has_the_defaults_of_the_call_it_stands_for(name):
    own = inspect.signature(getattr(sl, name)).parameters
    declared = inspect.signature(DECLARED[STANDS_FOR[name]]).parameters
    assert [each.default for each in own.values()] == [declared[key].default for key in own]


def test_linear_cross_entropy_passes_on_every_option_that_a_projection_takes():
    own, whole = map(inspect.signature, (sl.linear_cross_entropy, sl.cross_entropy))
    shared = whole.parameters.keys() - {"logits", "target", "ignore_index"}
    shared -= {"sink", "causal", "window", "diagonal"}
    source = inspect.getsource(sl.linear_cross_entropy)
    for name in shared:
        assert own.parameters[name] == whole.parameters[name]
        assert f" {name}={name}," in source


@pytest.mark.parametrize("name", ["softlight._families.softmax", "softlight._families.loss"])
def test_overloads_have_the_parameters_of_their_function(name):
    overloads = [each for each in nodes(TREES[name], ast.FunctionDef) if each.args.kwarg]
    assert overloads
    for each in overloads:
        options = each.args.kwarg.annotation.value.removeprefix("Unpack[").removesuffix("]")
        listed = {parameter.arg for parameter in (*each.args.args, *each.args.kwonlyargs)}
        listed |= getattr(_types, options).__annotations__.keys()
        assert listed == inspect.signature(getattr(sl, each.name)).parameters.keys(), each.name
