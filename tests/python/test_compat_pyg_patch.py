"""`softlight.compat.pyg.patch()` reaches all of PyG, and changes no result."""

import ast
import importlib.util
import sys
import types
from pathlib import Path

import pytest
import torch

import softlight as sl
from effort import sampled, thorough
from fresh_process import run_script
from softlight.compat import pyg

geometric = pytest.importorskip("torch_geometric")
nn = geometric.nn
home = geometric.utils._softmax  # a global that held PyG's function would be patched

NODES, WIDTH = 8, 4
METADATA = ["node"], [("node", "to", "node")]


@pytest.fixture(autouse=True)
def _unpatched_afterwards():
    yield
    pyg.unpatch()


@pytest.fixture
def calls(monkeypatch):
    seen, original = [], sl.segment_softmax
    monkeypatch.setattr(
        sl, "segment_softmax", lambda *given, **more: seen.append(1) or original(*given, **more)
    )
    return seen


def importers():
    """The modules whose source imports the function, found with no help from the patch."""
    root = Path(geometric.__file__).parent
    for path in root.rglob("*.py"):
        source = path.read_text()
        if "softmax" in source and any(
            isinstance(node, ast.ImportFrom) and "softmax" in [each.name for each in node.names]
            for node in ast.walk(ast.parse(source))
        ):
            parts = path.relative_to(root.parent).with_suffix("").parts
            yield ".".join(parts).removesuffix(".__init__")


def holders(function):
    modules = {name: each for name, each in sys.modules.items() if name.startswith("torch_geom")}
    return {name for name, each in modules.items() if vars(each).get("softmax") is function}


def test_it_reaches_every_module_and_is_undone():
    nn.GATConv(2, 2)  # generates its `propagate` and `edge_updater`
    expected = set(importers())
    assert len(expected) > 20
    for name in expected:
        importlib.import_module(name)
    before = holders(home.softmax)

    reached = pyg.patch()
    generated = "torch_geometric.nn.conv.gat_conv_GATConv_"
    assert expected | {generated + "propagate", generated + "edge_updater"} <= set(reached)
    assert holders(home.softmax) == {"torch_geometric.utils._softmax"}
    assert pyg.patch() == reached
    for _ in range(2):
        pyg.unpatch()
        assert holders(home.softmax) == before


def test_a_programs_own_modules(monkeypatch, calls):
    def load(name, source):
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        exec(source, vars(module))
        return module

    early = load("early", "from torch_geometric.utils import softmax as normalise")
    direct = load("direct", "from softlight.compat.pyg import softmax")
    assert {"early", "direct"} & set(pyg.patch()) == {"early"}
    late = load("late", "from torch_geometric.utils import softmax")
    for function in (early.normalise, late.softmax):
        assert function(torch.ones(2), index=torch.tensor([0, 0])).tolist() == [0.5, 0.5]
    assert len(calls) == 2
    pyg.unpatch()
    assert (early.normalise, late.softmax, direct.softmax) == (
        home.softmax,
        home.softmax,
        pyg.softmax,
    )


def test_a_lazy_module_stays_unloaded(monkeypatch, tmp_path):
    (path := tmp_path / "lazy.py").write_text("raise AssertionError")
    spec = importlib.util.spec_from_file_location("lazy", path)
    spec.loader = importlib.util.LazyLoader(spec.loader)
    monkeypatch.setitem(sys.modules, "lazy", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert "lazy" not in pyg.patch()


def on_edges(layer, x, edges):
    return layer(x, edges)


def on_sorted_edges(layer, x, edges):
    """These bring a `ptr`."""
    return layer(x, geometric.EdgeIndex(edges, sparse_size=(NODES, NODES)).sort_by("col")[0])


def on_types(layer, x, edges):
    return layer({"node": x}, {METADATA[1][0]: edges})["node"]


def on_groups(layer, x, edges):
    return layer(x, edges[0, :NODES].sort().values)


def pooled(layer, x, edges):
    return layer(x, edges, batch=edges.new_zeros(NODES))[0]


LAYERS = {
    "agnn": (nn.AGNNConv, on_edges),
    "gat": (lambda: nn.GATConv(WIDTH, 3, heads=2), on_edges),
    "gat, sorted": (lambda: nn.GATConv(WIDTH, 3, 2, add_self_loops=False), on_sorted_edges),
    "gatv2": (lambda: nn.GATv2Conv(WIDTH, 3, heads=2), on_edges),
    "gen": (lambda: nn.GENConv(WIDTH, 3, learn_t=True, norm=None), on_edges),
    "gen, sorted": (lambda: nn.GENConv(WIDTH, 3, norm=None), on_sorted_edges),
    "general": (lambda: nn.GeneralConv(WIDTH, 3, attention=True), on_edges),
    "han": (lambda: nn.HANConv(WIDTH, 4, METADATA, heads=2), on_types),
    "heat": (
        lambda: nn.HEATConv(WIDTH, 3, 2, 2, 2, WIDTH, 2),
        lambda layer, x, edges: layer(x, edges, edges[0, :NODES] % 2, edges[1] % 2, x[edges[0]]),
    ),
    "hgt": (lambda: nn.HGTConv(WIDTH, 4, METADATA, heads=2), on_types),
    "hypergraph": (
        lambda: nn.HypergraphConv(WIDTH, 3, use_attention=True),
        lambda layer, x, edges: layer(x, edges, hyperedge_attr=x),
    ),
    "point": (
        lambda: nn.PointTransformerConv(WIDTH, 3),
        lambda layer, x, edges: layer(x, x[:, :3], edges),
    ),
    "rgat": (
        lambda: nn.RGATConv(WIDTH, 3, 3, attention_mechanism="within-relation"),
        lambda layer, x, edges: layer(x, edges, edges[0] % 2),  # one relation has no edges
    ),
    "supergat": (lambda: nn.SuperGATConv(WIDTH, 3, heads=2), on_edges),
    "transformer": (lambda: nn.TransformerConv(WIDTH, 3, heads=2), on_edges),
    "transformer, sorted": (lambda: nn.TransformerConv(WIDTH, 3, heads=2), on_sorted_edges),
    "attentional": (lambda: nn.AttentionalAggregation(torch.nn.Linear(WIDTH, 1)), on_groups),
    "softmax": (lambda: nn.SoftmaxAggregation(learn=True), on_groups),
    "softmax, ptr": (
        nn.SoftmaxAggregation,
        lambda layer, x, edges: layer(x, ptr=edges.new_tensor([0, 3, 3, NODES])),
    ),
    "set2set": (lambda: nn.Set2Set(WIDTH, 2), on_groups),
    "asap": (
        lambda: nn.ASAPooling(WIDTH),
        lambda layer, x, edges: layer(x, edges, x.new_ones(edges.shape[1]))[0],
    ),
    "edge": (lambda: nn.EdgePooling(WIDTH), pooled),
    "sag": (lambda: nn.SAGPooling(WIDTH, min_score=0.05), pooled),
    "topk": (lambda: nn.TopKPooling(WIDTH, min_score=0.05), pooled),
    "attentive_fp": (
        lambda: nn.AttentiveFP(WIDTH, 4, 2, WIDTH, 2, 2),
        lambda layer, x, edges: layer(x, edges, x[edges[0]], edges.new_zeros(NODES)),
    ),
}


def graph(device):
    x = torch.randn(NODES, WIDTH, dtype=torch.float64).to(device).requires_grad_()
    return x, torch.randint(NODES, (2, 30)).to(device)


def outcome(layer, call, x, edges):
    y = call(layer, x, edges)
    inputs = [x, *layer.parameters()]
    return y, torch.autograd.grad(y.sin().sum(), inputs, materialize_grads=True)


@pytest.mark.filterwarnings("ignore:.*(Sparse|scatter)")
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_that_was_built_before(device, name, calls):
    build, call = LAYERS[name]
    # cuDNN differentiates an LSTM only in training mode.
    arguments = build().to(device, torch.float64).train(name == "set2set"), call, *graph(device)
    expected = outcome(*arguments)
    assert not calls
    pyg.patch()
    torch.testing.assert_close(outcome(*arguments), expected)
    assert calls


@pytest.mark.parametrize("name", sampled(["gat", "transformer"], "gat"))
def test_a_compiled_layer_follows_the_patch(device, name):
    graphs = []
    layer, arguments = LAYERS[name][0]().to(device, torch.float64), (on_edges, *graph(device))
    torch.compiler.reset()
    layer.add_self_loops = False  # their number depends on data
    layer.compile(backend=lambda module, _: graphs.append(module.code) or module, fullgraph=True)
    expected = outcome(layer, *arguments)
    pyg.patch()
    torch.testing.assert_close(outcome(layer, *arguments), expected)
    assert ["softlight" in code for code in graphs] == [False, True]


needs_torchscript = pytest.mark.skipif(
    not hasattr(getattr(torch, "jit", None), "script"), reason="no TorchScript"
)


@needs_torchscript
def test_a_scripted_layer(device):
    pyg.patch()
    layer = nn.SoftmaxAggregation().to(device)
    given = torch.randn(4, 2, device=device), torch.tensor([0, 0, 1, 1], device=device)
    scripted = torch.jit.script(layer)
    assert "softlight::segment_softmax" in str(scripted.inlined_graph)
    pyg.unpatch()
    torch.testing.assert_close(scripted(*given), layer(*given))


@thorough
@needs_torchscript
def test_scripted_layers_in_a_process_that_patches_first(device):
    run_script(f"""
        import torch
        from softlight.compat import pyg

        pyg.patch()
        from torch_geometric import nn

        graph = torch.randn(8, 3).to({device!r}), torch.randint(8, (2, 30)).to({device!r})
        pyg.unpatch()
        built_unpatched = nn.AGNNConv()
        pyg.patch()
        for layer in (built_unpatched, nn.GENConv(3, 2), nn.TopKPooling(3, min_score=0.1)):
            scripted = torch.jit.script(layer.to({device!r}))
            assert "softlight::segment_softmax" in str(scripted.inlined_graph)
            pyg.unpatch()
            torch.testing.assert_close(scripted(*graph), layer(*graph))
            pyg.patch()
    """)
