"""The libraries that softlight is measured beside."""

from collections.abc import Sequence
from functools import partial

from softlight.bench.peers import cpu, cudnn, gpu, pyg, pytorch
from softlight.bench.peers.library import ByKind, Library
from softlight.bench.peers.own import OWN

_PYTORCH = Library("pytorch", ByKind(pytorch.eager, pytorch.loss, pytorch.sparse))
_PYG = Library("pyg", ByKind(sparse=pyg.call), ("torch_geometric",))
COMPILED = Library(
    "compile",
    ByKind(pytorch.compiled, partial(pytorch.loss, wrap=pytorch.compile_anew), pyg.compiled),
    ("triton",),
)
GPU_PEERS = (
    _PYTORCH,
    COMPILED,
    Library("cudnn", ByKind(cudnn.prepare)),
    Library("liger", ByKind(gpu.liger, gpu.liger_loss), ("liger_kernel",)),
    Library("quack", ByKind(gpu.quack), ("quack",)),
    _PYG,
)
CPU_PEERS = (
    _PYTORCH,
    Library("onnxruntime", ByKind(cpu.onnxruntime), ("onnxruntime", "onnx")),
    Library("jax", ByKind(cpu.jax), ("jax",)),
    Library("scipy", ByKind(cpu.scipy), ("scipy",)),
    _PYG,
)
PEER_NAMES = (*dict.fromkeys(peer.name for peer in GPU_PEERS + CPU_PEERS), "flashinfer")


def contenders(peers: Sequence[Library], names: Sequence[str] | None) -> list[Library]:
    """softlight, and those of `peers` that are named; None names them all."""
    return [OWN, *(peer for peer in peers if names is None or peer.name in names)]
