"""Makes the method names of other job systems raise an AttributeError that says what to write.

Each name is a descriptor, which type checkers do not see. A `__getattr__` would slow down every
other attribute.
"""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

C = TypeVar("C", bound=type)


class _MissingAttribute:
    """A descriptor that raises AttributeError with a given message."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __get__(self, instance: object, owner: object = None) -> NoReturn:
        raise AttributeError(self._message)


def migration_hints(**hints: str) -> Callable[[C], C]:
    """Return a class decorator. Each keyword is a foreign name, with what to write in its place."""

    def dir_without_hints(self: object) -> list[str]:
        return [name for name in object.__dir__(self) if name not in hints]

    def decorate(cls: Any) -> Any:
        for name, hint in hints.items():
            message = f"{cls.__name__!r} object has no attribute {name!r}. Write {hint}."
            setattr(cls, name, _MissingAttribute(message))
        cls.__dir__ = dir_without_hints
        return cls

    return decorate
