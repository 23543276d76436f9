"""Modules for softmax and the losses. Importing this module imports PyTorch.

A module keeps the options of its function as attributes, and `forward` takes the arrays that change
from call to call, such as `mask` and `lengths`. An option given there holds for that call.
"""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

import softlight as sl
from softlight._frontends.torch import private
from softlight._frontends.torch.tensors import dtype_name
from softlight._types import Dim, Reduction

__all__ = [
    "CrossEntropyLoss",
    "JSDivergenceLoss",
    "KLDivergenceLoss",
    "LinearCrossEntropyLoss",
    "LogSoftmax",
    "Softmax",
    "Softmin",
]

_PER_CALL = ("bias", "mask", "lengths", "row_mask", "seed", "out", "accumulate")
_MAY_BE_TENSORS = ("weight", "temperature", "sink")


def _options_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Its options and their defaults. `axis` is `dim`, and `linear_bias` is a parameter."""
    return {
        name: each.default
        for name, each in inspect.signature(function).parameters.items()
        if each.default is not each.empty and name not in (*_PER_CALL, "axis", "linear_bias")
    }


class _Module(torch.nn.Module):
    """Holds the options of the function that a subclass names."""

    _name: ClassVar[str]
    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, function: Callable[..., Any] | None = None, **others: Any) -> None:
        super().__init_subclass__(**others)
        if function is not None:
            cls._name, cls._defaults = function.__name__, _options_of(function)

    def __init__(self, **options: Any) -> None:
        super().__init__()
        for name in options:
            if name not in self._defaults:
                hint = "; give it to forward" if name in _PER_CALL else ""
                raise TypeError(f"{type(self).__name__} has no option {name!r}{hint}")
        for name, default in self._defaults.items():
            value = options.get(name, default)
            is_tensor = name in _MAY_BE_TENSORS and isinstance(value, Tensor)
            # As in torch.nn, the class weights are a buffer even if there are none yet.
            if name == "weight" or (is_tensor and not isinstance(value, torch.nn.Parameter)):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)
        if not torch.compiler.is_dynamo_compiling():
            self._check(options)

    def _function(self, *arguments: Any, **options: Any) -> Any:
        # Dynamo cannot follow a stored function of a module that is built in the traced code.
        return getattr(sl, self._name)(*arguments, **options)

    def _check(self, options: dict[str, Any]) -> None:
        """Tries the options on a tiny NumPy array, which no tracer or default device affects."""
        numbers = {
            name: value
            for name, value in options.items()
            if name not in _MAY_BE_TENSORS or not isinstance(value, Tensor)
        }
        if (dtype := numbers.pop("dtype", None)) is not None:
            dtype_name(dtype)
        self._try(np.zeros((1,) * _rank_for(numbers.get("dim"))), numbers)

    def _try(self, x: Any, options: dict[str, Any]) -> None:
        self._function(x, x, **options)

    def _options(self, given: dict[str, Any]) -> dict[str, Any]:
        # A pickle lacks the options that a later release has added.
        own = {name: getattr(self, name, default) for name, default in self._defaults.items()}
        if "axis" in given:
            del own["dim"]
        return {**own, **given}

    def extra_repr(self) -> str:
        words = []
        for name, value in self._options({}).items():
            if isinstance(value, Tensor):
                words.append(f"{name}=<tensor of shape {tuple(value.shape)}>")
            elif value != self._defaults[name] or (name == "dim" and value is not None):
                words.append(f"{name}={value!r}")
        return ", ".join(words)


def _rank_for(dim: Any) -> int:
    """The least rank in which the axes of `dim` are distinct. `causal` needs two axes."""
    axes = [each for each in np.ravel(dim).tolist() if isinstance(each, int)]
    return min(max(2, max([-1, *axes]) + 1 - min([0, *axes])), 16)


class _Dense(_Module):
    dim: Dim

    def __init__(self, dim: Dim = -1, **options: Any) -> None:
        super().__init__(dim=dim, **options)

    def _try(self, x: Any, options: dict[str, Any]) -> None:
        self._function(x, **options, **({"seed": 0} if "dropout" in options else {}))

    def forward(self, input: Tensor, **arrays: Any) -> Any:
        options = self._options(arrays)
        if "dropout" in options and not self.training:
            options["dropout"] = 0.0
        return self._function(input, **options)


class Softmax(_Dense, function=sl.softmax):
    """`softlight.softmax`. Its `dropout` acts in training mode only."""


class Softmin(_Dense, function=sl.softmin):
    """`softlight.softmin`. Its `dropout` acts in training mode only."""


class LogSoftmax(_Dense, function=sl.log_softmax):
    """`softlight.log_softmax`."""


class CrossEntropyLoss(_Module, function=sl.cross_entropy):
    """`softlight.cross_entropy`, with the arguments and the state of `torch.nn.CrossEntropyLoss`.

    As there, the classes are on axis 1 unless `dim` names another. A `Projection` has them last.
    """

    weight: Tensor | None

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: Reduction = "mean",
        label_smoothing: float = 0.0,
        **options: Any,
    ) -> None:
        options["reduction"] = reduction
        if size_average is not None or reduce is not None:  # PyTorch reads these two, and warns
            options["reduction"] = torch.nn.NLLLoss(None, size_average, reduce=reduce).reduction
        super().__init__(
            weight=weight, ignore_index=ignore_index, label_smoothing=label_smoothing, **options
        )

    def forward(self, input: Tensor | sl.Projection[Any], target: Tensor, **arrays: Any) -> Any:
        options = self._options(arrays)
        if options.get("dim", -1) is None:
            options["dim"] = -1 if isinstance(input, sl.Projection) or input.ndim < 2 else 1
        return self._function(input, target, **options)


class LinearCrossEntropyLoss(_Module, function=sl.linear_cross_entropy):
    """A linear layer and the cross-entropy of its logits, which are never stored.

    The layer is `linear`, a `torch.nn.Linear` that gets `bias`, `device` and `dtype`. The options
    are those of `softlight.linear_cross_entropy`, so `weight` means the class weights.
    """

    weight: Tensor | None

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        bias: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.linear = torch.nn.Linear(in_features, num_classes, bias, device, dtype)
        if self.weight is not None and self.weight.shape != (num_classes,):
            shape = tuple(self.weight.shape)
            raise ValueError(f"weight has shape {shape}; one for each class needs ({num_classes},)")

    def _try(self, x: Any, options: dict[str, Any]) -> None:
        """A loss takes no Projection of NumPy arrays, so the two are checked separately."""
        row = np.zeros((1, 1))
        sl.Projection(row, row, chunk_bytes=options.pop("chunk_bytes", None))
        sl.cross_entropy(x, x, **{name: each for name, each in options.items() if each is not None})

    def forward(self, input: Tensor, target: Tensor, **arrays: Any) -> Any:
        linear = self.linear
        if skipped := _skipped_part(linear):
            raise TypeError(
                f"linear is a {type(linear).__name__} with {skipped}, which the fused loss would "
                "skip; call that layer, and give its logits to CrossEntropyLoss"
            )
        options = self._options(arrays)
        return self._function(input, linear.weight, target, linear_bias=linear.bias, **options)


def _skipped_part(linear: torch.nn.Module) -> str | None:
    """What a call of the layer would run to make its logits, beyond the plain product."""
    own = linear.__dict__
    if type(linear).forward is not torch.nn.Linear.forward or "forward" in own:
        return "a forward of its own"
    # Pruning and the older `weight_norm` replace a parameter by a tensor that a hook recomputes.
    if ("weight" in own or "bias" in own) and private.module_hooks(linear):
        return "a hook that computes its weight or bias"
    return None


class _Divergence(_Module):
    def forward(
        self, input: Tensor | sl.Projection[Any], target: Tensor | sl.Projection[Any], **arrays: Any
    ) -> Any:
        return self._function(input, target, **self._options(arrays))


class KLDivergenceLoss(_Divergence, function=sl.kl_divergence):
    """`softlight.kl_divergence`. Unlike `torch.nn.KLDivLoss`, it takes logits on both sides."""


class JSDivergenceLoss(_Divergence, function=sl.js_divergence):
    """`softlight.js_divergence` of a student's logits and a teacher's."""
