"""All use of PyTorch's private Python API, which a new release may change.

Dynamo can trace only the functions whose docstrings say so.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch._functorch.utils import enable_single_level_autograd_function
from torch._guards import CompileContext
from torch._prims_common import is_contiguous_or_false
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

__all__ = ["is_contiguous_or_false"]

_C: Any = torch._C
_aten: Any = torch.ops.aten
_Key: Any = torch.DispatchKey
_EAGER_KEYS = torch.DispatchKeySet(_Key.BackendSelect).add(_Key.ADInplaceOrView)

# Tracers and transforms

# Where the extension reads the level of forward mode.
DUAL_LEVEL = vars(forward_ad), "_current_level"


def read_modes() -> tuple[bool, bool]:
    """(tracing, CUDA autocast). Each tracer, mode and transform adds a thread-local key."""
    included = _C._dispatch_tls_local_include_set()
    return (included - _EAGER_KEYS).raw_repr() != 0, torch.is_autocast_enabled("cuda")


def in_transform() -> bool:
    """Whether a transform of torch.func is active. Dynamo can trace this."""
    return torch._C._are_functorch_transforms_active()


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def builds_graph() -> bool:
    """Whether a tracer is at work, so that no value or stride may be relied on."""
    keys, mode = _C._TorchDispatchModeKey, _C._get_dispatch_mode
    in_mode = _C._len_torch_dispatch_stack() > 0 and (mode(keys.PROXY) or mode(keys.FAKE))
    return bool(in_mode or _C._get_tracing_state())


def in_torch_compile() -> bool:
    """Whether AOTAutograd is lowering a torch.compile graph, which is not differentiated again."""
    lowers = _C._get_dispatch_mode(_C._TorchDispatchModeKey.FUNCTIONAL) is not None
    compiles = lowers and CompileContext.try_get() is not None and not torch.compiler.is_exporting()
    return compiles and not in_transform()


def watchers(tensors: Iterable[Tensor]) -> list[Any]:
    """The dispatch modes and subclasses that would see an operator on `tensors`, except tracers."""
    tracers = torch._subclasses.FakeTensor, FunctionalTensor
    found = [each for each in tensors if _C._dispatch_keys(each).has(_Key.Python)]
    modes = [mode for mode in _get_current_dispatch_mode_stack() if not mode.is_infra_mode()]
    return modes + [each for each in found if not isinstance(each, tracers)]


def has_sharding_rules(dtensor: Any) -> bool:
    """Whether the program has given DTensor a rule for one of softlight's operators."""
    rules = dtensor._op_dispatcher.sharding_propagator.op_strategy_funcs
    return any(op.namespace == "softlight" for op in rules)


def hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps Dynamo from tracing `function` after a graph break. Avoids Dynamo's slow import."""
    disabled = _disable_dynamo(function)

    def call(*arguments: Any, **keywords: Any) -> Any:
        return (disabled if "torch._dynamo" in sys.modules else function)(*arguments, **keywords)

    return call


def while_compiling(function: Callable[[dict[str, Any]], None], names: Sequence[str]) -> Any:
    """A callback for `comptime` that passes `function` the caller's locals `names`, as fakes."""

    def look(caller: Any) -> None:
        def example(proxy: Any) -> Any:
            return proxy.node.meta["example_value"] if isinstance(proxy, torch.fx.Proxy) else proxy

        proxies = {name: caller.get_local(name).as_proxy() for name in names}
        function(torch.utils._pytree.tree_map(example, proxies))

    return look


def comptime() -> Any:
    """`comptime()(while_compiling(...))` has Dynamo run a function, and not trace it."""
    from torch._dynamo.comptime import comptime

    return comptime


def example_size(size: Any) -> Any:
    """A size's value in the traced example, read without a guard. None if it depends on data."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


# Operators


class SingleLevelNode(_SingleLevelFunction):
    """An autograd function for one level of a transform, as ATen's are. Its `apply` is also twice
    as quick as that of `torch.autograd.Function`.
    """

    apply: ClassVar[Callable[..., Any]]

    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)


one_level: Callable[[], contextlib.AbstractContextManager[None]] = (
    enable_single_level_autograd_function
)
below_autograd: Callable[[], contextlib.AbstractContextManager[None]] = (
    _C._AutoDispatchBelowAutograd
)


def is_below_autograd() -> bool:
    """Whether autograd's dispatch keys are off, as in a mode's handler or in inference mode."""
    return bool(_C._dispatch_tls_is_dispatch_key_excluded(_Key.AutogradFunctionality))


def after_autograd(keys: Any) -> Any:
    return keys & _C._after_autograd_keyset


def follows_derivatives() -> bool:
    """Whether either mode of autograd is on."""
    return torch.is_grad_enabled() or bool(_C._is_fwd_grad_enabled())


def forward_mode_on() -> contextlib.AbstractContextManager[None]:
    return forward_ad._set_fwd_grad_enabled(True)


def parameter_names(op: Any) -> list[str]:
    return [parameter.name for parameter in op._schema.arguments]


def decomposed(op: Any, *arguments: Any) -> Any:
    return op._op_dk(_Key.CompositeImplicitAutograd, *arguments)


def unregister(library: Any) -> None:
    library._destroy()


# Autograd

# Called with False, it gives None unless tensors are saved through hooks.
top_saving_hooks: Callable[[bool], Any] = _C._autograd._top_saved_tensors_default_hooks


def in_compiled_autograd() -> bool:
    module = sys.modules.get("torch._dynamo.compiled_autograd")
    return module is not None and module.in_compiled_autograd_region


def backward_names_inputs() -> bool:
    """Whether this pass is `torch.autograd.grad`, or a `backward` with `inputs`."""
    return not torch.autograd._is_checkpoint_valid()  # type: ignore[no-untyped-call]


def backward_roots() -> Iterator[Any]:
    """The roots of the running backward passes.

    The engine does not expose them, so they are read from its caller's frame. For a GPU, that frame
    is on another thread's stack.
    """
    code = torch.autograd.graph._engine_run_backward.__code__
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            if frame.f_code is code:
                for root in frame.f_locals[code.co_varnames[0]]:
                    yield root.grad_fn if isinstance(root, Tensor) else root.node
            frame = frame.f_back


def age_of(node: Any) -> int:
    """The node's sequence number, which is greater for a node that was made later."""
    number: int = node._sequence_nr()
    return number


# A number for the backward pass that this thread is in, or -1.
running_pass: Callable[[], int] = _C._current_graph_task_id


def age_of_running_node() -> int | None:
    node = _C._current_autograd_node()
    return None if node is None else age_of(node)


def has_hooked_tensor(node: Any, results_only: bool) -> bool:
    """Whether the node still has a tensor that it saved through hooks."""
    kind: Any = type(node)
    for name in _saved_names(kind):
        if results_only and not name.startswith(("_raw_saved_result", "_raw_saved_tensors")):
            continue
        try:
            found = getattr(node, name)
        except RuntimeError:  # the node has run and freed its saved tensors
            continue
        listed = found if isinstance(found, tuple) else (found,)
        if any(getattr(each, "unpack_hook", None) is not None for each in listed):
            return True
    return False


@functools.cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


# Tensors

# The attribute that `base_of` reads, for the extension.
BASE = "_base"


def base_of(tensor: Tensor) -> Any:
    return tensor._base


def version_of(tensor: Tensor) -> int:
    return tensor._version


def has_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks)


is_zero_tensor: Callable[[Tensor], bool] = Tensor._is_zerotensor
has_storage: Callable[[Tensor], bool] = _C._has_storage
are_aliases: Callable[[Tensor, Tensor], bool] = _C._is_alias_of


def storage_users(tensor: Tensor) -> int:
    """The number of tensors that share this tensor's memory, itself included."""
    storage = tensor.untyped_storage()
    users: int = _C._storage_Use_Count(storage._cdata)
    return users - 1


@contextlib.contextmanager
def unseen_by_modes() -> Iterator[None]:
    with _C._DisableTorchDispatch(), _C.DisableTorchFunction():
        yield


# What `softlight bench` measures, or measures with

softmax_backward: Callable[..., Tensor] = torch._softmax_backward_data
log_softmax_backward: Callable[..., Tensor] = torch._log_softmax_backward_data
sparse_softmax_backward: Callable[..., Tensor] = torch._sparse_softmax_backward_data
keep_gpu_busy: Callable[[int], None] = torch.cuda._sleep  # for so many cycles


def aten_softmax(x: Tensor) -> Any:
    return torch.ops.aten._softmax.default(x, -1, False)


def without_donated_buffers() -> Any:
    """A compiled backward pass that reuses the memory of what was saved can run only once."""
    from torch._functorch import config

    return config.patch(donated_buffer=False)


# Sparse and nested tensors. The public constructors warn about unchecked invariants, even when
# told not to check.

new_coo: Callable[..., Tensor] = _aten._sparse_coo_tensor_unsafe.default
new_compressed: Callable[..., Tensor] = _aten._sparse_compressed_tensor_unsafe.default


def coo_parts(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """The indices and the values, coalesced or not."""
    return tensor._indices(), tensor._values()


def ragged_axis(tensor: Any) -> int:
    """Dynamo can trace this, and the next."""
    axis: int = tensor._ragged_idx
    return axis


def cached_lengths(tensor: Any) -> tuple[Any, Any]:
    """The least and the greatest length of a jagged tensor, where they are known."""
    return tensor._maybe_min_seqlen, tensor._maybe_max_seqlen


# Modules and subclasses of Tensor

without_subclasses: Callable[[], contextlib.AbstractContextManager[None]] = (
    _C.DisableTorchFunctionSubclass
)


def with_autograd() -> Any:
    """Turns autograd back on inside a subclass's `__torch_dispatch__`."""
    return _C._SetExcludeDispatchKeyGuard(_Key.AutogradFunctionality, False)


def is_fsdps(hook: Any) -> bool:
    return str(getattr(hook, "__module__", "")).startswith("torch.distributed.fsdp.")


def module_hooks(module: torch.nn.Module) -> list[Any]:
    """The forward and backward hooks that a call of `module` runs. Dynamo can trace this."""
    every = torch.nn.modules.module
    tables = (
        *(module._forward_pre_hooks, every._global_forward_pre_hooks),
        *(module._forward_hooks, every._global_forward_hooks),
        *(module._backward_pre_hooks, every._global_backward_pre_hooks),
        *(module._backward_hooks, every._global_backward_hooks),
    )
    return [hook for table in tables for hook in table.values()]


def is_dynamo_inspecting() -> bool:
    """Whether Dynamo's own code is the caller, and not code that it traces."""
    return not torch.compiler.is_dynamo_compiling() and CompileContext.try_get() is not None


def assert_in_graph(condition: Tensor, message: str) -> None:
    torch._assert_async(condition, message)
