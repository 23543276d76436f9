"""Puts softlight's kernels in the place of ATen's, and counts the calls."""

import functools
import threading
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from softlight._core.torch import (
    bypass_named_logsumexp,
    dense_kernel_pays,
    native_counts,
    override_dense,
    override_loss,
)
from softlight._frontends.call import Call
from softlight._frontends.tables import FAMILIES
from softlight._frontends.torch import operators, private, switch_sparse
from softlight._frontends.torch.autograd import eager
from softlight._frontends.torch.tensors import framework

operators.define_all()  # A loss's higher derivatives call them.

# It has an operator's signature, and returns None for a call that it does not serve.
_Kernel: TypeAlias = Callable[..., Any]

_DEVICES = ("CPU", "CUDA") if torch.version.cuda else ("CPU",)
_FAMILY = ("softmax", "log_softmax", "softmax_backward", "log_softmax_backward")
_NAMES = (
    *_FAMILY,
    *(f"sparse_{name}" for name in _FAMILY),
    "cross_entropy",
    "logsumexp",
    "safe_softmax",
    "masked_softmax",
    "masked_softmax_backward",
)

_lock = threading.Lock()
# The libraries that hold the registrations, while the switch is on.
_python_library: Any = None
_native_libraries: list[object] = []
_counts: Counter[tuple[str, str]] = Counter()
_counts_at_reset: Counter[tuple[str, str]] = Counter()
_has_warned = False


def is_on() -> bool:
    return _python_library is not None


def switch(on: bool) -> bool:
    """Returns whether it was on."""
    global _python_library
    with _lock:
        was_on = is_on()
        if on and not was_on:
            _python_library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
            try:
                _register()
            except BaseException:
                _unregister()
                raise
        elif was_on and not on:
            _unregister()
        return was_on


def counts(reset: bool) -> dict[str, dict[str, int]]:
    global _counts_at_reset
    with _lock:
        totals = _counts.copy()
        for operator, (served, declined) in native_counts().items():
            totals[_short(operator), "softlight"] += served
            totals[_short(operator), "pytorch"] += declined
        # A safe softmax also counts as a softmax. PyTorch's calls softmax, so it has been counted.
        totals["softmax", "softlight"] += totals["safe_softmax", "softlight"]
        recent = totals - _counts_at_reset
        if reset:
            _counts_at_reset = totals
    return {name: {by: recent[name, by] for by in ("softlight", "pytorch")} for name in _NAMES}


def _register() -> None:
    op = torch.ops.aten.cross_entropy_loss.default

    def decompose(_keys: Any, *arguments: Any) -> Any:
        return private.decomposed(op, *arguments)

    def pass_on(keys: Any, *arguments: Any) -> Any:
        return op.redispatch(keys.remove(torch.DispatchKey.BackendSelect), *arguments)

    # PyTorch warns of the first override in a process. From Python, the warning can be caught.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for device in _DEVICES:
            for operator, kernel in switch_sparse.KERNELS.items():
                _override(operator, f"Sparse{device}", kernel)
            _override("_safe_softmax", device, eager.switched_safe_softmax)
            _override("_masked_softmax", device, eager.switched_masked_softmax)
            _override("_masked_softmax_backward", device, eager.switched_masked_softmax_backward)
            # It has no derivative of its own, so it goes above autograd.
            if native := override_loss(f"Autograd{device}", eager):
                _native_libraries.append(native)
            else:
                _override("cross_entropy_loss", f"Autograd{device}", eager.switched_loss, decompose)
            if native := override_dense(device):
                _native_libraries.append(native)
                continue
            for name in ("softmax", "log_softmax"):
                _override(f"_{name}", device, functools.partial(_forward, name))
                _override(f"_{name}_backward_data", device, functools.partial(_backward, name))
        # A kernel in Python cannot take a tensor with named axes. Where PyTorch has such tensors
        # and they cannot bypass that kernel, logsumexp stays PyTorch's.
        if bypass := bypass_named_logsumexp():
            _native_libraries.append(bypass)
        if bypass or not hasattr(Tensor, "names"):
            for device in _DEVICES:
                _override("logsumexp", device, eager.switched_logsumexp)
        # Inference skips autograd. With a kernel for a device, tracers would not decompose it.
        _override("cross_entropy_loss", "BackendSelect", eager.switched_loss, pass_on)


def _unregister() -> None:
    global _python_library
    _native_libraries.clear()
    private.unregister(_python_library)
    _python_library = None


def _override(operator: str, key: str, kernel: _Kernel, otherwise: Any = None) -> None:
    """`otherwise(keys, *arguments)` makes PyTorch's call. By default, the key's own kernel does."""
    op = getattr(torch.ops.aten, operator).default
    original = otherwise or torch.library.get_kernel(op, key).call_boxed
    name = _short(operator)

    def serve(keys: Any, *given: Any) -> Any:
        result = failure = None
        try:
            result = kernel(*given)
        except (TypeError, ValueError, IndexError):
            pass  # PyTorch has its own errors for a bad call
        except (RuntimeError, MemoryError) as error:
            failure = str(error)
        with _lock:
            _counts[name, "pytorch" if result is None else "softlight"] += 1
        if result is None:
            result = original(keys, *given)
        if failure is not None:
            _warn_once(failure)
        return result

    _python_library.impl(op, private.hidden_from_dynamo(serve), key, with_keyset=True)


def _warn_once(reason: str) -> None:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        warnings.warn(f"softlight leaves a call to PyTorch: {reason}", stacklevel=1)


def _short(operator: str) -> str:
    return operator.removeprefix("_").removesuffix("_data").removesuffix("_loss")


# These stand in for the extension's kernels where libtorch's private functions are not used.


def _forward(name: str, x: Tensor, dim: int, widen: bool) -> Any:
    if widen and not (x.is_cuda and x.dtype is torch.float16):
        return None
    if not dense_kernel_pays(framework, name == "log_softmax", False, x, dim):
        return None
    y = x.new_empty(x.shape, dtype=torch.float32 if widen else None)
    return _run({"operation": name, "dim": dim, "empty": "nan"}, {"x": x, "y": y}, False)


def _backward(name: str, grad: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Any:
    was_widened = y.is_cuda and (dtype, y.dtype) == (torch.float16, torch.float32)
    if grad.dtype != y.dtype or not (dtype == y.dtype or was_widened):
        return None
    if not dense_kernel_pays(framework, name == "log_softmax", True, y, dim):
        return None
    arrays = {"y": y, "grad_y": grad, "grad_x": y.new_empty(y.shape, dtype=dtype)}
    return _run({"operation": name, "dim": dim}, arrays, True)


def _run(options: dict[str, Any], arrays: dict[str, Tensor], backward: bool) -> Any:
    with torch.no_grad():
        return eager.call(Call(FAMILIES["dense"], options, arrays, backward))[0]
