"""Jobs that run one stage after another. A chain is a batch that starts its own members."""

from collections.abc import Sequence
from typing import Any

from .batch import Batch
from .call import Call
from .core.errors import ArgumentError
from .features import chains
from .producer import Producer
from .storage.plans import Plan

Stage = Call[Any] | Sequence[Call[Any]]


class Chain:
    """What `app.chain(...)` gives. Enqueued within a batch, it is a member of that batch."""

    def __init__(self, producer: Producer, stages: Sequence[Stage]) -> None:
        if not stages:
            raise ArgumentError("A chain needs a stage: app.chain(first.bind(...), second.bind(...)).")
        self._producer = producer
        self._lengths = [len(stage) if isinstance(stage, list | tuple) else None for stage in stages]
        self._stages = [
            [producer.member(call) for call in (stage if isinstance(stage, list | tuple) else [stage])]
            for stage in stages
        ]

    def enqueue(self) -> Batch:
        """Store all the stages and start the first. Gives a handle for status and cancel."""
        return self._producer.store.run(self._enqueue())

    async def aenqueue(self) -> Batch:
        """`enqueue`, for async code."""
        return await self._producer.store.arun(self._enqueue())

    def _enqueue(self) -> Plan[Batch]:
        names = (stage[0].target.options.name for stage in self._stages[:5] if stage)
        batch, count = Batch(self._producer, description=", ".join(names)), len(self._stages)
        yield from batch.open(stages=count)
        for number, (stage, previous) in enumerate(zip(self._stages, [None, *self._lengths], strict=False), 1):
            calls = (
                call.tied(batch=batch.id, chain=chains.tie(batch.id, number, index, number == count, previous))
                for index, call in enumerate(stage)
            )
            yield from batch.keep(calls, stage=number)
        yield from batch.order("close")
        return batch
