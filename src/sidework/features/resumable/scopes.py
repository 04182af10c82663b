"""Tells a job's loops apart from one attempt to the next, with no name given: by their order and nesting."""

import zlib
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from types import CodeType, FrameType

from .positions import Position, fingerprint


class Scope:
    """The job itself, a step, or the current item of a loop."""

    __slots__ = ("is_open", "item", "loops", "parent", "path")

    def __init__(self, path: str) -> None:
        self.path = path
        self.loops = 0  # How many have begun in it.
        self.item: Position | None = None
        self.parent: Scope | None = None
        self.is_open: Callable[[], object] = lambda: True

    def enter(self) -> None:
        """Make it the current one here, and in the tasks that start from here."""
        self.parent = innermost()
        _CURRENT.set(self)

    def close(self) -> None:
        self.is_open = lambda: False


_CURRENT: ContextVar[Scope | None] = ContextVar("sidework.scope", default=None)


def innermost() -> Scope | None:
    """The loop or step that this code is in."""
    scope = _CURRENT.get()
    while scope is not None and not scope.is_open():
        scope = scope.parent
    return scope


def next_path(root: Scope) -> str:
    """The path of a loop that begins now."""
    scope = innermost() or root
    scope.loops += 1
    # An outer loop may resume at another item than it stopped in, which must not inherit that one's progress.
    item = "" if scope.item is None else fingerprint(scope.item[:2]) + "."
    return f"{scope.path}/{item}{scope.loops - 1}"


def site_of(frame: FrameType) -> str:
    """A version of a function, and a line in it."""
    return f"{_version(frame.f_code)}:{frame.f_lineno - frame.f_code.co_firstlineno}"


def is_elsewhere(site: str, other: str) -> bool:
    """Whether two sites are surely those of two loops. Once the function has been edited, nobody can tell."""
    return site != other and site.partition(":")[0] == other.partition(":")[0]


@lru_cache(256)
def _version(code: CodeType) -> str:
    return f"{zlib.crc32(code.co_code + code.co_linetable):x}"
