"""From calls to stored jobs: ids, size limit, middleware, chunks. Written as plans, so once for sync and async."""

from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from contextvars import copy_context
from copy import copy
from functools import partial
from typing import Any, TypeVar

import msgspec

from .call import Call
from .core.arguments import Signature
from .core.definition import Definition, TieMaker
from .core.errors import ArgumentError, Error, Unavailable
from .core.middleware import Chain, Middleware
from .core.options import Options, queue_name
from .core.payload import Envelope
from .features import unique
from .handle import Handle
from .storage import push
from .storage.plans import Plan, Shared
from .storage.store import Store

T = TypeVar("T")

_NO_KEYWORDS: Mapping[str, Any] = {}
_ASYNC_CHUNK = 250  # Of items that are not yet encoded, so of unknown size.


class Target:
    """A job under one set of options."""

    __slots__ = ("dump", "envelope", "options", "producer", "tie_makers", "ties")

    def __init__(
        self, producer: "Producer", signature: Signature, options: Options, tie_makers: Mapping[str, TieMaker] = {}
    ) -> None:
        self.producer, self.options, self.envelope = producer, options, Envelope(options)
        self.dump, self.tie_makers = signature.dump, tie_makers
        self.ties: Mapping[str, Any] = {}
        if getattr(options.unique, "debounce", None) and (options.delay or options.at is not None):
            raise ArgumentError(f"{options.name} is debounced, which decides when it is due. Leave out delay and at.")

    def tied(self, **ties: Any) -> "Target":
        target = copy(self)
        target.ties, target.envelope = ties, Envelope(self.options, ties)
        return target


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
        self.max_payload = max_payload
        self.store = store

    def one(self, call: Call[T]) -> Plan[Handle[T]]:
        """Enqueue one job."""
        (jid,) = call.envelope.new_ids(1)
        holder = None
        if not self.middleware:
            holder = _holder((yield Shared(self._push_each, self.seal(call, call.envelope, jid))))
        else:
            with Chain(self.middleware, outgoing := Outgoing(call, jid)) as chain:
                if chain.open:
                    holder = _holder((yield Shared(self._push_each, self.seal(call, outgoing._envelope(), jid))))
        return Handle(self, holder or jid, holder is not None)

    def rows(self, target: Target, rows: Iterable[Any]) -> Plan[int]:
        """Enqueue a job for each tuple of arguments."""
        if self.middleware or target.tie_makers:
            return self.calls(Call(target, _arguments(row), _NO_KEYWORDS) for row in rows)
        return _counted(self._push_rows(target, bodies) for bodies in _chunks(self._bodies(target, rows), len))

    def calls(self, calls: Iterable[Any], defer: Callable[[str], bytes] | None = None) -> Plan[int]:
        """Enqueue a job for each call; or with `defer`, which wraps its route in an order, leave that to a feature."""
        chunks = _chunks(map(self.own, calls), lambda call: len(call.body))
        return _counted(self._push_calls(chunk, defer) for chunk in chunks)

    def order(self, route: bytes) -> Plan[None]:
        """Give a feature an order."""
        _holder((yield Shared(self._push_each, (route, b""))))

    async def stream(self, plan: Callable[[Iterable[T]], Plan[int]], items: Iterable[T] | AsyncIterable[T]) -> int:
        """Run a bulk plan on the event loop, over items that may come from async code."""
        if not isinstance(items, AsyncIterable):
            return await self.store.arun(plan(items))
        count, chunk = 0, []
        try:
            async for item in items:
                chunk.append(item)
                if len(chunk) == _ASYNC_CHUNK:
                    count, chunk = count + await self.store.arun(plan(chunk)), []
            return count + await self.store.arun(plan(chunk))
        except Exception as error:
            _note_progress(error, count + getattr(error, "enqueued", 0))
            raise

    def _push_each(self, jobs: list[tuple[bytes, bytes]]) -> Plan[list[push.Refusal]]:
        return self.store.pusher.push(jobs)

    def _bodies(self, target: Target, rows: Iterable[Any]) -> Iterator[bytes]:
        dump, limit = target.dump, self.max_payload - len(target.envelope.template()) - 24
        for row in rows:
            body = dump(row if type(row) is tuple else _arguments(row), _NO_KEYWORDS)
            if len(body) > limit:
                self.seal(Call(target, tuple(row), _NO_KEYWORDS), target.envelope, "0" * 24)
            yield body

    def _push_rows(self, target: Target, bodies: list[bytes]) -> Plan[int]:
        template = target.envelope.template()
        jids = map(str.encode, target.envelope.new_ids(len(bodies)))
        raws = list(map(template.__mod__, zip(jids, bodies, strict=True)))
        for refusal in (yield from self.store.pusher.push_alike(target.envelope.route_json, raws)):
            _holder(refusal)
        return len(raws)

    def _push_calls(self, calls: list[Call[Any]], defer: Callable[[str], bytes] | None) -> Plan[int]:
        jobs = []
        with ExitStack() as stack:
            for call in calls:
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
                jobs.append((defer(envelope.later_route()) if defer else route, raw))
            holders = [_holder(refusal) for refusal in ((yield from self._push_each(jobs)) if jobs else ())]
            count = holders.count(None)
        return count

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


def _holder(refusal: push.Refusal) -> str | None:
    """The job that made this one a duplicate, if any. Any other refusal is raised."""
    if refusal is None:
        return None
    if isinstance(refusal, Error):
        raise copy(refusal)
    if holder := unique.holder_in(refusal):
        return holder
    raise (Unavailable if refusal.startswith("Redis") else Error)(refusal)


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


def _counted(plans: Iterable[Plan[int]]) -> Plan[int]:
    count = 0
    try:
        for plan in plans:
            count += yield from plan
    except Exception as error:
        _note_progress(error, count)
        raise
    return count


def _note_progress(error: Exception, count: int) -> None:
    if isinstance(error, Error):
        error.enqueued = count
    notes = [note for note in getattr(error, "__notes__", ()) if not note.endswith("enqueued before this error.")]
    error.__notes__ = [*notes, f"The first {count:,} jobs were enqueued before this error."]
