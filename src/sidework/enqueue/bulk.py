"""Enqueuing many jobs, one chunk at a time, so that memory use does not grow with their number.

The loops over a chunk use `map` and `attrgetter`, which keep the work for each job in C.
"""

from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import Context, copy_context
from functools import partial
from itertools import compress, groupby
from operator import attrgetter, mod
from typing import Any, TypeVar

from ..core.errors import ArgumentError, Error
from ..core.ids import new_id, new_ids
from ..core.middleware import MiddlewareChain
from ..core.payload import ID_LENGTH, Envelope
from ..storage.enqueue import CHUNK_BYTES, CHUNK_JOBS, Entry
from ..storage.plans import Plan
from ..storage.rejections import Rejection
from .call import Call, checked_call
from .outgoing import Outgoing
from .producer import Producer
from .template import JobTemplate

T = TypeVar("T")
WrapRoute = Callable[[str], bytes]
"""Wraps a job's route in a command, so that a feature stores the job and enqueues it later."""

_NO_KEYWORDS: Mapping[str, Any] = {}
_ASYNC_CHUNK = 250  # Items from an async source, whose encoded size is not known yet.
_NOTE = "were enqueued before this error"


class BulkProgress:
    """How far a bulk enqueue has got. A position counts the caller's items from 0."""

    def __init__(self) -> None:
        self.enqueued = 0
        self._reached = 0  # The position after the last item that did not fail.
        self._failed: list[int] = []  # The positions before that which failed.

    def add_chunk(self, size: int, sent: int, rejections: Mapping[int, Rejection | None]) -> None:
        """Count a chunk of `size` items, of which `sent` went to Redis or an outbox.

        `rejections` are by position in the chunk. Raises the first that is an error.
        """
        errors = {}
        for position, rejection in rejections.items():
            if rejection is not None and (error := rejection.error()):
                errors[position] = error
        failed = list(errors)
        while failed and failed[-1] == size - 1:  # Failures at the end count as not reached.
            size = failed.pop()
        self._failed += [self._reached + position for position in failed]
        self._reached += size
        self.enqueued += sent - len(rejections)
        if errors:
            raise next(iter(errors.values()))

    @contextmanager
    def annotate_errors(self) -> Iterator[None]:
        """Add the counts so far to any error that leaves the block."""
        try:
            yield
        except Exception as error:
            if isinstance(error, Error):
                error.enqueued = self.enqueued
                error.reached = self._reached
                error.refused = tuple(self._failed)
            other_notes = [note for note in getattr(error, "__notes__", ()) if _NOTE not in note]
            error.__notes__ = [*other_notes, self._note()]
            raise

    def _note(self) -> str:
        if self.enqueued == self._reached:
            return f"The first {self.enqueued:,} jobs {_NOTE}."
        note = f"Of the first {self._reached:,} jobs, {self.enqueued:,} {_NOTE}"
        if self._failed:
            note += f", and {len(self._failed):,} were refused"
        return f"{note}."


class Bulk:
    """Enqueues many jobs. Its plans return how many were stored; an error says how far they got."""

    def __init__(self, producer: Producer) -> None:
        self._producer = producer

    def rows(
        self, template: JobTemplate, rows: Iterable[Any], progress: BulkProgress | None = None
    ) -> Plan[int]:
        """Enqueue a job for each tuple of arguments."""
        if self._producer.middleware or template.tie_makers:
            return self.calls((_call_of(template, row) for row in rows), progress)
        # The jobs differ only in id and arguments, so no `Call` is needed.
        chunks = _chunks(self._encode_rows(template, rows), len)
        return _send_chunks(partial(self._send_rows, template), chunks, progress)

    def calls(
        self,
        calls: Iterable[Any],
        progress: BulkProgress | None = None,
        wrap_route: WrapRoute | None = None,
    ) -> Plan[int]:
        """Enqueue a job for each call."""
        checked = map(partial(checked_call, self._producer), calls)
        chunks = (
            list(same_session)
            for chunk in _chunks(checked, lambda call: len(call.body))
            for _, same_session in groupby(chunk, attrgetter("template.session"))
        )
        return _send_chunks(partial(self._send_calls, wrap_route), chunks, progress)

    async def stream(
        self,
        plan: Callable[[Iterable[T], BulkProgress], Plan[int]],
        items: Iterable[T] | AsyncIterable[T],
    ) -> int:
        """Run one of the plans above on the event loop, over a sync or async iterable."""
        run = self._producer.store.arun
        progress = BulkProgress()
        if not isinstance(items, AsyncIterable):
            return await run(plan(items, progress))
        chunk = []
        with progress.annotate_errors():
            async for item in items:
                chunk.append(item)
                if len(chunk) == _ASYNC_CHUNK:
                    await run(plan(chunk, progress))
                    chunk = []
            return await run(plan(chunk, progress))

    def _encode_rows(self, template: JobTemplate, rows: Iterable[Any]) -> Iterator[bytes]:
        dump = template.dump
        overhead = len(template.envelope.payload_format()) + ID_LENGTH
        surely_fits = self._producer.max_payload - overhead
        for row in rows:
            body = dump(row if type(row) is tuple else _arguments(row), _NO_KEYWORDS)
            if len(body) > surely_fits:
                template.encode(template.envelope, new_id(), body)  # Raises if it is too large.
            yield body

    def _send_rows(
        self, template: JobTemplate, bodies: list[bytes], progress: BulkProgress
    ) -> Plan[None]:
        producer = self._producer
        route = template.envelope.route_json
        ids_and_bodies = zip(new_ids(len(bodies)), bodies, strict=True)
        raws = list(map(template.envelope.bulk_payload_format().__mod__, ids_and_bodies))

        held = False
        if producer.outboxes or template.session is not None:
            held = yield from producer.hold(template.session, [(route, raw) for raw in raws])
        rejections = {} if held else (yield from producer.store.pusher.push_alike(route, raws))
        progress.add_chunk(len(raws), len(raws), rejections)

    def _send_calls(
        self, wrap_route: WrapRoute | None, calls: list[Call[Any]], progress: BulkProgress
    ) -> Plan[None]:
        producer = self._producer
        with ExitStack() as open_middleware:
            if producer.middleware or wrap_route:
                by_position = dict(self._encode_one_by_one(calls, wrap_route, open_middleware))
                positions = list(by_position)
                entries = list(by_position.values())
            else:
                positions = list(range(len(calls)))
                entries = self._encode_together(calls)

            rejections = {}
            if entries and not (yield from producer.hold(calls[0].template.session, entries)):
                replies = yield from producer.store.pusher.push(entries)
                rejections = dict(compress(zip(positions, replies, strict=True), replies))
            progress.add_chunk(len(calls), len(entries), rejections)

    def _encode_together(self, calls: list[Call[Any]]) -> list[Entry]:
        envelopes = list(map(attrgetter("envelope"), calls))
        formats = {envelope: envelope.bulk_payload_format() for envelope in set(envelopes)}
        ids_and_bodies = zip(new_ids(len(calls)), map(attrgetter("body"), calls), strict=True)
        raws = list(map(mod, map(formats.__getitem__, envelopes), ids_and_bodies))

        longest = max(raws, key=len)
        if len(longest) > self._producer.max_payload:
            call = calls[raws.index(longest)]
            call.template.encode(call.envelope, new_id(), call.body)  # Raises the error.
        return list(zip(map(attrgetter("route_json"), envelopes), raws, strict=True))

    def _encode_one_by_one(
        self, calls: list[Call[Any]], wrap_route: WrapRoute | None, open_middleware: ExitStack
    ) -> Iterator[tuple[int, Entry]]:
        """Yield the position and entry of each call that the middleware lets through."""
        for position, call in enumerate(calls):
            envelope: Envelope | None = call.envelope
            jid = call.envelope.new_id()
            if self._producer.middleware:
                envelope = self._enter_middleware(call, jid, open_middleware)
            if envelope is None:
                continue
            route, raw = call.template.encode(envelope, jid, call.body)
            if wrap_route:
                route = wrap_route(envelope.later_route())
            yield position, (route, raw)

    def _enter_middleware(self, call: Call[Any], jid: str, stack: ExitStack) -> Envelope | None:
        """Run the middleware up to its `yield`. Returns the envelope, or None to skip the job."""
        outgoing = Outgoing(call.template, call.args, call.kwargs, jid)
        chain = MiddlewareChain(self._producer.middleware, outgoing)
        # The chains of a chunk are all open at once, so each needs its own context variables.
        context = copy_context()
        context.run(chain.__enter__)
        stack.push(partial(_exit_middleware, context, chain))
        return outgoing._apply_changes(call.envelope, call.ties) if chain.open else None


def _exit_middleware(context: Context, chain: MiddlewareChain, *exc_info: Any) -> None:
    # The result is dropped, as one job's middleware must not swallow a whole chunk's failure.
    context.run(chain.__exit__, *exc_info)


def _call_of(template: JobTemplate, row: Any) -> Call[Any]:
    return Call(template, _arguments(row), _NO_KEYWORDS)


def _arguments(row: Any) -> tuple[Any, ...]:
    if not isinstance(row, tuple | list):
        raise ArgumentError(
            f"Each row must be a tuple of arguments, not {type(row).__name__}. "
            "Write a single one as (value,); "
            "for keywords, use app.enqueue_all(job.bind(...) for ...)."
        )
    return tuple(row)


def _chunks(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Group items into lists of about `CHUNK_BYTES`, and at most `CHUNK_JOBS`."""
    # Counting each item as at least this large enforces both bounds with one counter.
    least = CHUNK_BYTES // CHUNK_JOBS + 1
    chunk: list[T] = []
    room = CHUNK_BYTES
    for item in items:
        chunk.append(item)
        size = size_of(item)
        room -= size if size > least else least
        if room <= 0:
            yield chunk
            chunk = []
            room = CHUNK_BYTES
    if chunk:
        yield chunk


def _send_chunks(
    send: Callable[[T, BulkProgress], Plan[None]],
    chunks: Iterable[T],
    progress: BulkProgress | None,
) -> Plan[int]:
    progress = progress or BulkProgress()
    with progress.annotate_errors():
        for chunk in chunks:
            yield from send(chunk, progress)
    return progress.enqueued
