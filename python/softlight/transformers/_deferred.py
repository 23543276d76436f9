"""Logits that are computed only if something other than a loss reads them. Dynamo can trace this.

The tensor records what models do between their head and their loss: scaling, a tanh, an upcast and
a change of shape. Cross-entropy then runs on a Projection. Anything else replays the record with
PyTorch's own operations, and goes on with the result.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from softlight._families.loss import cross_entropy
from softlight._frontends.projection import Projection
from softlight._frontends.torch import private
from softlight._frontends.torch.tensors import records

_Step = tuple[str, tuple[Any, ...]]  # a method of Tensor, and its arguments
_CHANGED = (
    "these logits were never stored, and the weight or the input of their head has changed since "
    "the forward pass; read outputs.logits before the optimizer steps, or unpatch the model"
)


class Head:
    """One call of a linear head. Its parts are the input, the weight and any bias."""

    def __init__(self, parts: list[Tensor]) -> None:
        # What is frozen now must get no gradient from a later read.
        self.parts = [each if records(each) else each.detach() for each in parts]
        # Fused optimizers change a weight and leave its version as it was.
        self.checksums = [_checksum(each) for each in parts]
        self.has_loss = False
        self.fsdp_hooks: list[Any] = []
        self.device = parts[0].device.type
        self.is_cast = torch.is_autocast_enabled(self.device)
        self.cast = torch.get_autocast_dtype(self.device)

    def hooked(self, result: Tensor) -> Tensor:
        for hook in self.fsdp_hooks if result.requires_grad else ():
            result.register_hook(hook)  # type: ignore[no-untyped-call]
        return result

    def autocast(self) -> Any:
        return torch.autocast(self.device, self.cast, self.is_cast)

    def check_unchanged(self) -> None:
        pairs = list(zip(self.parts, self.checksums, strict=True))
        if torch.compiler.is_dynamo_compiling():
            for each, before in pairs:
                private.assert_in_graph((_checksum(each) == before).all(), _CHANGED)
            return
        if not self.has_loss:
            warnings.warn(
                "this model reads its logits in a way that softlight cannot fuse with the loss, "
                "so they are stored",
                stacklevel=2,
            )
        if self.device == "cuda" and torch.cuda.is_current_stream_capturing():
            return
        for each, before in pairs:
            is_there = each.device == before.device and each.untyped_storage().nbytes() > 0
            if each.numel() and not (is_there and torch.equal(_checksum(each), before)):
                raise RuntimeError(_CHANGED)


def _checksum(array: Tensor) -> Tensor:
    """A sum of integers is the same in any order, so in a compiled graph too."""
    return array.detach().contiguous().view(torch.int16).sum(-1, dtype=torch.int16)


@contextlib.contextmanager
def _apart_from_reader(requires_grad: bool) -> Iterator[None]:
    """The logits belong to the forward pass, whichever mode or checkpoint first reads them."""
    with torch.inference_mode(False), torch.set_grad_enabled(requires_grad):
        if torch.compiler.is_dynamo_compiling() or not private.top_saving_hooks(False):
            yield
        else:
            with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved):
                yield


class Record:
    """A head's result after some steps. Tensors that would share memory share a record."""

    def __init__(self, head: Head, steps: tuple[_Step, ...], is_clone: bool = False) -> None:
        self.head, self.steps = head, steps
        self.is_clone = is_clone  # see `_clone`
        self.value: Tensor | None = None

    def replay(self, *parts: Tensor) -> Tensor:
        with self.head.autocast():
            logits = functional.linear(*parts)
        for name, arguments in self.steps:
            logits = getattr(logits, name)(*arguments)
        return logits

    def read(self) -> Tensor:
        if self.value is None:
            self.head.check_unchanged()
            with _apart_from_reader(self.requires_grad()):
                self.value = self.head.hooked(self.replay(*self.head.parts))
        return self.value

    def requires_grad(self) -> bool:
        return not self.is_clone and any(each.requires_grad for each in self.head.parts)

    def score_options(self) -> dict[str, float] | None:
        """The steps as `scale` and `softcap`, if they can be put so."""
        gains = [1.0]  # before each tanh, and after the last
        for name, arguments in self.steps:
            if name == "tanh":
                gains.append(1.0)
            elif name != "float":
                gains[-1] *= arguments[0] if name == "mul" else 1 / arguments[0]
        if len(gains) == 1:
            return {"scale": gains[0]}
        is_cap = len(gains) == 2 and gains[1] > 0
        return {"scale": gains[0] * gains[1], "softcap": gains[1]} if is_cap else None


class Deferred(Tensor):
    """It has the logits' shape, and holds one NaN. PyTorch's calls get the real logits instead."""

    record: Record

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        # Dynamo inspects a graph's inputs, and must see what its guards will see.
        if func in _DESCRIBING or private.is_dynamo_inspecting():
            with private.without_subclasses():
                return func(*args, **kwargs)
        first = args[0] if args else None
        if func in (Tensor.register_hook, Tensor.retain_grad) and isinstance(first, Deferred):
            _warn_if_bypassed(first.record.head, *args[1:], **kwargs)
        if isinstance(first, Deferred) and func in _RULES:
            is_fresh = first.record.value is None and not first.record.is_clone
            result = _RULES[func](*args, **kwargs) if is_fresh else NotImplemented
            if result is not NotImplemented:
                return result
        return func(*_read(args), **_read(kwargs))


class _Eager(Deferred):
    """Some calls, such as `torch.tensor`, skip `__torch_function__`, and are caught here. Dynamo
    cannot make a tensor of such a class, so a compiled model returns a plain `Deferred`.
    """

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        with private.with_autograd():
            args, kwargs = _read(args), _read(kwargs or {})
        return func(*args, **kwargs)


class _Edge(torch.autograd.Function):
    """A user's `autograd.Function` is joined to the graph by the deferred tensor itself."""

    @staticmethod
    def forward(ctx: Any, record: Record, blank: Tensor, *_parts: Tensor) -> Tensor:
        ctx.record = record
        ctx.set_materialize_grads(False)
        return blank.detach()

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        parts = ctx.record.head.parts
        if grad is None:
            return (None,) * (2 + len(parts))
        logits, pull_back, *_ = torch.func.vjp(ctx.record.replay, *parts)
        return None, None, *pull_back(grad.reshape(logits.shape))


class _Joined(torch.autograd.Function):
    """Gives a clone's value the history that its deferred tensor has; see `_clone`."""

    @staticmethod
    def forward(ctx: Any, logits: Deferred) -> Tensor:
        return logits.record.read().detach()

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return grad


def deferred(record: Record, shape: Any, dtype: torch.dtype) -> Tensor:
    parts = record.head.parts
    blank = torch.full((), torch.nan, dtype=dtype, device=parts[0].device).expand(shape)
    if torch.compiler.is_dynamo_compiling():
        logits = blank.as_subclass(Deferred)
    else:
        logits = _Edge.apply(record, blank, *parts).as_subclass(_Eager)  # type: ignore[no-untyped-call]
    logits.record = record
    return logits


def _warn_if_bypassed(head: Head, hook: Any = None) -> None:
    if head.has_loss and not private.is_fsdps(hook):
        warnings.warn(
            "the gradient of a fused loss does not pass through outputs.logits; to see or change "
            "it there, unpatch the model",
            stacklevel=3,
        )


def _read(given: Any) -> Any:
    if isinstance(given, Deferred):
        value = given.record.read()
        if given.record.is_clone and not value.requires_grad:
            with _apart_from_reader(True):
                value = given.record.value = _Joined.apply(given)  # type: ignore[no-untyped-call]
        return value if value.shape == given.shape else value.view(given.shape)
    if type(given) in (list, tuple):
        return type(given)(_read(each) for each in given)
    return {key: _read(each) for key, each in given.items()} if type(given) is dict else given


# Each rule takes the arguments of PyTorch's function, and may give NotImplemented.


def _after(logits: Deferred, name: str, *arguments: Any) -> Any:
    # After the loss only an upcast waits, since Accelerate upcasts every output.
    if logits.record.head.has_loss and name != "float":
        return NotImplemented
    if logits.record.requires_grad() and not torch.is_grad_enabled():
        return NotImplemented
    record = Record(logits.record.head, (*logits.record.steps, (name, arguments)))
    return deferred(record, logits.shape, torch.float32 if name == "float" else logits.dtype)


def _by_number(name: str) -> Callable[..., Any]:
    def rule(logits: Deferred, other: Any, **more: Any) -> Any:
        is_plain = isinstance(other, int | float) and 0 < abs(other) < 1e30 and not more
        return _after(logits, name, other) if is_plain else NotImplemented

    return rule


def _tanh(logits: Deferred, **more: Any) -> Any:
    return NotImplemented if more else _after(logits, "tanh")


def _float(logits: Deferred, **more: Any) -> Any:
    if more:
        return NotImplemented
    return logits if logits.dtype is torch.float32 else _after(logits, "float")


def _contiguous(logits: Deferred, **more: Any) -> Any:
    return NotImplemented if more else logits


def _clone(logits: Deferred, **more: Any) -> Any:
    """DDP clones every output within an `autograd.Function`, which must not compute the logits.

    Autograd then records that Function on the deferred clone. So a read computes a value with no
    history, and `_Joined` sends its gradient through the clone. Any other clone is a read.
    """
    if more or private.follows_derivatives() or torch.is_inference_mode_enabled():
        return NotImplemented
    record = Record(logits.record.head, logits.record.steps, is_clone=True)
    return deferred(record, logits.shape, logits.dtype)


def _view(logits: Deferred, *shape: Any, **more: Any) -> Any:
    """Only to (rows, classes)."""
    classes = logits.shape[-1]
    if more or len(shape) != 2 or shape[0] != -1 or shape[1] != classes:
        return NotImplemented
    return deferred(logits.record, (logits.numel() // classes, classes), logits.dtype)


def _register_hook(logits: Deferred, hook: Any) -> Any:
    """FSDP hooks every output, only to learn that the backward pass has come to it."""
    if not private.is_fsdps(hook):
        return NotImplemented
    logits.record.head.fsdp_hooks.append(hook)
    with private.without_subclasses():  # from a compiled graph, it has no autograd node
        return logits.register_hook(hook) if logits.requires_grad else None  # type: ignore[no-untyped-call]


def _cross_entropy(logits: Deferred, target: Tensor, *more: Any, **options: Any) -> Any:
    """Only the first, which is the model's own: by a later one the weight may have changed."""
    record, head = logits.record, logits.record.head
    scores = record.score_options()
    options = {name: value for name, value in options.items() if value is not None}
    is_legacy = bool(more) or "size_average" in options or "reduce" in options
    has_classes = logits.ndim == 2 and target.ndim == 1 and target.dtype is torch.int64
    if scores is None or is_legacy or not has_classes or head.has_loss:
        return NotImplemented
    head.has_loss = True
    hidden, *linear = head.parts
    options.update(scores)
    with head.autocast():
        projection = Projection(hidden.flatten(0, -2), *linear)
        loss = head.hooked(cross_entropy(projection, target, **options))
    return loss if torch.is_autocast_enabled(head.device) else loss.to(logits.dtype)


def _grad_fn(logits: Deferred) -> Any:
    with private.without_subclasses():
        return logits.grad_fn


def _getter(name: str) -> Any:
    return getattr(Tensor, name).__get__


_DESCRIBING = (
    *map(_getter, ("shape", "ndim", "dtype", "device", "layout", "is_cuda", "is_sparse")),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__),
    *(Tensor.is_floating_point, torch.is_floating_point),
)
_RULES: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((Tensor.mul, Tensor.__mul__, Tensor.__rmul__, torch.mul), _by_number("mul")),
    **dict.fromkeys((Tensor.div, Tensor.__truediv__, torch.div), _by_number("div")),
    **dict.fromkeys((Tensor.tanh, torch.tanh), _tanh),
    **dict.fromkeys((Tensor.view, Tensor.reshape), _view),
    Tensor.float: _float,
    Tensor.clone: _clone,
    Tensor.contiguous: _contiguous,
    Tensor.register_hook: _register_hook,
    _getter("requires_grad"): lambda logits: logits.record.requires_grad(),
    _getter("grad_fn"): _grad_fn,
    functional.cross_entropy: _cross_entropy,
}
