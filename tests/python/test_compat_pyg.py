"""`softlight.compat.pyg`, beside PyG itself."""

import runpy
from pathlib import Path

import pytest
import torch

from reference import assert_close
from softlight.compat.pyg import softmax, unpatch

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


def test_the_karate_club_trains_to_the_same_losses(device, monkeypatch, capsys, request):
    request.addfinalizer(unpatch)
    pytest.importorskip("networkx")
    monkeypatch.setattr("sys.argv", [EXAMPLE.name, "--device", device])
    runpy.run_path(str(EXAMPLE), run_name="__main__")  # exits unless they agree
    placed = capsys.readouterr().out.splitlines()[-1].split()[0]
    assert int(placed) >= 30


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_contiguous_wherever_pygs_result_is(device, dim):
    whole, index = torch.randn(4, 4, 8, device=device), torch.tensor([1, 0, 1, 1], device=device)
    cube = whole[..., ::2]
    views = [cube, cube.mT, cube.transpose(0, 1), cube[:1], cube[:, :1], cube[0, 0], cube[0].T]
    for src in (view.expand(4, 4, 4) for view in views):
        ours, theirs = (call(src, index, dim=dim) for call in (softmax, geometric.utils.softmax))
        torch.testing.assert_close(ours, theirs)
        assert ours.is_contiguous() or not theirs.is_contiguous(), src.stride()


def test_integer_scores_and_a_wrapped_ptr(device):
    src, ptr = torch.tensor([1, 1, 7], device=device), torch.tensor([0, 2, 3], device=device)
    y = softmax(src, ptr=geometric.Index(ptr))
    assert y.dtype == torch.float32
    assert_close(y, [0.5, 0.5, 1])


needs_torchscript = pytest.mark.skipif(
    not hasattr(getattr(torch, "jit", None), "script"), reason="this PyTorch has no TorchScript"
)


@needs_torchscript
def test_scripted(device):
    scripted = torch.jit.script(softmax)
    src = torch.tensor([1.0, 1.0, 7.0], device=device, requires_grad=True)
    index, ptr = torch.tensor([0, 0, 1], device=device), torch.tensor([0, 2, 3], device=device)
    # The executor optimises a function after its first calls.
    for arguments in [(index,), (index, None, 2, -1), (None, ptr), (index, ptr[None], 9)] * 2:
        y = scripted(src, *arguments)
        assert_close(y, [0.5, 0.5, 1])
        assert_close(torch.autograd.grad(y[0], src)[0], [0.25, -0.25, 0])
    with torch.autocast(device):
        assert scripted(src.half(), index).dtype == softmax(src.half(), index).dtype
    with pytest.raises(torch.jit.Error, match="index or ptr"):
        scripted(src)


def test_it_needs_no_torchscript(monkeypatch):
    monkeypatch.delattr(torch, "jit")
    fresh = runpy.run_path(softmax.__code__.co_filename)["softmax"]
    monkeypatch.undo()
    assert fresh(torch.ones(2), torch.tensor([0, 0])).tolist() == [0.5, 0.5]
