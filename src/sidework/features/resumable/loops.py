"""Resumable loops: `job.each` and `job.aeach`.

An item counts as done when the loop is asked for the next one.
"""

import inspect
import sys
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from ...core.callables import is_async, plain_function
from ...core.errors import ArgumentError, GiveUp
from ...core.logs import log
from . import foreign_cursors
from .call_sites import site_of
from .cursors import LoopPosition, fingerprint, freeze, snapshot, unfreeze
from .progress import SavedProgress
from .read_ahead import ReadAheadDetector, is_looped_over
from .scopes import current_scope

_KEYED_FORM = "job.each(open_after_cursor, cursor=key_of_item)"
_ASYNC_SOURCE = "This loop's source is async. Write: async for item in job.aeach(...)."


class Loop:
    """One resumable loop of a job.

    Without `key`, the source is a sequence and the cursor counts the items done. With `key`, the
    cursor is the key of the last item done, and the source is a function from a cursor to the
    items after it. `label` names the source, for a call site that serves several.

    It must be created directly in the function that the job calls, such as `job.each`.
    """

    def __init__(
        self,
        progress: SavedProgress,
        source: Any,
        key: Callable[[Any], Any] | None,
        label: str = "",
    ) -> None:
        _check_source(source, key)
        self._progress = progress
        self._source = source
        self._key = key

        caller = sys._getframe(2)  # The frame that has called `each`.
        self._file, self._line = caller.f_code.co_filename, caller.f_lineno
        self._site = site_of(caller, progress.job_code, label)
        self._numbered_site = ""
        if progress.has_numbered_paths:
            self._numbered_site = foreign_cursors.numbered_site(caller)
        outer = current_scope() or progress.root
        self._scope = outer.begin_loop(self._site.name, self._site.version)

        self._is_looped_over = is_looped_over(caller)
        # Whether an item has been taken before the previous one was done.
        self._has_read_ahead = False
        # Whether an earlier attempt may have stored positions for loops within this one.
        self._may_have_inner_positions = True

    def iterator(self) -> Iterator[Any]:
        """Return an iterator over the items that are not done yet."""
        if self._key and is_async(self._source):
            raise ArgumentError(_ASYNC_SOURCE)
        items = self._iterate() if self._is_looped_over else self._iterate_checked()
        self._close_scope_with(items)
        return items

    def async_iterator(self) -> AsyncIterator[Any]:
        """Return an async iterator over the items that are not done yet."""
        items = self._aiterate() if self._is_looped_over else self._aiterate_checked()
        self._close_scope_with(items)
        return items

    def _close_scope_with(self, generator: object) -> None:
        # After a `break`, an async generator is only closed at some later time. It is dropped at
        # once, though, which a weak reference shows.
        self._scope.is_open = weakref.ref(generator)

    def _iterate(self) -> Iterator[Any]:
        self._progress.load_sidekiq_state()
        start = self._begin()
        if not start.finished:
            if self._key:
                yield from self._by_key(self._source(unfreeze(start.cursor)))
            else:
                yield from self._by_index(start)
        self._finish()

    async def _aiterate(self) -> AsyncIterator[Any]:
        await self._progress.run.worker.store.arun(self._progress.load())
        start = self._begin()
        if not start.finished:
            items = self._source(unfreeze(start.cursor)) if self._key else self._by_index(start)
            if isinstance(items, Awaitable) and not isinstance(items, AsyncIterable):
                items = await items
            if isinstance(items, AsyncIterable):
                async for item in items:
                    position = self._position_after(item)
                    yield item
                    self._item_done(position)
            else:
                if self._key:
                    items = self._by_key(items)
                for item in items:
                    yield item
        self._finish()

    def _iterate_checked(self) -> Iterator[Any]:
        """Like `_iterate`, for a consumer that might read ahead."""
        detector = None
        for item in self._iterate():
            if detector is None:
                detector = ReadAheadDetector()
            yield item
            if not self._has_read_ahead and not detector.is_done(item):
                self._has_read_ahead = True

    async def _aiterate_checked(self) -> AsyncIterator[Any]:
        """Like `_aiterate`, for a consumer that might read ahead."""
        detector = None
        async for item in self._aiterate():
            if detector is None:
                detector = ReadAheadDetector()
            yield item
            if not self._has_read_ahead and not detector.is_done(item):
                self._has_read_ahead = True

    def _begin(self) -> LoopPosition:
        """Enter the loop's scope, and return the position to start from."""
        progress, path = self._progress, self._scope.path
        self._scope.enter()
        stored = progress.position(path) or self._inherited_position()
        self._may_have_inner_positions = stored is not None or progress.has_numbered_paths
        start = stored or LoopPosition()
        # Even with no item done, the loop needs an entry, by which edited code finds the loops
        # within it.
        progress.positions[path] = LoopPosition(
            start.cursor, start.last_item, start.finished, self._site.details
        )
        return start

    def _inherited_position(self) -> LoopPosition | None:
        """Return a position that other code has stored, if it is certainly this loop's."""
        progress, scope, site = self._progress, self._scope, self._site
        if position := progress.take_from_other_version(scope.path, site.details):
            return position

        if self._numbered_site and (position := progress.positions.pop(scope.numbered_path, None)):
            if foreign_cursors.matches_numbered(position, self._numbered_site, site.is_only_loop):
                return position
            return None

        is_sole_loop = scope.numbered_path == foreign_cursors.FIRST_LOOP and site.is_only_loop
        if progress.sidekiq_cursor and is_sole_loop and not self._key:
            args, kwargs = progress.run.arguments()
            arguments = [*args, *(kwargs or {}).values()]
            done = foreign_cursors.start_from_sidekiq(
                progress.sidekiq_cursor, self._source, arguments
            )
            return LoopPosition(cursor=done)
        return None

    def _by_index(self, start: LoopPosition) -> Iterator[Any]:
        """Yield the items of a sequence that follow `start`."""
        items = self._source
        total = len(items)
        done = unfreeze(start.cursor) or 0
        is_unchanged = type(done) is int and 0 <= done <= total
        if is_unchanged and start.last_item is not None:
            is_unchanged = fingerprint(start.last_item) == fingerprint(snapshot(items[done - 1]))
        if not is_unchanged:
            raise GiveUp(
                f"The sequence has changed since this job stopped after {done} items, so resuming "
                "by position could skip some. For rows that can change, use the keyed form: "
                f"{_KEYED_FORM}."
            )
        run, scope, site = self._progress.run, self._scope, self._site.details
        is_outermost = scope.parent is None
        for count in range(done + 1, total + 1):
            item = items[count - 1]
            # The snapshot is taken first, because the job may change the item. An int is its
            # own snapshot, and is spared the call.
            last_item = item if type(item) is int else snapshot(item)
            position = scope.item = LoopPosition(count, last_item, False, site)
            yield item
            if is_outermost and not run.reports_progress:
                run.progress = (count, total)
            self._item_done(position, count == total)

    def _by_key(self, items: Any) -> Iterator[Any]:
        """Yield the items that the source has returned."""
        is_iterable = hasattr(items, "__iter__") or hasattr(items, "__getitem__")
        if not is_iterable or isinstance(items, set | frozenset):
            if inspect.iscoroutine(items):
                items.close()
            if isinstance(items, Awaitable | AsyncIterable):
                raise ArgumentError(_ASYNC_SOURCE)
            raise ArgumentError(
                f"This loop's source returned a {type(items).__name__}. "
                "It must return or yield the items after the cursor, in order."
            )
        for item in items:
            position = self._position_after(item)
            yield item
            self._item_done(position)

    def _position_after(self, item: Any) -> LoopPosition:
        """Make this the current item of a keyed loop, and return the position once it is done."""
        assert self._key is not None
        scope = self._scope
        cursor = freeze(self._key(item))
        if cursor is None or (scope.item is not None and cursor == scope.item.cursor):
            # A retry would resume after the first of two such items, and so skip the second.
            problem = "None for an item" if cursor is None else "the same key for two items"
            raise GiveUp(
                f"cursor= returned {problem}, so this loop could not resume there. "
                "Give each item a key of its own, such as (row.created_at, row.id)."
            )
        position = scope.item = LoopPosition(cursor, None, False, self._site.details)
        return position

    def _item_done(self, position: LoopPosition, is_last: bool = False) -> None:
        """Record that an item is done, and raise Interrupted if the job is to stop."""
        progress, scope = self._progress, self._scope
        if scope.loop_count or self._may_have_inner_positions:
            self._forget_inner_loops()
        run = progress.run
        if self._has_read_ahead:
            _warn_of_reading_ahead(self._file, self._line)
            run.stop_if_asked(at_checkpoint=False)
            return
        progress.advance(scope.path, position)
        if run.stop_reason is not None or run.worker.stopping:
            # After the last item, a quiet worker lets the job continue. If this loop is within
            # another, that one stops it next.
            run.stop_if_asked(at_checkpoint=not is_last)

    def _forget_inner_loops(self) -> None:
        progress, scope = self._progress, self._scope
        self._may_have_inner_positions = False
        scope.loop_count = 0
        scope.loops_by_site.clear()
        progress.forget(scope.path)
        if progress.has_numbered_paths:
            progress.forget(scope.numbered_path)

    def _finish(self) -> None:
        """Leave the loop's scope, and record that a later attempt can skip the loop."""
        path = self._scope.path
        self._scope.close()
        position = self._progress.position(path) or LoopPosition()
        if not position.finished and not self._has_read_ahead:
            end = LoopPosition(position.cursor, finished=True, site=self._site.details)
            self._progress.advance(path, end)


def _check_source(source: Any, key: Callable[[Any], Any] | None) -> None:
    """Raise ArgumentError unless a loop over this source could be resumed."""
    if key is not None:
        if not (callable(source) and callable(key)):
            raise ArgumentError(f"With cursor=, both arguments are functions: {_KEYED_FORM}.")
        plain_function("cursor=", key)
        return
    # A Django QuerySet says whether it is `ordered`.
    is_ordered = getattr(source, "ordered", True) and not isinstance(source, Mapping)
    if not (is_ordered and hasattr(source, "__len__") and hasattr(source, "__getitem__")):
        raise ArgumentError(
            f"A {type(source).__name__} has no fixed order to resume in. "
            f"Pass a list, such as sorted(...), or use {_KEYED_FORM}."
        )


@lru_cache(256)  # It warns once for each place.
def _warn_of_reading_ahead(file: str, line: int) -> None:
    log.warning(
        "The job.each at %s:%d is not read one item at a time by a `for` statement, so it cannot "
        "tell which items are done, and a later attempt will repeat them. Loop over it directly; "
        "for chunks, give it the chunks as items.",
        file,
        line,
    )
