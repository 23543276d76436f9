"""Dense calls that together use every option, for the tests of tracers and transforms.

Each is a function of x, with shape (batch, queries, keys), a bias of (queries, keys), and positive
numbers of shape (batch, queries). What else it needs, it derives from their shapes.
"""

import torch

import softlight as sl


def inputs(device, dtype=torch.float64, shape=(2, 3, 5)):
    x = torch.randn(shape, device=device, dtype=dtype)
    return x, torch.randn_like(x[0]), torch.rand_like(x[..., 0]) + 0.5


def leaves(*arguments, **options):
    return tuple(tensor.requires_grad_() for tensor in inputs(*arguments, **options))


def listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def _mask(x):
    return torch.arange(x.shape[-1], device=x.device) % 3 != 1


def _lengths(x):
    return torch.arange(x.shape[1], device=x.device)[None]  # the first row is empty


def _seed(x):
    return torch.arange(2, device=x.device) + 7


def _finite(logarithms):
    return torch.where(logarithms == -torch.inf, 0, logarithms)


def _everything(x, bias, rows):
    return sl.softmax(
        x,
        scale=x.shape[-1] ** -0.5,
        softcap=2,
        bias=[bias, rows[..., None] * bias[0]],
        temperature=rows,
        sink=bias[0, 0],
        mask=_mask(x),
        lengths=_lengths(x) + 2,
        causal=True,
        window=(2, 1),
        diagonal=x.shape[-1] - x.shape[-2],
        dropout=0.25,
        seed=(2**64 - 1, 3),
        batch_invariant=True,
        return_lse=True,
    )


def _masks(x, bias, _):
    packed, ready = sl.dropout_mask(x, 0.5, _seed(x), packed=True), sl.dropout_mask(bias, 0.5, 1)
    return sl.softmax(x, dropout=0.5, seed=packed), sl.softmin(x, 1, dropout=0.5, seed=ready)


CASES = {
    "plain": lambda x, bias, rows: (sl.softmax(x), sl.log_softmax(x, 0), sl.logsumexp(x, 1)),
    "everything": _everything,
    "from y": lambda x, bias, rows: sl.softmin(
        x, bias=bias, temperature=0.7, sink=0.5, lengths=_lengths(x), return_lse=True
    ),
    "logarithms": lambda x, bias, rows: (
        _finite(sl.log_softmax(x, bias=bias, lengths=_lengths(x), window=2, empty="zero")),
        _finite(sl.log_softmax(x, sink=rows, temperature=rows[:1, :, None], mask=_mask(x))),
    ),
    "axes": lambda x, bias, rows: (
        sl.logsumexp(x, axis=(0, -1), keepdims=True, bias=bias, sink=rows[0]),
        sl.logsumexp(x.transpose(0, 2), None, scale=-2, temperature=rows[0, 0]),
        *sl.log_softmax(x.permute(2, 0, 1), [1], empty="nan", return_lse=True),
    ),
    "three biases": lambda x, bias, rows: sl.softmax(
        x, 1, bias=[bias, None, rows[..., None], bias[:, :1]], dropout=0.5, seed=_seed(x)
    ),
    "masks": _masks,
    "backward calls": lambda x, bias, rows: (
        sl.softmax_backward(x * x, x=x, bias=bias, temperature=rows, dropout=0.5, seed=5),
        sl.softmax_backward(x, sl.softmax(x * bias, causal=True), scale=2, causal=True),
        sl.log_softmax_backward(x.sin(), sl.log_softmax(x, 1), 1),
        sl.log_softmax_backward(x.cos(), x=x, softcap=1.5, sink=rows, mask=_mask(x)),
    ),
}


def every_case(*tensors):
    return [result for case in CASES.values() for result in listed(case(*tensors))]


def writing(x, bias, rows):
    """The calls with `out`, which autograd does not record."""
    out, half = x.clone(), x.to(torch.float16)
    assert sl.softmax(out, out=out, bias=bias) is out
    _, lse = sl.softmin(x, out=half, accumulate=True, return_lse=True)
    dx = sl.softmax_backward(x, out, out=x.clone(), accumulate=True, temperature=rows)
    return out, half, lse, dx, sl.logsumexp((x * 3).long(), dtype=torch.float32)


def with_gradients(function, tensors):
    """The results, then the gradients under a fixed upstream gradient."""
    results = listed(function(*tensors))
    upstream = [
        torch.arange(each.numel(), device=each.device).sin().view(each.shape).to(each.dtype)
        for each in results
    ]
    wanted = [tensor for tensor in tensors if tensor.requires_grad]
    return *results, *torch.autograd.grad(results, wanted, upstream, materialize_grads=True)
