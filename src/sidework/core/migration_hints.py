"""Names from other job systems, which raise an AttributeError that says what to write here.

Each is a descriptor that type checkers do not see. A `__getattr__` would slow down every other attribute.
"""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

C = TypeVar("C", bound=type)


class _Signpost:
    def __init__(self, message: str) -> None:
        self._message = message

    def __get__(self, instance: object, owner: object = None) -> NoReturn:
        raise AttributeError(self._message)


def migration_hints(**cures: str) -> Callable[[C], C]:
    """Decorates a class. By each name that it lacks: what to write instead."""

    def put_up(kind: Any) -> Any:
        for name, cure in cures.items():
            setattr(
                kind,
                name,
                _Signpost(f"{kind.__name__!r} object has no attribute {name!r}. Write {cure}."),
            )
        kind.__dir__ = lambda self: [name for name in object.__dir__(self) if name not in cures]
        return kind

    return put_up
