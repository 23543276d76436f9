"""The operations in plain f64 NumPy, and the comparison that the tests share.

The C++ tests hold the kernels to the exact error bounds. The tolerance here is the bound's worst
case for these tests' inputs: rows of up to 2^25 scores that lie within about 20 of each other.
"""

import numpy as np
import torch

FORWARD = ["softmax", "softmin", "log_softmax", "logsumexp"]
ELEMENTWISE = FORWARD[:3]

_ARITHMETIC = 96
_TOLERANCE = {
    "float16": 2.0**-11 + _ARITHMETIC * 2.0**-23,
    "bfloat16": 2.0**-8 + _ARITHMETIC * 2.0**-23,
    "float32": _ARITHMETIC * 2.0**-23,
    "float64": _ARITHMETIC * 2.0**-52,
}


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def f64(array):
    if isinstance(array, torch.Tensor):
        return array.detach().cpu().double().resolve_neg().numpy()
    return np.array(array, dtype=np.float64)


def forward(name, x, dim=-1, scale=1.0, temperature=1.0, keepdim=False):
    z = f64(x) * (-scale if name == "softmin" else scale) / temperature
    top = z.max(dim, keepdims=True)
    log_total = np.log(np.exp(z - top).sum(dim, keepdims=True))
    if name == "logsumexp":
        return top + log_total if keepdim else (top + log_total).squeeze(dim)
    return z - top - log_total if name == "log_softmax" else np.exp(z - top - log_total)


def backward(name, grad, x, dim=-1, scale=1.0, temperature=1.0):
    """For logsumexp, `grad` has the axes of `dim` removed."""
    slope = (-scale if name == "softmin" else scale) / temperature
    y, grad = forward("softmax", x, dim, slope), f64(grad)
    if name == "logsumexp":
        return slope * y * np.expand_dims(grad, dim)
    if name == "log_softmax":
        return slope * (grad - y * grad.sum(dim, keepdims=True))
    return slope * y * (grad - (y * grad).sum(dim, keepdims=True))


def assert_close(actual, expected, *, terms=1.0, like=None):
    """`terms` is the size of what may cancel; `like` the coarsest array that led to `actual`."""
    dtype = str((actual if like is None else like).dtype).removeprefix("torch.")
    tolerance = _TOLERANCE[dtype]
    assert tuple(actual.shape) == np.shape(expected)
    np.testing.assert_allclose(
        f64(actual), expected, rtol=tolerance, atol=tolerance * terms, equal_nan=False
    )


def assert_forward(actual, name, x, *arguments, **options):
    # A probability is right relative to itself, down to f16's subnormal numbers.
    terms = 1.0 if "log" in name else 2.0**-14
    assert_close(actual, forward(name, x, *arguments, **options), terms=terms)
