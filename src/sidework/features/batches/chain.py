"""Jobs that run one stage after another. A chain is a batch that starts its own members."""

from collections.abc import Sequence
from typing import Any

from ...core.errors import ArgumentError
from ...enqueue.call import Call, tied
from ...enqueue.producer import Producer
from ...storage.plans import Plan
from . import chain_results, scope
from .batch import Batch, Nestable
from .commands import BatchCommands, checked_member

Stage = Call[Any] | Sequence[Call[Any]]

_STAGES_IN_DESCRIPTION = 5


class Chain(Nestable):
    """Jobs that run one stage after another, as returned by `app.chain(...)`.

    A chain that is enqueued inside a batch's block or member becomes part of that batch.
    """

    def __init__(self, producer: Producer, stages: Sequence[Stage], detached: bool = False) -> None:
        if not stages:
            raise ArgumentError(
                "A chain needs a stage: app.chain(first.bind(...), second.bind(...))."
            )
        self._producer = producer
        self._detached = detached
        self._stages: list[list[Call[Any]]] = []
        self._lengths: list[int | None] = []  # None for a stage that is a call, not a list.
        for stage in stages:
            if isinstance(stage, list | tuple):
                self._stages.append([checked_member(producer, call) for call in stage])
                self._lengths.append(len(stage))
            else:
                self._stages.append([checked_member(producer, stage)])
                self._lengths.append(None)

    def enqueue(self) -> Batch:
        """Store all the stages and start the first. Returns a `Batch`, for status and cancel."""
        return self._producer.store.run(self._enqueue())

    async def aenqueue(self) -> Batch:
        """The async version of `enqueue`."""
        return await self._producer.store.arun(self._enqueue())

    def _enqueue(self, parent: BatchCommands | None = None) -> Plan[Batch]:
        producer = self._producer
        session = self._session()
        if parent is not None:
            self._check_can_join(parent)
            parent_id: str | None = parent.id
            session = parent.session_for(session)
        else:
            parent_id = None if self._detached else scope.enclosing_id(producer)

        batch = Batch(producer, session=session)
        batch._was_opened = True
        commands = batch._commands
        count = len(self._stages)
        first_calls = [stage[0] for stage in self._stages[:_STAGES_IN_DESCRIPTION] if stage]
        yield from commands.open(
            (self._store_stage(commands, number) for number in range(1, count + 1)),
            parent_id,
            scope.innermost(producer),
            stages=count,
            description=", ".join(call.template.options.name for call in first_calls),
            member=True if parent else None,
        )
        yield from commands.send("close")
        return batch

    def _check_can_join(self, parent: BatchCommands) -> None:
        if parent.producer is not self._producer:
            raise ArgumentError("This chain belongs to another App than the batch.")
        if self._detached:
            raise ArgumentError(
                "A detached chain cannot be a member. "
                "Leave out detached=True, or call its enqueue()."
            )

    def _session(self) -> Any:
        """Return the first database session that any call names, or None."""
        sessions = (call.template.session for stage in self._stages for call in stage)
        return next((session for session in sessions if session is not None), None)

    def _store_stage(self, commands: BatchCommands, number: int) -> Plan[int]:
        """Store the jobs of one stage. Stages are numbered from 1."""
        is_last = number == len(self._stages)
        previous_length = self._lengths[number - 2] if number > 1 else None

        def with_ties(index: int, call: Call[Any]) -> Call[Any]:
            tie = chain_results.make_tie(commands.id, number, index, is_last, previous_length)
            return tied(call, batch=commands.id, chain=tie)

        calls = (with_ties(index, call) for index, call in enumerate(self._stages[number - 1]))
        return commands.store_for_later(calls, stage=number)
