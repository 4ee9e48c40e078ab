"""The extension module, from src/bindings. src/api/engine.h says what each call does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

_Words: TypeAlias = Mapping[str, Sequence[str]]

# Arrays are contiguous buffers of float32 or int64.
_Reader: TypeAlias = Callable[[str], Any]

# Each has a name, its aliases, a shape, and for integers their type in safetensors, or else "".
_Tensors: TypeAlias = Sequence[tuple[str, Sequence[str], Sequence[int], str]]

class Floats:
    """A buffer of float32."""

class Membership:
    def __init__(
        self,
        rank: int,
        ranks: int,
        gpu: int,
        host: str,
        port: int,
        prefix: str,
        timeout: float,
        open_gloo: Callable[[list[int], int], object],
        /,
    ) -> None: ...

class Engine:
    def __init__(
        self, config: str, settings: _Words, read: _Reader, membership: Membership | None, /
    ) -> None: ...
    def layout(self) -> dict[str, list[str]]: ...
    def steps(self) -> int: ...
    def skip(self) -> None: ...
    def step(
        self, batch: Mapping[str, Any], rate: float, count: int, rows: int, /
    ) -> tuple[float, float, bool]: ...
    def evaluate_as(self, config: str, /) -> None: ...
    def evaluate(self, batch: Mapping[str, Any], count: int, rows: int, /) -> float: ...
    def weights(self) -> dict[str, Floats]: ...
    def load_weights(self, read: _Reader, /) -> None: ...
    def save_weights(
        self, folder: str, dtype: str, tensors: _Tensors, read: _Reader, /
    ) -> None: ...
    def save(self, checkpoints: str, /) -> str: ...
    def check_resume(self, checkpoint: str, read: _Reader, /) -> None: ...
    def resume(self, checkpoint: str, read: _Reader, /) -> None: ...

def open_weights(
    folder: str, tensors: _Tensors, base_prefix: str, /
) -> Callable[[int], Floats | None]: ...
def plan(config: str, settings: _Words, /) -> tuple[str, str]: ...
