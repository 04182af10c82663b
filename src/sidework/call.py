"""A job with its arguments and options, ready to be enqueued."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic

from .handle import Handle, T_co

if TYPE_CHECKING:
    from .producer import Target


class Call(Generic[T_co]):
    """What `job.bind(...)` gives. Its arguments are checked and fixed; each enqueue makes a new job."""

    __slots__ = ("args", "body", "kwargs", "target")

    def __init__(self, target: "Target", args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self.target, self.args, self.kwargs = target, args, kwargs
        self.body = target.dump(args, kwargs)

    def enqueue(self) -> Handle[T_co]:
        """Store the job in Redis."""
        producer = self.target.producer
        return producer.store.run(producer.one(self))

    async def aenqueue(self) -> Handle[T_co]:
        """`enqueue`, for async code. Concurrent calls share round trips."""
        producer = self.target.producer
        return await producer.store.arun(producer.one(self))

    def __repr__(self) -> str:
        return f"<Call {self.target.options.name}>"
