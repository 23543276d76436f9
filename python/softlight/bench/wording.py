"""How figures and libraries are written, in every kind of report."""

# Each peer's name, and its mark in a chart. Shapes differ too, for readers who cannot tell the
# colours apart.
PEERS = {
    "pytorch": ("PyTorch", "o", "#d55e00"),
    "compile": ("torch.compile", "s", "#000000"),
    "cudnn": ("cuDNN", "^", "#009e73"),
    "liger": ("Liger", "v", "#e69f00"),
    "quack": ("QuACK", "P", "#0072b2"),
    "flashinfer": ("FlashInfer", "X", "#56b4e9"),
    "pyg": ("PyG", "D", "#cc79a7"),
    "onnxruntime": ("ONNX Runtime", "s", "#000000"),
    "jax": ("JAX", "^", "#009e73"),
    "scipy": ("SciPy", "v", "#e69f00"),
}


def library(name: str) -> str:
    return PEERS[name][0] if name in PEERS else name


def number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:#.3g}".rstrip(".")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
