from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, final

__all__ = ["Policy", "execute", "main"]

@final
class Policy:
    def __new__(cls, path: str | PathLike[str], seed: int) -> Policy: ...
    def save(self, path: str | PathLike[str]) -> None: ...
    def actions(self) -> list[str]: ...
    def width(self) -> int: ...
    def act(self, observation: object, greedy: bool, mask: Sequence[bool], step: int) -> tuple[list[float], list[float]]: ...

def main(arguments: Sequence[str], program: Sequence[str]) -> int: ...
def execute(
    command: str,
    options: str,
    program: Sequence[str],
    factory: bytes,
    utilities: Sequence[Callable[..., object]],
    data: Sequence[tuple[str, Any]] | None,
    policy: Policy | None,
    regressor: Callable[..., object] | None,
) -> str: ...
