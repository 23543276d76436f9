"""The types in the public calls' signatures."""

from types import EllipsisType
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeAlias, TypedDict

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import TypeVar

    # `A` is the type of a result. Each protocol recognises a library by one method, so no library
    # need be installed, and binds `A` to that method's return type: a Parameter gives a Tensor.
    # Anything else goes to NumPy, and leaves `A` at its default.
    A = TypeVar("A", covariant=True, default=NDArray[Any])

    class _Torch(Protocol[A]):
        def detach(self) -> A: ...

    class _Jax(Protocol[A]):
        def block_until_ready(self) -> A: ...

    class _CuPy(Protocol[A]):
        def reduced_view(self) -> A: ...

    class _SciPy(Protocol[A]):
        def copy(self) -> A: ...
        def tocoo(self) -> Any: ...

    _NumPy: TypeAlias = NDArray[Any] | np.generic | list[Any] | tuple[Any, ...] | range | float
    Like: TypeAlias = _Torch[A] | _Jax[A] | _CuPy[A] | _SciPy[A] | _NumPy
    Array: TypeAlias = Like[Any]
else:
    from typing import TypeVar

    A, Array = TypeVar("A"), Any

    class Like(Generic[A]):
        """An array, or a list, whose results have the type `A`."""


Dim: TypeAlias = int | tuple[int, ...] | list[int] | None
Empty: TypeAlias = Literal["zero", "nan"]
Reduction: TypeAlias = Literal["mean", "sum", "none"]
Window: TypeAlias = int | tuple[int, int] | list[int]
Seed: TypeAlias = int | tuple[int, int] | Array
Yes: TypeAlias = Literal[True]
No: TypeAlias = Literal[False]


# The overloads' keyword options, except the flags that decide how many results there are.
class _ProjectedScores(TypedDict, total=False):
    scale: float
    softcap: float | None
    bias: Array | list[Array] | None
    temperature: float | Array
    mask: Array | None
    lengths: Array | None


class Scores(_ProjectedScores, total=False):
    sink: float | Array | None
    causal: bool
    window: Window | None
    diagonal: int | None


class LogSoftmax(Scores, total=False):
    axis: Dim | EllipsisType
    dtype: Any
    out: Array | None
    accumulate: bool
    empty: Empty
    batch_invariant: bool


class Softmax(LogSoftmax, total=False):
    dropout: float
    seed: Seed | None


class _Loss(TypedDict, total=False):
    inplace_backward: bool
    batch_invariant: bool
    row_mask: Array | None


class LogProbs(Scores, _Loss, total=False):
    dim: int
    axis: int | EllipsisType
    ignore_index: int


class _CrossEntropy(_Loss, total=False):
    dim: int | None
    axis: int | EllipsisType | None
    weight: Array | None
    reduction: Reduction
    label_smoothing: float
    z_loss: float


class CrossEntropy(Scores, _CrossEntropy, total=False):
    ignore_index: int


class LinearCrossEntropy(_ProjectedScores, _CrossEntropy, total=False):
    linear_bias: Array | None
    chunk_bytes: int | None
    ignore_index: int | None
