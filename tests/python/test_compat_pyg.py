"""`softlight.compat.pyg`, beside PyG itself."""

import runpy
from pathlib import Path

import pytest
import torch

from softlight.compat.pyg import softmax

geometric = pytest.importorskip("torch_geometric")

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "graph_attention.py"


@pytest.mark.parametrize("dim", [0, -1])
def test_each_form_of_the_call(device, dim):
    src = torch.randn(6, 6, dtype=torch.float64, device=device, requires_grad=True)
    index, grad = torch.tensor([3, 0, 3, 1, 0, 3], device=device), torch.randn_like(src)
    ptr = torch.tensor([0, 0, 4, 6], device=device)
    forms = [(index, None, None), (geometric.Index(index, dim_size=5), None, 5)]
    forms.append((index, None, index.max() + 1))
    if dim == 0:  # along another axis, PyG needs a further package for these
        forms += (None, ptr, None), (index, ptr, 3)
    for arguments in forms:
        results = (
            function(src, *arguments, dim) for function in (softmax, geometric.utils.softmax)
        )
        torch.testing.assert_close(*((y, torch.autograd.grad(y, src, grad)) for y in results))
    with pytest.raises(NotImplementedError, match="index or ptr"):
        softmax(src)


def test_inside_one_of_its_layers(device, monkeypatch):
    layer = geometric.nn.GATConv(3, 2, heads=2).to(device)
    features, edges = torch.randn(8, 3, device=device), torch.randint(8, (2, 30), device=device)
    expected, calls = layer(features, edges), []
    monkeypatch.setattr(
        "torch_geometric.nn.conv.gat_conv.softmax",
        lambda *arguments: calls.append(1) or softmax(*arguments),
    )
    torch.testing.assert_close(layer(features, edges), expected)
    assert calls


def test_the_karate_club_trains_to_the_same_losses(device, monkeypatch, capsys):
    pytest.importorskip("networkx")
    monkeypatch.setattr("sys.argv", [EXAMPLE.name, "--device", device])
    runpy.run_path(str(EXAMPLE), run_name="__main__")  # exits unless they agree
    placed = capsys.readouterr().out.splitlines()[-1].split()[0]
    assert int(placed) >= 30
