import enum
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

_Readable: TypeAlias = Callable[[Any, str], Any]
_Allocate: TypeAlias = Callable[[Any, list[int], list[int], Any], Any]
_Operands: TypeAlias = tuple[Any, ...] | None

version: str

def info() -> list[tuple[str, str, str]]: ...
def begin_preparing(gpu: str, computes: bool, /) -> int: ...
def end_preparing(ticket: int, /) -> None: ...
def cache_usage() -> tuple[bytes, int, int, int]: ...
def clear_cache() -> None: ...
def is_numeric_seed(seed: object, /) -> bool: ...
def ambiguities(
    shape: Sequence[int],
    dim: object,
    option_shapes: tuple[Sequence[int] | None, ...],
    bias_shapes: Sequence[Sequence[int]],
    /,
) -> list[str]: ...
def dense_strides(shape: Sequence[int], like_strides: Sequence[int], /) -> list[int]: ...

class DType(enum.Enum):
    f16 = 0
    bf16 = 1
    f32 = 2
    f64 = 3

class Operation(enum.Enum):
    softmax = 0
    softmin = 1
    log_softmax = 2
    logsumexp = 3

class Request:
    def __init__(
        self,
        operation: Operation,
        dim: object,
        axis: object,
        score: tuple[object, ...],
        batch_invariant: object,
        accumulate: object,
        empty: object,
        dropout: object,
        seed: object,
        return_lse: object = False,
        keepdim: object = False,
        return_undropped: object = False,
        /,
    ) -> None: ...
    @property
    def dim(self) -> list[int] | None: ...
    @property
    def needs_x(self) -> bool: ...
    @property
    def lacks_seed(self) -> bool: ...
    @property
    def return_undropped(self) -> bool: ...
    def take_arrays(self) -> tuple[Any, ...] | None: ...

class Framework:
    @staticmethod
    def numpy(
        array_type: type, dtypes: Sequence[object], readable: _Readable, allocate: _Allocate, /
    ) -> Framework: ...
    @staticmethod
    def torch(
        array_type: type, dtypes: Sequence[object], readable: _Readable, allocate: _Allocate, /
    ) -> Framework: ...
    @staticmethod
    def cupy(
        array_type: type,
        dtypes: Sequence[object],
        readable: _Readable,
        allocate: _Allocate,
        current_stream: Callable[[Any], Any],
        allocate_bytes: Callable[[Any, int], Any],
        /,
    ) -> Framework: ...
    def forward(
        self,
        request: Request,
        x: Any,
        dtype: DType | None,
        out: Any,
        operands: _Operands,
        return_sink_probability: bool = False,
        /,
    ) -> Any: ...
    def backward(
        self,
        request: Request,
        grad: Any,
        y: Any,
        x: Any,
        grad_lse: Any,
        dtype: DType | None,
        out: Any,
        operands: _Operands,
        /,
    ) -> Any: ...
    def draw_mask(self, shape: Sequence[int], p: object, seed: Any, out: Any, /) -> None: ...
    def check_bias(self, like: Any, bias: Any, /) -> None: ...
