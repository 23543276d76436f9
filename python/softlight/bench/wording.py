"""How figures and libraries are written, in every kind of report."""

_LIBRARIES = {
    "pytorch": "PyTorch",
    "compile": "torch.compile",
    "cudnn": "cuDNN",
    "liger": "Liger",
    "quack": "QuACK",
    "pyg": "PyG",
    "onnxruntime": "ONNX Runtime",
    "jax": "JAX",
    "scipy": "SciPy",
}


def library(name: str) -> str:
    return _LIBRARIES.get(name, name)


def number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:#.3g}".rstrip(".")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
