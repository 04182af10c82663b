"""From calls to stored jobs: ids, size limit, middleware, chunks. Written as plans, so once for sync and async."""

from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from contextvars import copy_context
from copy import copy
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, Protocol, TypeVar

import msgspec

from .call import Call
from .core.arguments import Signature
from .core.definition import Definition, TieMaker
from .core.errors import ArgumentError, Error, Unavailable
from .core.middleware import Chain, Middleware
from .core.options import Options, queue_name
from .core.payload import Envelope
from .core.tally import Tally
from .features import unique
from .handle import Handle
from .storage import push
from .storage.plans import Plan, Shared
from .storage.store import Store

T = TypeVar("T")

_NO_KEYWORDS: Mapping[str, Any] = {}
_ASYNC_CHUNK = 250  # Of items that are not yet encoded, so of unknown size.


class Outbox(Protocol):
    """Keeps entries in a database, as part of a transaction there."""

    def hold(self, session: Any, entries: list[push.Entry], handle: Handle[Any] | None) -> Plan[bool]:
        """Whether there is a transaction for this call, which then has the entries."""


class Target:
    """A job under one set of options."""

    __slots__ = ("dump", "envelope", "options", "producer", "session", "tie_makers", "ties")

    def __init__(
        self, producer: "Producer", signature: Signature, options: Options, tie_makers: Mapping[str, TieMaker] = {}
    ) -> None:
        self.producer, self.options, self.envelope = producer, options, Envelope(options)
        self.dump, self.tie_makers = signature.dump, tie_makers
        self.ties: Mapping[str, Any] = {}
        self.session = session_of(options)
        if getattr(options.unique, "debounce", None) and (options.delay or options.at is not None):
            raise ArgumentError(f"{options.name} is debounced, which decides when it is due. Leave out delay and at.")

    def within(self, session: Any) -> "Target":
        """The same, as part of a batch or chain that is written in that session's transaction."""
        if self.session is session:
            return self
        if self.session is not None:
            raise ArgumentError(
                f"{self.options.name} would not be in the same transaction as its batch or chain. "
                "Give session= and transactional= to app.batch(...), or alike to every call of a chain."
            )
        target = copy(self)
        target.session = session
        return target

    def tied(self, **ties: Any) -> "Target":
        target = copy(self)
        target.ties, target.envelope = ties, Envelope(self.options, ties)
        return target


def session_of(options: Options) -> Any:
    """The session whose transaction a job is part of: None for whichever is open on the thread, False for none."""
    if options.session is not None and not options.transactional:
        raise ArgumentError("session= makes the job part of a transaction, and transactional=False forbids that.")
    return options.session if options.transactional else False


class Outgoing:
    """A job that is being enqueued, as `around_enqueue` middleware sees it."""

    __slots__ = ("_call", "_id", "meta", "queue")

    def __init__(self, call: Call[Any], id: str) -> None:
        self._call, self._id = call, id
        self.queue = call.target.options.queue
        """Set it to send the job elsewhere."""
        self.meta = dict(call.target.options.meta)
        """Plain JSON that travels with the job."""

    @property
    def id(self) -> str:
        """The job's id."""
        return self._id

    @property
    def name(self) -> str:
        """The job's name."""
        return self._call.target.options.name

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments. They are encoded already, so changing them has no effect."""
        return self._call.args

    @property
    def kwargs(self) -> Mapping[str, Any]:
        """The keyword arguments."""
        return self._call.kwargs

    def _envelope(self) -> Envelope:
        target = self._call.target
        if self.queue == target.options.queue and not self.meta and not target.options.meta:
            return self._call.envelope
        queue = queue_name("queue", self.queue)
        return Envelope(msgspec.structs.replace(target.options, queue=queue, meta=self.meta), self._call.ties)


class Producer:
    """An app's way into Redis."""

    def __init__(self, store: Store, definitions: Mapping[str, Definition], max_payload: int) -> None:
        self.definitions = definitions
        self.middleware: list[Middleware] = []
        self.outboxes: list[Outbox] = []
        self.max_payload = max_payload
        self.store = store

    def one(self, call: Call[T]) -> Plan[Handle[T]]:
        """Enqueue one job."""
        (jid,) = call.envelope.new_ids(1)
        handle: Handle[T] = Handle(self, jid, "skipped")
        if not self.middleware:
            yield from self._send(call.target.session, self.seal(call, call.envelope, jid), handle)
        else:
            with Chain(self.middleware, outgoing := Outgoing(call, jid)) as chain:
                if chain.open:
                    yield from self._send(call.target.session, self.seal(call, outgoing._envelope(), jid), handle)
        return handle

    def rows(self, target: Target, rows: Iterable[Any], tally: Tally | None = None) -> Plan[int]:
        """Enqueue a job for each tuple of arguments."""
        if self.middleware or target.tie_makers:
            return self.calls((Call(target, _arguments(row), _NO_KEYWORDS) for row in rows), tally)
        return _counted(partial(self._push_rows, target), _chunks(self._bodies(target, rows), len), tally)

    def calls(
        self, calls: Iterable[Any], tally: Tally | None = None, defer: Callable[[str], bytes] | None = None
    ) -> Plan[int]:
        """Enqueue a job for each call; or with `defer`, which wraps its route in an order, leave that to a feature."""
        chunks = _chunks(map(self.own, calls), lambda call: len(call.body))
        runs = (list(run) for chunk in chunks for _, run in groupby(chunk, attrgetter("target.session")))
        return _counted(partial(self._push_calls, defer), runs, tally)

    def order(self, route: bytes, session: Any, handle: Handle[Any] | None = None) -> Plan[None]:
        """Give a feature an order."""
        return self._send(session, (route, b""), handle or Handle(self, ""))

    async def stream(
        self, plan: Callable[[Iterable[T], Tally], Plan[int]], items: Iterable[T] | AsyncIterable[T]
    ) -> int:
        """Run a bulk plan on the event loop, over items that may come from async code."""
        tally, chunk = Tally(), []
        if not isinstance(items, AsyncIterable):
            return await self.store.arun(plan(items, tally))
        with tally.reported():
            async for item in items:
                chunk.append(item)
                if len(chunk) == _ASYNC_CHUNK:
                    await self.store.arun(plan(chunk, tally))
                    chunk = []
            return await self.store.arun(plan(chunk, tally))

    def _send(self, session: Any, entry: push.Entry, handle: Handle[Any]) -> Plan[None]:
        if not ((self.outboxes or session is not None) and (yield from self._hold(session, [entry], handle))):
            settle(handle, (yield Shared(self._push_each, entry)))

    def _hold(self, session: Any, entries: list[push.Entry], handle: Handle[Any] | None = None) -> Plan[bool]:
        """Whether a transaction has taken the entries. It is asked on the caller's own thread or task."""
        if session is False:
            return False
        for outbox in self.outboxes:
            if (yield from outbox.hold(session, entries, handle)):
                return True
        if session is not None:
            raise ArgumentError(
                f"This app has no outbox for a {type(session).__name__}. session= takes a SQLAlchemy session, "
                "once you have made a sidework.contrib.sqlalchemy.Outbox(app, metadata, engine)."
            )
        return False

    def _push_each(self, jobs: list[tuple[bytes, bytes]]) -> Plan[list[push.Refusal]]:
        return self.store.pusher.push(jobs)

    def _bodies(self, target: Target, rows: Iterable[Any]) -> Iterator[bytes]:
        dump, limit = target.dump, self.max_payload - len(target.envelope.template()) - 24
        for row in rows:
            body = dump(row if type(row) is tuple else _arguments(row), _NO_KEYWORDS)
            if len(body) > limit:
                self.seal(Call(target, tuple(row), _NO_KEYWORDS), target.envelope, "0" * 24)
            yield body

    def _push_rows(self, target: Target, bodies: list[bytes], tally: Tally) -> Plan[None]:
        template, route, session = target.envelope.template(), target.envelope.route_json, target.session
        jids = map(str.encode, target.envelope.new_ids(len(bodies)))
        raws = list(map(template.__mod__, zip(jids, bodies, strict=True)))
        held = (self.outboxes or session is not None) and (
            yield from self._hold(session, [(route, raw) for raw in raws])
        )
        _count(tally, len(raws), len(raws), {} if held else (yield from self.store.pusher.push_alike(route, raws)))

    def _push_calls(self, defer: Callable[[str], bytes] | None, calls: list[Call[Any]], tally: Tally) -> Plan[None]:
        jobs: dict[int, push.Entry] = {}
        with ExitStack() as stack:
            for position, call in enumerate(calls):
                envelope = call.envelope
                (jid,) = envelope.new_ids(1)
                if self.middleware:
                    # The chains of a chunk are all open at once, so each gets context variables of its own.
                    context, chain = copy_context(), Chain(self.middleware, outgoing := Outgoing(call, jid))
                    context.run(chain.__enter__)
                    stack.push(partial(_leave, context.run, chain))
                    if not chain.open:
                        continue
                    envelope = outgoing._envelope()
                route, raw = self.seal(call, envelope, jid)
                jobs[position] = (defer(envelope.later_route()) if defer else route, raw)
            entries, refusals = list(jobs.values()), {}
            if entries and not (yield from self._hold(calls[0].target.session, entries)):
                answers = yield from self._push_each(entries)
                refusals = {position: why for position, why in zip(jobs, answers, strict=True) if why}
            _count(tally, len(calls), len(jobs), refusals)

    def seal(self, call: Call[Any], envelope: Envelope, jid: str) -> tuple[bytes, bytes]:
        raw = envelope.template() % (jid.encode(), call.body)
        if len(raw) > self.max_payload:
            raise ArgumentError(
                f"{call.target.options.name}: its payload of {len(raw):,} bytes is over the limit of "
                f"{self.max_payload:,}. Store the data elsewhere and pass its key, or raise App(max_payload=...)."
            )
        return envelope.route_json, raw

    def own(self, call: Any) -> Call[Any]:
        if not isinstance(call, Call):
            raise ArgumentError(f"Expected a call, as job.bind(...) gives, not a {type(call).__name__}.")
        if call.target.producer is not self:
            raise ArgumentError(f"{call.target.options.name} belongs to another App. Enqueue it through that one.")
        return call


def settle(handle: Handle[T], refusal: push.Refusal) -> Handle[T]:
    """Tell a handle what Redis has made of its job. Any refusal but that of a duplicate is raised."""
    if refusal is None:
        handle._fate = "stored"
    elif error := _error(refusal):
        raise error
    else:
        handle.id, handle._fate = unique.holder_in(str(refusal)) or handle.id, "duplicate"
    return handle


def _error(refusal: str | Error) -> Error | None:
    """What to raise for a refusal. To be a duplicate is no error."""
    if isinstance(refusal, Error):
        return copy(refusal)
    if unique.holder_in(refusal):
        return None
    return (Unavailable if refusal.startswith("Redis") else Error)(refusal)


def _count(tally: Tally, size: int, sent: int, refusals: Mapping[int, Any]) -> None:
    errors = {position: error for position, why in refusals.items() if (error := _error(why))}
    tally.add(size, sent - len(refusals), list(errors))
    for error in errors.values():
        raise error


def _leave(run: Callable[..., bool], chain: Chain, *failure: Any) -> None:
    run(chain.__exit__, *failure)  # One job's middleware may not swallow the failure of a whole chunk.


def _arguments(row: Any) -> tuple[Any, ...]:
    if not isinstance(row, tuple | list):
        raise ArgumentError(
            f"Each row must be a tuple of arguments, not a {type(row).__name__}. "
            "Write a single one as (value,); for keywords, use app.enqueue_all(job.bind(...) for ...)."
        )
    return tuple(row)


def _chunks(items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    chunk: list[T] = []
    room = push.CHUNK_BYTES
    least = room // push.CHUNK_JOBS + 1
    for item in items:
        chunk.append(item)
        room -= length if (length := size(item)) > least else least
        if room <= 0:
            yield chunk
            chunk, room = [], push.CHUNK_BYTES
    if chunk:
        yield chunk


def _counted(send: Callable[[T, Tally], Plan[None]], chunks: Iterable[T], tally: Tally | None) -> Plan[int]:
    tally = tally or Tally()
    with tally.reported():
        for chunk in chunks:
            yield from send(chunk, tally)
    return tally.enqueued
