"""Every score option and dropout in plain f64 PyTorch, so that autograd gives the gradients too."""

import numpy as np
import torch

_WORD = np.uint64(0xFFFFFFFF)


def philox(counter, key):
    """Philox4x32-10 on four arrays of counter words and two key words."""
    a, b, c, d = (np.asarray(word, np.uint64) for word in counter)
    for turn in range(10):
        low = np.uint64((key[0] + turn * 0x9E3779B9) % 2**32)
        high = np.uint64((key[1] + turn * 0xBB67AE85) % 2**32)
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b = (second >> np.uint64(32)) ^ b ^ low, second & _WORD
        c, d = (first >> np.uint64(32)) ^ d ^ high, first & _WORD
    return np.stack(np.broadcast_arrays(a, b, c, d), -1).astype("<u4")


def kept(shape, p, seed, offset=0):
    count = int(np.prod(shape))
    counter = np.arange((count + 7) // 8), 0, offset % 2**32, offset >> 32
    lanes = philox(counter, (seed % 2**32, seed >> 32)).view("<u2").ravel()[:count]
    return (lanes >= np.int64(round(65536 * p))).reshape(shape)


def exact(value):
    """`value` as a CPU tensor, with floats in f64. Gradients still reach the original."""
    tensor = torch.as_tensor(value if torch.is_tensor(value) else np.array(value)).cpu()
    return tensor.double() if tensor.is_floating_point() else tensor


def _per_row(value, x, dim):
    array = exact(value)
    return array.unsqueeze(dim) if array.ndim == x.ndim - 1 else array


def _included(x, dim, mask=None, lengths=None, causal=False, window=None, diagonal=None):
    included = torch.ones(x.shape, dtype=torch.bool) & exact(True if mask is None else mask)
    if lengths is not None:
        included &= included.new_ones(x.shape).cumsum(dim) <= _per_row(lengths, x, dim)
    queries, keys = x.shape[-2:]
    ahead = torch.arange(keys) - torch.arange(queries)[:, None]
    ahead -= keys - queries if diagonal is None else diagonal
    if causal:
        included &= ahead <= 0
    if window is not None:
        left, right = (window - 1, 0) if isinstance(window, int) else window
        included &= (-left <= ahead) & (ahead <= right)
    return included


def forward(name, x, dim=-1, *, dropout=0.0, seed=None, sink=-np.inf, temperature=1.0, **options):
    """Each row must include something, or have a sink. `seed` is an integer."""
    x = exact(x)
    z = x * options.pop("scale", 1.0) * (-1 if name == "softmin" else 1)
    if softcap := options.pop("softcap", None):
        z = softcap * torch.tanh(z / softcap)
    bias = options.pop("bias", [])
    z = (z + sum(map(exact, bias if isinstance(bias, list) else [bias]))) / _per_row(
        temperature, x, dim
    )
    included = _included(x, dim, **options)
    total = (z.exp() * included).sum(dim, keepdim=True) + _per_row(sink, x, dim).exp()
    if name == "logsumexp":
        return total.log().squeeze(dim)
    if name == "log_softmax":
        return (z - total.log()).masked_fill(~included, -np.inf)
    y = z.exp() * included / total
    return y * exact(kept(x.shape, dropout, seed)) / (1 - dropout) if dropout else y
