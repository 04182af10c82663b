"""Tracks how a job's loops and steps are nested. A loop's path starts with that of its scope."""

from collections.abc import Callable
from contextvars import ContextVar

from .cursors import LoopPosition, fingerprint


class Scope:
    """A part of a job in which loops can begin: the job itself, a step, or a loop's item."""

    __slots__ = (
        "is_open",
        "item",
        "loop_count",
        "loops_by_site",
        "numbered_path",
        "parent",
        "path",
    )

    def __init__(self, path: str) -> None:
        self.path = path
        self.numbered_path = path  # The path that release 0.1.0 would have used.
        self.loop_count = 0  # How many loops have begun in it.
        self.loops_by_site: dict[str, int] = {}  # How many of those have begun at each site.
        self.item: LoopPosition | None = None  # In a loop, the position after the current item.
        self.parent: Scope | None = None
        self.is_open: Callable[[], object] = lambda: True

    def enter(self) -> None:
        """Make this the current scope, both here and in the tasks that start from here."""
        self.parent = current_scope()
        _CURRENT.set(self)

    def close(self) -> None:
        """End the scope, so that its parent is the current one again."""
        self.is_open = lambda: False

    def begin_loop(self, site_name: str, site_version: str) -> "Scope":
        """Return the scope for a loop that begins in this one now."""
        # An outer loop may resume at another item than the one that it stopped in. The item is
        # part of the path, so that it does not inherit the other's progress.
        if self.item is None:
            prefix = "/"
        else:
            prefix = f"/{fingerprint((self.item.cursor, self.item.last_item))}."
        site = f"{site_name}-{site_version}"
        occurrence = self.loops_by_site[site] = self.loops_by_site.get(site, 0) + 1
        scope = Scope(f"{self.path}{prefix}{site}-{occurrence}")
        scope.numbered_path = f"{self.numbered_path}{prefix}{self.loop_count}"
        self.loop_count += 1
        return scope


def split_loop_path(path: str) -> tuple[str, str, str]:
    """Split a loop's path into its scope and name, its site's version, and its occurrence."""
    name, version, occurrence = path.rsplit("-", 2)
    return name, version, occurrence


_CURRENT: ContextVar[Scope | None] = ContextVar("sidework.scope", default=None)


def current_scope() -> Scope | None:
    """Return the innermost loop or step that the calling code is in, if any."""
    scope = _CURRENT.get()
    while scope is not None and not scope.is_open():
        scope = scope.parent
    return scope
