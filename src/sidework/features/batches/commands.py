"""The commands that a producer sends to Redis about a batch or a chain."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ...core.errors import ArgumentError, Error
from ...core.ids import new_id
from ...core.run import CURRENT
from ...enqueue.bulk import Bulk
from ...enqueue.call import Call, checked_call, within
from ...enqueue.handle import Handle
from ...enqueue.producer import Producer
from ...enqueue.template import JobTemplate
from ...storage.features import batches
from ...storage.plans import Plan
from .status import BatchStatus, status_of


class BatchCommands:
    """Plans for the commands about one batch: a new one, or an existing one if `id` is given.

    Most commands take the same path as jobs, so in a transaction they wait in its outbox too.
    """

    def __init__(self, producer: Producer, id: str | None = None, session: Any = None) -> None:
        self.producer = producer
        self.id = id or new_id()
        self.session = session
        self._is_opener = id is None
        # The session of a nested batch or chain, which may commit after this block has ended.
        self._nested_session: Any = None
        # The handle of the "open" command, which knows whether the batch waits for a commit.
        self._open_handle: Handle[None] = Handle(producer, self.id)

    def session_for(self, member_session: Any) -> Any:
        """Return the session in which to add a member.

        The code that opens a batch writes all of it in one transaction. Members that are added
        later, by its jobs, choose their own.
        """
        return self.session if self._is_opener else member_session

    def open(
        self,
        contents: Iterable[Plan[Any]],
        parent_id: str | None,
        block: "BatchCommands | None",
        **details: Any,
    ) -> Plan[None]:
        """Open the batch and run the plans that store its callbacks or stages.

        If one of them fails, the batch is abandoned. `block` is the innermost open `with` block.
        """
        opener = None  # The running member of the parent that opens this batch, if one does.
        run = CURRENT.get()
        if run is not None and parent_id and run.tie("batch") == parent_id:
            opener = run.payload.jid
        if block is not None and block.id == parent_id:
            if self.session is None:
                self.session = block.session
            if self.session:
                block._nested_session = self.session

        command = batches.command_route("open", self.id, parent=parent_id, opener=opener, **details)
        yield from self.producer.send_command(command, self.session, self._open_handle)
        try:
            for plan in contents:
                yield from plan
        except Exception:
            yield from self.abandon()
            raise

    def store_for_later(self, calls: Iterable[Call[Any]], **role: Any) -> Plan[int]:
        """Store jobs that the batch enqueues later. `role` is `callback=` or `stage=`."""

        def wrap_route(route: str) -> bytes:
            return batches.command_route("keep", self.id, route=route, **role)

        calls = (within(call, self.session) for call in calls)
        return Bulk(self.producer).calls(calls, wrap_route=wrap_route)

    def close(self) -> Plan[None]:
        """Tell Redis that the `with` block has added all its members."""
        session = self.session or self._nested_session
        if not session or self._open_handle._enqueue_status == "uncommitted":
            yield from self.send("close")
            return
        # The session has committed inside the block, and may never commit again.
        command = batches.command_route("close", self.id)
        for outbox in self.producer.outboxes:
            if (yield from outbox.follow(session, [(command, b"")])):
                return
        yield from self.producer.send_command(command, session=False)

    def renew(self) -> Plan[None]:
        """Tell Redis that the producer of an open batch is still alive."""
        return self._send_directly("renew")

    def abandon(self) -> Plan[None]:
        """Tell Redis, if possible, that the batch's producer has failed."""
        # If this fails too, the batch times out or is rolled back, which has the same effect.
        with suppress(Exception):
            entry = (batches.command_route("abandon", self.id), b"")
            if not (yield from self.producer.hold(self.session, [entry])):
                yield from self._send_directly("abandon")

    def status(self) -> Plan[BatchStatus]:
        """Read the batch's state and counts."""
        self._open_handle._check_committed()
        return status_of(self.producer.store.keys, self.id)

    def cancel(self) -> Plan[None]:
        """Mark the batch as cancelled, and then cancel its members."""
        self._open_handle._check_committed()
        yield from self._send_directly("cancel")
        yield from batches.cancel_members(self.producer.store.keys, self.id)

    def send(self, name: str) -> Plan[None]:
        """Send a command in the batch's transaction, if it has one."""
        return self.producer.send_command(batches.command_route(name, self.id), self.session)

    def _send_directly(self, name: str) -> Plan[None]:
        """Send a command that stores nothing, outside any transaction. A full Redis accepts it."""
        command = batches.command_route(name, self.id)
        rejection = yield from batches.send_command(self.producer.store.keys, command)
        if rejection is not None:
            raise Error(rejection.detail)


def checked_member(producer: Producer, call: Any) -> Call[Any]:
    """Return `call` if it can be part of a batch or a chain. Otherwise raise `ArgumentError`."""
    checked = checked_call(producer, call)
    check_member(checked.template)
    return checked


def check_member(template: JobTemplate) -> None:
    """Raise `ArgumentError` if this job cannot be part of a batch or a chain."""
    if "unique" in template.tie_makers:
        raise ArgumentError(
            f"{template.options.name} is unique, so it could be left out, "
            "and a batch or chain must count on it. "
            "Use a job that is not unique, or one that enqueues it."
        )
