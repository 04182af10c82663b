"""Jobs that run one stage after another. A chain is a batch that starts its own members."""

from collections.abc import Sequence
from typing import Any

from ...core.errors import ArgumentError
from ...enqueue.call import Call, tied
from ...enqueue.producer import Producer
from ...storage.plans import Plan
from . import chain_results
from .batch import Batch
from .commands import BatchCommands, member
from .scope import enclosing

Stage = Call[Any] | Sequence[Call[Any]]


class Chain:
    """What `app.chain(...)` gives. Enqueued within a batch, it is a member of that batch."""

    def __init__(self, producer: Producer, stages: Sequence[Stage], detached: bool = False) -> None:
        if not stages:
            raise ArgumentError(
                "A chain needs a stage: app.chain(first.bind(...), second.bind(...))."
            )
        self._producer, self._detached = producer, detached
        self._lengths = [
            len(stage) if isinstance(stage, list | tuple) else None for stage in stages
        ]
        self._stages = [
            [
                member(producer, call)
                for call in (stage if isinstance(stage, list | tuple) else [stage])
            ]
            for stage in stages
        ]

    def enqueue(self) -> Batch:
        """Store all the stages and start the first. Gives a handle for status and cancel."""
        return self._producer.store.run(self._enqueue())

    async def aenqueue(self) -> Batch:
        """`enqueue`, for async code."""
        return await self._producer.store.arun(self._enqueue())

    def _enqueue(self, into: BatchCommands | None = None) -> Plan[Batch]:
        producer, count = self._producer, len(self._stages)
        if into is not None and into.producer is not producer:
            raise ArgumentError("This chain belongs to another App than the batch.")
        if into is not None and self._detached:
            raise ArgumentError(
                "A detached chain cannot be a member. Leave out detached=True, or call its enqueue()."
            )
        parent = into.id if into else None if self._detached else enclosing(producer)
        sessions = (call.template.session for stage in self._stages for call in stage)
        session = next((each for each in sessions if each is not None), None)
        batch = Batch(producer, session=into.session_for(session) if into else session)
        batch._is_new, orders = False, batch._orders

        def keep(number: int) -> Plan[int]:
            previous = self._lengths[number - 2] if number > 1 else None
            calls = (
                tied(
                    call,
                    batch=orders.id,
                    chain=chain_results.make_tie(
                        orders.id, number, index, number == count, previous
                    ),
                )
                for index, call in enumerate(self._stages[number - 1])
            )
            return orders.keep(calls, stage=number)

        names = ", ".join(stage[0].template.options.name for stage in self._stages[:5] if stage)
        kept = map(keep, range(1, count + 1))
        yield from orders.open(
            kept, parent, stages=count, description=names, member=True if into else None
        )
        yield from orders.give("close")
        return batch
