"""Enqueueing many jobs, a chunk at a time and in flat memory."""

from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import partial
from itertools import groupby
from operator import attrgetter, mod
from typing import Any, TypeVar

from ..core.errors import ArgumentError, Error
from ..core.ids import new_id, new_ids
from ..core.middleware import MiddlewareChain
from ..storage import enqueue
from ..storage.plans import Plan
from ..storage.rejections import Rejection
from .call import Call
from .outgoing import Outgoing
from .producer import Producer
from .template import JobTemplate

_NOTE = "were enqueued before this error"


class BulkProgress:
    """Items are counted by their position in what the caller gave, from 0."""

    def __init__(self) -> None:
        self.enqueued = 0
        self._reached = 0
        self._refused: list[int] = []

    def add(self, size: int, enqueued: int, refused: list[int]) -> None:
        """A chunk has been dealt with. `refused` has the positions in it that failed, in order."""
        while refused and refused[-1] == size - 1:
            size = refused.pop()
        self._refused += [self._reached + position for position in refused]
        self._reached += size
        self.enqueued += enqueued

    @contextmanager
    def reported(self) -> Iterator[None]:
        """Write the counts on an error that leaves the block."""
        try:
            yield
        except Exception as error:
            if isinstance(error, Error):
                error.enqueued, error.reached, error.refused = (
                    self.enqueued,
                    self._reached,
                    tuple(self._refused),
                )
            if self.enqueued == self._reached:
                note = f"The first {self.enqueued:,} jobs {_NOTE}."
            else:
                note = f"Of the first {self._reached:,} jobs, {self.enqueued:,} {_NOTE}"
                note += f", and {len(self._refused):,} were refused." if self._refused else "."
            error.__notes__ = [
                *(each for each in getattr(error, "__notes__", ()) if _NOTE not in each),
                note,
            ]
            raise


T = TypeVar("T")

_NO_KEYWORDS: Mapping[str, Any] = {}
_envelope, _body, _route = attrgetter("envelope"), attrgetter("body"), attrgetter("route_json")
_ASYNC_CHUNK = 250  # Of items that are not yet encoded, so of unknown size.


class Bulk:
    """Its plans give the number of jobs stored. An error that one raises says how far it got."""

    def __init__(self, producer: Producer) -> None:
        self._producer = producer

    def rows(
        self, template: JobTemplate, rows: Iterable[Any], tally: BulkProgress | None = None
    ) -> Plan[int]:
        """Enqueue a job for each tuple of arguments."""
        if self._producer.middleware or template.tie_makers:
            return self.calls(
                (Call(template, _arguments(row), _NO_KEYWORDS) for row in rows), tally
            )
        return _counted(
            partial(self._push_rows, template), _chunks(self._bodies(template, rows), len), tally
        )

    def calls(
        self,
        calls: Iterable[Any],
        tally: BulkProgress | None = None,
        defer: Callable[[str], bytes] | None = None,
    ) -> Plan[int]:
        """Enqueue a job for each call; or with `defer`, which wraps its route in an order, leave that to a feature."""
        chunks = _chunks(map(self._producer.own, calls), lambda call: len(call.body))
        runs = (
            list(run)
            for chunk in chunks
            for _, run in groupby(chunk, attrgetter("template.session"))
        )
        return _counted(partial(self._push_calls, defer), runs, tally)

    async def stream(
        self,
        plan: Callable[[Iterable[T], BulkProgress], Plan[int]],
        items: Iterable[T] | AsyncIterable[T],
    ) -> int:
        """Run a bulk plan on the event loop, over items that may come from async code."""
        tally, chunk = BulkProgress(), []
        if not isinstance(items, AsyncIterable):
            return await self._producer.store.arun(plan(items, tally))
        with tally.reported():
            async for item in items:
                chunk.append(item)
                if len(chunk) == _ASYNC_CHUNK:
                    await self._producer.store.arun(plan(chunk, tally))
                    chunk = []
            return await self._producer.store.arun(plan(chunk, tally))

    def _bodies(self, template: JobTemplate, rows: Iterable[Any]) -> Iterator[bytes]:
        dump, limit = (
            template.dump,
            self._producer.max_payload - len(template.envelope.payload_format()) - 24,
        )
        for row in rows:
            body = dump(row if type(row) is tuple else _arguments(row), _NO_KEYWORDS)
            if len(body) > limit:
                self._producer.seal(
                    Call(template, tuple(row), _NO_KEYWORDS), template.envelope, new_id()
                )
            yield body

    def _push_rows(
        self, template: JobTemplate, bodies: list[bytes], tally: BulkProgress
    ) -> Plan[None]:
        payload_format, route, session = (
            template.envelope.bulk_payload_format(),
            template.envelope.route_json,
            template.session,
        )
        raws = list(map(payload_format.__mod__, zip(new_ids(len(bodies)), bodies, strict=True)))
        held = (self._producer.outboxes or session is not None) and (
            yield from self._producer.hold(session, [(route, raw) for raw in raws])
        )
        refusals = {} if held else (yield from self._producer.store.pusher.push_alike(route, raws))
        _count(tally, len(raws), len(raws), refusals)

    def _push_calls(
        self, defer: Callable[[str], bytes] | None, calls: list[Call[Any]], tally: BulkProgress
    ) -> Plan[None]:
        producer = self._producer
        with ExitStack() as stack:
            if producer.middleware or defer:
                jobs = dict(self._seal_each(calls, defer, stack))
                positions, entries = list(jobs), list(jobs.values())
            else:
                positions, entries = list(range(len(calls))), self._seal_all(calls)
            refusals = {}
            if entries and not (yield from producer.hold(calls[0].template.session, entries)):
                answers = yield from producer.store.pusher.push(entries)
                refusals = {at: why for at, why in zip(positions, answers, strict=True) if why}
            _count(tally, len(calls), len(entries), refusals)

    def _seal_all(self, calls: list[Call[Any]]) -> list[enqueue.Entry]:
        envelopes = list(map(_envelope, calls))
        formats = {envelope: envelope.bulk_payload_format() for envelope in set(envelopes)}
        fillings = zip(new_ids(len(calls)), map(_body, calls), strict=True)
        raws = list(map(mod, map(formats.__getitem__, envelopes), fillings))
        if len(longest := max(raws, key=len)) > self._producer.max_payload:
            self._producer.seal(call := calls[raws.index(longest)], call.envelope, new_id())
        return list(zip(map(_route, envelopes), raws, strict=True))

    def _seal_each(
        self, calls: list[Call[Any]], defer: Callable[[str], bytes] | None, stack: ExitStack
    ) -> Iterator[tuple[int, enqueue.Entry]]:
        """By position, those that middleware lets through. Its chains stay open on the stack."""
        for position, call in enumerate(calls):
            envelope = call.envelope
            jid = envelope.new_id()
            if self._producer.middleware:
                # The chains of a chunk are all open at once, so each gets context variables of its own.
                context, chain = (
                    copy_context(),
                    MiddlewareChain(self._producer.middleware, outgoing := Outgoing(call, jid)),
                )
                context.run(chain.__enter__)
                stack.push(partial(_leave, context.run, chain))
                if not chain.open:
                    continue
                envelope = outgoing._envelope()
            route, raw = self._producer.seal(call, envelope, jid)
            yield position, (defer(envelope.later_route()) if defer else route, raw)


def _count(tally: BulkProgress, size: int, sent: int, refusals: Mapping[int, Rejection]) -> None:
    errors = {position: error for position, why in refusals.items() if (error := why.error())}
    tally.add(size, sent - len(refusals), list(errors))
    for error in errors.values():
        raise error


def _leave(run: Callable[..., bool], chain: MiddlewareChain, *failure: Any) -> None:
    run(
        chain.__exit__, *failure
    )  # One job's middleware may not swallow the failure of a whole chunk.


def _arguments(row: Any) -> tuple[Any, ...]:
    if not isinstance(row, tuple | list):
        raise ArgumentError(
            f"Each row must be a tuple of arguments, not a {type(row).__name__}. "
            "Write a single one as (value,); for keywords, use app.enqueue_all(job.bind(...) for ...)."
        )
    return tuple(row)


def _chunks(items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    chunk: list[T] = []
    room = enqueue.CHUNK_BYTES
    least = room // enqueue.CHUNK_JOBS + 1
    for item in items:
        chunk.append(item)
        room -= length if (length := size(item)) > least else least
        if room <= 0:
            yield chunk
            chunk, room = [], enqueue.CHUNK_BYTES
    if chunk:
        yield chunk


def _counted(
    send: Callable[[T, BulkProgress], Plan[None]], chunks: Iterable[T], tally: BulkProgress | None
) -> Plan[int]:
    tally = tally or BulkProgress()
    with tally.reported():
        for chunk in chunks:
            yield from send(chunk, tally)
    return tally.enqueued
