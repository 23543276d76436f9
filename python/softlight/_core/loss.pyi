from typing import Any, TypeAlias

from softlight._core import Framework, Request
from softlight._loss.shards import Shard

_Tuple: TypeAlias = tuple[Any, ...]

def forward(
    framework: Framework,
    request: Request,
    terms: _Tuple,
    inputs: _Tuple,
    operands: _Tuple,
    shard: Shard | None,
    /,
) -> tuple[Any, Any, Any, Any]: ...
def backward(
    framework: Framework,
    request: Request,
    terms: _Tuple,
    inputs: _Tuple,
    operands: _Tuple,
    shard: Shard | None,
    state: Any,
    grads: _Tuple,
    dx: Any,
    /,
) -> None: ...
def check_terms(terms: _Tuple, /) -> None: ...
def check_shapes(terms: _Tuple, soft: bool, shapes: _Tuple, /) -> None: ...
def row_state_size(terms: _Tuple, soft: bool, has_row_temperature: bool, /) -> int: ...
def run_on_shard(
    framework: Framework, request: Request, arrays: _Tuple, operands: _Tuple, shard: Shard, /
) -> None: ...
