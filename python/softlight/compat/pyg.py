"""PyG's `torch_geometric.utils.softmax`, and a patch that puts it under all of PyG's layers."""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import softlight

__all__ = ["patch", "softmax", "unpatch"]

# The module that defines PyG's function. No layer imports from it, so it is left unpatched.
_HOME = "torch_geometric.utils._softmax"


def softmax(
    src: Tensor,
    index: Tensor | softlight.PreparedIndex | None = None,
    ptr: Tensor | None = None,
    num_nodes: int | Tensor | None = None,
    dim: int = 0,
) -> Tensor:
    """The softmax of `src` along `dim`, within the groups that `ptr` or else `index` gives."""
    offsets = _offsets(_plain(ptr), index is not None)
    count = int(num_nodes) if isinstance(num_nodes, Tensor) else num_nodes
    return softlight.segment_softmax(
        _floats(src), offsets=offsets, index=_plain(index), num_segments=count, dim=dim
    )


def patch() -> list[str]:
    """Runs PyG's softmax on softlight in every layer, whether it is built already or not.

    Each loaded module that imported PyG's function gets softlight's in its place, the program's own
    modules too. Those that are imported later get it from `torch_geometric.utils`.

    Returns:
        The sorted names of the modules that now hold softlight's function.
    """
    return _rebind(_patched_softmax)


def unpatch() -> None:
    """Gives PyG's function back to every module that has the patch's."""
    _rebind(import_module(_HOME).softmax)


def _rebind(function: Callable[..., Tensor]) -> list[str]:
    home = import_module(_HOME)
    theirs, reached = home.softmax, set()
    for name, module in sys.modules.copy().items():
        if not isinstance(module, ModuleType) or module is home or name == __name__:
            continue
        names = ModuleType.__getattribute__(module, "__dict__")  # `vars` would load a lazy module
        for key, value in names.copy().items():
            if value is theirs or value is _patched_softmax:
                names[key] = function
                reached.add(name)
    return sorted(reached)


def _patched_softmax(*arguments: Any, **keywords: Any) -> Tensor:
    """Not `softmax` itself, so that `unpatch` spares a module that imported that on purpose."""
    return softmax(*arguments, **keywords)


def _plain(index: Any) -> Any:
    """PyG's `Index` wraps a tensor."""
    return index.as_tensor() if hasattr(index, "as_tensor") else index


# TorchScript compiles the next three functions.


def _offsets(ptr: Tensor | None, has_index: bool) -> Tensor | None:
    if ptr is not None:
        # It may come with leading axes of size 1, to line up with `dim`.
        return ptr.view(ptr.shape[-1]) if ptr.ndim > 1 else ptr
    if not has_index:
        raise NotImplementedError("softmax needs index or ptr")  # PyG's type for this mistake
    return None


def _floats(src: Tensor) -> Tensor:
    """Integers become PyTorch's default float type."""
    return src if src.is_floating_point() else src * 1.0


def _scripted_softmax(
    src: Tensor,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    num_nodes: int | None = None,
    dim: int = 0,
) -> Tensor:
    offsets, values = _offsets(ptr, index is not None), _floats(src)
    if offsets is not None:
        index, num_nodes = None, None
    # Under autocast, TorchScript can crash on `is_autocast_enabled`. Its softmax tells the type.
    dtype = torch.softmax(values.new_empty([0]), 0).dtype
    result: Tensor = torch.ops.softlight.segment_softmax(
        values, offsets, index, num_nodes, None, dim, False, 1.0, 1.0, dtype
    )
    return result


def _prepare_scriptable() -> Callable[..., Tensor]:
    softlight.torch.define_operators()
    return _scripted_softmax


# `torch.jit.script` compiles what this returns. Unlike a decorator of torch.jit, the hook costs
# nothing where PyTorch has no TorchScript.
softmax.__prepare_scriptable__ = _prepare_scriptable  # type: ignore[attr-defined]
_patched_softmax.__prepare_scriptable__ = _prepare_scriptable  # type: ignore[attr-defined]
