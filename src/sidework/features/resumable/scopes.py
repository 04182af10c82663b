"""How a job's loops and steps contain each other. A loop's path starts with that of its scope."""

from collections.abc import Callable
from contextvars import ContextVar

from .cursors import Position, fingerprint


class Scope:
    """The job itself, a step, or the current item of a loop."""

    __slots__ = ("is_open", "item", "loops", "numbered_path", "parent", "path", "sites")

    def __init__(self, path: str) -> None:
        self.path = path
        self.numbered_path = path  # As release 0.1.0 wrote it.
        self.loops = 0  # How many have begun in it.
        self.sites: dict[str, int] = {}  # How many of those have begun at each site.
        self.item: Position | None = None
        self.parent: Scope | None = None
        self.is_open: Callable[[], object] = lambda: True

    def enter(self) -> None:
        """Make it the current one here, and in the tasks that start from here."""
        self.parent = innermost()
        _CURRENT.set(self)

    def item_prefix(self) -> str:
        """What follows this scope's path in the paths of the loops that begin in it now."""
        # An outer loop may resume at another item than it stopped in, which must not inherit that one's progress.
        return "/" if self.item is None else f"/{fingerprint(self.item[:2])}."

    def close(self) -> None:
        self.is_open = lambda: False


_CURRENT: ContextVar[Scope | None] = ContextVar("sidework.scope", default=None)


def innermost() -> Scope | None:
    """The loop or step that this code is in."""
    scope = _CURRENT.get()
    while scope is not None and not scope.is_open():
        scope = scope.parent
    return scope
