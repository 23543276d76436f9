from collections.abc import Callable
from typing import Any

from softlight._core import Framework, Request

def forward_and_save(framework: Framework, /) -> Callable[[Any, Any, Request], Any]: ...

class TorchEager:
    def __init__(
        self,
        framework: Framework,
        record: Callable[..., Any],
        forward: Callable[..., Any],
        backward: Callable[..., Any],
        /,
    ) -> None: ...
    def may_be_transformed(self) -> bool: ...
    def forward(self, request: Request, x: Any, dtype: Any, out: Any, /) -> Any: ...
    def backward(
        self, request: Request, grad: Any, y: Any, x: Any, dtype: Any, out: Any, /
    ) -> Any: ...
