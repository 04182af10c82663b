"""`job.each` and `job.aeach`. An item is done when the loop comes back for the next."""

import re
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from typing import Any, TypeVar

import msgspec

from ...core.errors import ArgumentError, GiveUp
from .journal import Journal, Position, fingerprint, freeze, thaw
from .scopes import Scope, next_path

G = TypeVar("G")

_KEYED = "job.each(open_after_cursor, cursor=key_of_item)"


class Loop:
    """One loop of a job, over a sequence by position or over a source by key."""

    def __init__(self, journal: Journal, source: Any, key: Callable[[Any], Any] | None) -> None:
        if key is not None and not (callable(source) and callable(key)):
            raise ArgumentError(f"With cursor=, both arguments are functions: {_KEYED}.")
        ordered = getattr(source, "ordered", True) and not isinstance(source, Mapping)
        if key is None and not (ordered and hasattr(source, "__len__") and hasattr(source, "__getitem__")):
            raise ArgumentError(
                f"A {type(source).__name__} has no fixed order to resume in. "
                f"Pass a list, such as sorted(...), or use {_KEYED}."
            )
        self._journal, self._source, self._key = journal, source, key
        self._scope = Scope(next_path(journal.root))
        self._nested = True  # Whether loops within this one may have positions.

    def iterator(self) -> Iterator[Any]:
        return self._tracked(self._iterate())

    def async_iterator(self) -> AsyncIterator[Any]:
        return self._tracked(self._iterate_async())

    def _tracked(self, generator: G) -> G:
        # After a `break`, an async generator is closed at some later time. It is dropped at once, though.
        self._scope.is_open = weakref.ref(generator)
        return generator

    def _iterate(self) -> Iterator[Any]:
        store = self._journal.run.host.store
        store.run(self._journal.load())
        finished, cursor = self._begin()
        if not finished:
            yield from self._by_position(cursor or 0) if self._key is None else self._by_key(self._source(cursor))
        self._finish()

    async def _iterate_async(self) -> AsyncIterator[Any]:
        await self._journal.run.host.store.arun(self._journal.load())
        finished, cursor = self._begin()
        if finished:
            items: Any = ()
        elif self._key is None:
            items = self._by_position(cursor or 0)
        else:
            items = self._source(cursor)
            items = await items if isinstance(items, Awaitable) and not isinstance(items, AsyncIterable) else items
            items = items if isinstance(items, AsyncIterable) else self._by_key(items)
        if isinstance(items, AsyncIterable):
            async for item in items:
                position = self._position_after(item)
                yield item
                self._done(position)
        else:
            for item in items:
                yield item
        self._finish()

    def _begin(self) -> tuple[bool, Any]:
        self._scope.enter()
        cursor, _, finished = self._journal.positions.get(self._scope.path, (None, None, False))
        return finished, thaw(cursor)

    def _by_position(self, start: int) -> Iterator[Any]:
        items, run = self._source, self._journal.run
        total = len(items)
        if start and not self._is_unchanged(start, total):
            raise GiveUp(
                f"The sequence has changed since this job stopped after {start} items, so going on by position "
                f"could skip some. For rows that can change, use the keyed form: {_KEYED}."
            )
        reports = self._scope.parent is None
        for index in range(start, total):
            item = items[index]
            position = (index + 1, snapshot(item), False)  # Now, since the job may change the item.
            yield item
            if reports and not run.reports_progress:
                run.progress = (index + 1, total)
            self._done(position, last=index + 1 == total)

    def _is_unchanged(self, start: int, total: int) -> bool:
        if not isinstance(start, int) or start > total:
            return False
        saved = self._journal.fingerprints.get(self._scope.path)
        return not saved or saved == fingerprint(snapshot(self._source[start - 1]))

    def _by_key(self, items: Any) -> Iterator[Any]:
        for item in items:
            position = self._position_after(item)
            yield item
            self._done(position)

    def _position_after(self, item: Any) -> Position:
        assert self._key is not None
        if (cursor := self._key(item)) is None:
            raise ArgumentError("cursor= gave None for an item, which would mean starting over. Give each a key.")
        return freeze(cursor), None, False

    def _done(self, position: Position, last: bool = False) -> None:
        journal, scope = self._journal, self._scope
        if scope.loops or self._nested:
            scope.loops, self._nested = 0, False
            journal.forget(scope.path)
        journal.advance(scope.path, position)
        run = journal.run
        if run.halt is not None or run.host.stopping:
            # With its last item, the loop is over. Within another loop, that one stops in its turn.
            run.stop_if_asked(at_checkpoint=not last)

    def _finish(self) -> None:
        self._scope.close()
        cursor, _, finished = self._journal.positions.get(self._scope.path, (None, None, False))
        if not finished:
            self._journal.advance(self._scope.path, (cursor, None, True))


def _identity(item: Any) -> Any:
    for name in ("pk", "id"):
        if (key := getattr(item, name, None)) is not None:
            return [type(item).__name__, str(key)]
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(item))


_encode = msgspec.json.Encoder(enc_hook=_identity, order="deterministic").encode


def snapshot(item: Any) -> Any:
    """What identifies an item, in a form that will not change, and is the same in any process."""
    if type(item) is int or type(item) is str:
        return item
    try:
        return _encode(item)
    except (TypeError, ValueError, RecursionError):
        return _identity(item)
