"""`job.each` and `job.aeach`. An item is done when the loop comes back for the next."""

import inspect
import sys
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeVar

from ...core.callables import is_async, plain_function
from ...core.errors import ArgumentError, GiveUp
from ...core.logs import log
from . import foreign_cursors
from .call_sites import site_of
from .cursors import Position, fingerprint, freeze, snapshot, thaw
from .progress import SavedProgress
from .read_ahead import ReadAheadDetector, is_looped_over
from .scopes import Scope, innermost

G = TypeVar("G")

_KEYED = "job.each(open_after_cursor, cursor=key_of_item)"
_ASYNC_SOURCE = "This loop's source is async. Write: async for item in job.aeach(...)."


class Loop:
    """One loop of a job, over a sequence by position or over a source by key."""

    def __init__(
        self, journal: SavedProgress, source: Any, key: Callable[[Any], Any] | None, label: str = ""
    ) -> None:
        """`label` names the source, where the code that begins the loop may not."""
        if key is not None and not (callable(source) and callable(key)):
            raise ArgumentError(f"With cursor=, both arguments are functions: {_KEYED}.")
        if key is not None:
            plain_function("cursor=", key)
        ordered = getattr(source, "ordered", True) and not isinstance(source, Mapping)
        if key is None and not (
            ordered and hasattr(source, "__len__") and hasattr(source, "__getitem__")
        ):
            raise ArgumentError(
                f"A {type(source).__name__} has no fixed order to resume in. "
                f"Pass a list, such as sorted(...), or use {_KEYED}."
            )
        self._journal, self._source, self._key = journal, source, key
        caller = sys._getframe(2)  # Of `each`.
        self._place = caller.f_code.co_filename, caller.f_lineno
        self._site = site = site_of(caller, journal.job_code, label)
        self._numbered_site = foreign_cursors.numbered_site(caller) if journal.has_numbered else ""
        outer = innermost() or journal.root
        prefix, name = outer.item_prefix(), f"{site.name}-{site.version}"
        repeats = outer.sites[name] = outer.sites.get(name, 0) + 1
        self._scope = Scope(f"{outer.path}{prefix}{name}-{repeats}")
        self._scope.numbered_path = f"{outer.numbered_path}{prefix}{outer.loops}"
        outer.loops += 1
        self._direct = is_looped_over(caller)
        self._ahead = False  # Whether items have been taken before those before them were done.
        self._nested = True  # Whether loops within this one may have stored positions.

    def iterator(self) -> Iterator[Any]:
        if self._key and is_async(self._source):
            raise ArgumentError(_ASYNC_SOURCE)
        return self._tracked(self._iterate() if self._direct else self._watch())

    def async_iterator(self) -> AsyncIterator[Any]:
        return self._tracked(self._iterate_async() if self._direct else self._watch_async())

    def _tracked(self, generator: G) -> G:
        # After a `break`, an async generator is closed at some later time. It is dropped at once, though.
        self._scope.is_open = weakref.ref(generator)
        return generator

    def _watch(self) -> Iterator[Any]:
        pace = None
        for item in self._iterate():
            pace = pace or ReadAheadDetector()
            yield item
            self._ahead = self._ahead or not pace.has_done(item)

    async def _watch_async(self) -> AsyncIterator[Any]:
        pace = None
        async for item in self._iterate_async():
            pace = pace or ReadAheadDetector()
            yield item
            self._ahead = self._ahead or not pace.has_done(item)

    def _iterate(self) -> Iterator[Any]:
        self._journal.load_foreign()
        cursor, last, finished = self._begin()
        if not finished:
            yield from (
                self._by_key(self._source(cursor))
                if self._key
                else self._by_position(cursor or 0, last)
            )
        self._finish()

    async def _iterate_async(self) -> AsyncIterator[Any]:
        await self._journal.run.worker.store.arun(self._journal.load())
        cursor, last, finished = self._begin()
        if not finished:
            items = self._source(cursor) if self._key else self._by_position(cursor or 0, last)
            if isinstance(items, Awaitable) and not isinstance(items, AsyncIterable):
                items = await items
            if isinstance(items, AsyncIterable):
                async for item in items:
                    position = self._position_after(item)
                    yield item
                    self._done(position)
            else:
                for item in self._by_key(items) if self._key else items:
                    yield item
        self._finish()

    def _begin(self) -> tuple[Any, Any, bool]:
        self._scope.enter()
        journal, scope, site = self._journal, self._scope, self._site
        position = journal.position(scope.path) or self._inherit()
        cursor, last, finished, _ = position or (None, None, False, "")
        self._nested = position is not None or journal.has_numbered
        # Even with no item done it needs an entry, by which edited code finds the loops within it.
        journal.positions[scope.path] = cursor, last, finished, site.details
        return thaw(cursor), last, finished

    def _inherit(self) -> Position | None:
        """This loop's position as other code stored it, if it is surely this loop's."""
        journal, scope, site = self._journal, self._scope, self._site
        if position := journal.take_over(scope.path, site.details):
            return position
        if self._numbered_site and (position := journal.positions.pop(scope.numbered_path, None)):
            if foreign_cursors.fits_numbered(position, self._numbered_site, site.is_only_loop):
                return position
        elif (
            journal.sidekiq_cursor
            and scope.numbered_path == "/0"
            and site.is_only_loop
            and not self._key
        ):
            args, kwargs = journal.run.arguments()
            arguments = [*args, *(kwargs or {}).values()]
            start = foreign_cursors.start_from_sidekiq(
                journal.sidekiq_cursor, self._source, arguments
            )
            return start, None, False, ""
        return None

    def _by_position(self, start: int, last: Any) -> Iterator[Any]:
        items, run, scope, site, done = (
            self._source,
            self._journal.run,
            self._scope,
            self._site.details,
            self._done,
        )
        total = len(items)
        fits = type(start) is int and 0 <= start <= total
        if not fits or (
            last is not None and fingerprint(last) != fingerprint(snapshot(items[start - 1]))
        ):
            raise GiveUp(
                f"The sequence has changed since this job stopped after {start} items, so going on by position "
                f"could skip some. For rows that can change, use the keyed form: {_KEYED}."
            )
        reports = scope.parent is None
        for count in range(start + 1, total + 1):
            item = items[count - 1]
            position = scope.item = (
                count,
                snapshot(item),
                False,
                site,
            )  # Now, since the job may change the item.
            yield item
            if reports and not run.reports_progress:
                run.progress = (count, total)
            done(position, count == total)

    def _by_key(self, items: Any) -> Iterator[Any]:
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
        position_after, done = self._position_after, self._done
        for item in items:
            position = position_after(item)
            yield item
            done(position)

    def _position_after(self, item: Any) -> Position:
        assert self._key is not None
        scope, cursor = self._scope, freeze(self._key(item))
        if cursor is None or (scope.item is not None and cursor == scope.item[0]):
            # No retry, which would go on after the earlier of two such items, and so skip the later.
            raise GiveUp(
                f"cursor= gave {'None for an item' if cursor is None else 'the same key for two items'}, so this loop "
                "could not resume there. Give each item a key of its own, such as (row.created_at, row.id)."
            )
        position = scope.item = (cursor, None, False, self._site.details)
        return position

    def _done(self, position: Position, last: bool = False) -> None:
        journal, scope = self._journal, self._scope
        if scope.loops or self._nested:
            scope.loops, self._nested = 0, False
            scope.sites.clear()
            journal.forget(scope.path)
            if journal.has_numbered:
                journal.forget(scope.numbered_path)
        run = journal.run
        if self._ahead:
            _warn_of_reading_ahead(*self._place)
            run.stop_if_asked(at_checkpoint=False)
            return
        journal.advance(scope.path, position)
        if run.stop_reason is not None or run.worker.stopping:
            # With its last item, the loop is over. Within another loop, that one stops in its turn.
            run.stop_if_asked(at_checkpoint=not last)

    def _finish(self) -> None:
        self._scope.close()
        cursor, _, finished, _ = self._journal.position(self._scope.path) or (None, None, False, "")
        if not (finished or self._ahead):
            self._journal.advance(self._scope.path, (cursor, None, True, self._site.details))


@lru_cache(256)
def _warn_of_reading_ahead(file: str, line: int) -> None:
    log.warning(
        "The job.each at %s:%d is not read one item at a time by a `for` statement, so it cannot tell which items are "
        "done, and a later attempt will repeat them. Loop over it directly; for chunks, give it the chunks as items.",
        file,
        line,
    )
