"""Tells a job's loops apart from one attempt to the next, with no name given: by their order and nesting."""

from collections.abc import Callable
from contextvars import ContextVar


class Scope:
    """The job itself, a step, or the current item of a loop."""

    __slots__ = ("is_open", "loops", "parent", "path")

    def __init__(self, path: str) -> None:
        self.path = path
        self.loops = 0  # How many have begun in it.
        self.parent: Scope | None = None
        self.is_open: Callable[[], object] = lambda: True

    def enter(self) -> None:
        """Make it the current one here, and in the tasks that start from here."""
        self.parent = _innermost()
        _CURRENT.set(self)

    def close(self) -> None:
        self.is_open = lambda: False


_CURRENT: ContextVar[Scope | None] = ContextVar("sidework.scope", default=None)


def next_path(root: Scope) -> str:
    """The path of a loop that begins now."""
    scope = _innermost() or root
    scope.loops += 1
    return f"{scope.path}/{scope.loops - 1}"


def _innermost() -> Scope | None:
    scope = _CURRENT.get()
    while scope is not None and not scope.is_open():
        scope = scope.parent
    return scope
