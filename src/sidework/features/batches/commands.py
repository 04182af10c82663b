"""What a producer tells Redis about a batch or a chain, and which jobs can be part of one."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ...core.errors import ArgumentError, Error
from ...core.ids import new_id
from ...core.run import CURRENT
from ...enqueue.bulk import Bulk
from ...enqueue.call import Call, within
from ...enqueue.handle import Handle
from ...enqueue.producer import Producer
from ...enqueue.template import JobTemplate
from ...storage.features import batches
from ...storage.plans import Plan
from .scope import innermost
from .status import BatchStatus, status_of


class BatchCommands:
    """What a producer tells Redis about one batch, as plans."""

    def __init__(self, producer: Producer, id: str | None = None, session: Any = None) -> None:
        self.producer, self.id, self.session = producer, id or new_id(), session
        self._is_own = id is None
        self._inner_session: Any = (
            None  # That of a batch or chain within, whose commit may come after this block.
        )
        self._opening: Handle[None] = Handle(
            producer, self.id
        )  # Knows whether the batch waits for a commit.

    def session_for(self, session: Any) -> Any:
        """Whoever opens a batch writes all of it in one transaction. Later members choose for themselves."""
        return self.session if self._is_own else session

    def give(self, order: str, **details: Any) -> Plan[None]:
        return self.producer.order(batches.command_route(order, self.id, **details), self.session)

    def keep(self, calls: Iterable[Call[Any]], **where: Any) -> Plan[int]:
        """Store jobs for the batch to start later."""
        calls = (within(call, self.session) for call in calls)
        return Bulk(self.producer).calls(
            calls, None, lambda route: batches.command_route("keep", self.id, route=route, **where)
        )

    def open(self, kept: Iterable[Plan[Any]], parent: str | None, **details: Any) -> Plan[None]:
        """Open the batch and store what it is to start later, or leave nothing of it."""
        run = CURRENT.get()
        opener = (
            run.payload.jid if run is not None and parent and run.tie("batch") == parent else None
        )
        if (block := innermost(self.producer)) and block.id == parent:
            self.session = block.session if self.session is None else self.session
            block._inner_session = self.session or block._inner_session
        route = batches.command_route("open", self.id, parent=parent, opener=opener, **details)
        yield from self.producer.order(route, self.session, self._opening)
        try:
            for plan in kept:
                yield from plan
        except Exception:
            yield from self.abandon()
            raise

    def close(self) -> Plan[None]:
        session = self.session or self._inner_session
        if not session or self._opening._fate == "uncommitted":
            return (yield from self.give("close"))
        # A session that has committed within the block may never commit again.
        route = batches.command_route("close", self.id)
        for outbox in self.producer.outboxes:
            if (yield from outbox.follow(session, [(route, b"")])):
                return
        yield from self.producer.order(route, False)

    def renew(self) -> Plan[None]:
        return self._give_now("renew")

    def abandon(self) -> Plan[None]:
        with suppress(
            Exception
        ):  # Then its time runs out, or its transaction is rolled back, to the same effect.
            if not (
                yield from self.producer.hold(
                    self.session, [(batches.command_route("abandon", self.id), b"")]
                )
            ):
                yield from self._give_now("abandon")

    def status(self) -> Plan[BatchStatus]:
        self._opening._check_committed()
        return status_of(self.producer.store.keys, self.id)

    def cancel(self) -> Plan[None]:
        self._opening._check_committed()
        yield from self._give_now("cancel")
        yield from batches.cancel_members(self.producer.store.keys, self.id)

    def _give_now(self, order: str) -> Plan[None]:
        """Give an order that stores nothing, outside any transaction. A full server takes it too."""
        route = batches.command_route(order, self.id)
        if rejection := (yield from batches.send_command(self.producer.store.keys, route)):
            raise Error(rejection.detail)


def member(producer: Producer, call: Any) -> Call[Any]:
    """`call`, if it can be part of a batch or a chain."""
    check_member((own := producer.own(call)).template)
    return own


def check_member(target: JobTemplate) -> None:
    if "unique" in target.tie_makers:
        raise ArgumentError(
            f"{target.options.name} is unique, so it could be left out, and a batch or chain must count on it. "
            "Use a job that is not unique, or one that enqueues it."
        )
