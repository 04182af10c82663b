"""What an enqueue gives back."""

from typing import TYPE_CHECKING, Generic, TypeVar

from .core.options import Duration, seconds
from .features import results
from .features.results import Cancellation, Progress, Status
from .storage.plans import Plan

if TYPE_CHECKING:
    from .producer import Producer

T_co = TypeVar("T_co", covariant=True)


class Handle(Generic[T_co]):
    """One enqueued job. Any job can be cancelled; the rest needs `keep_result`."""

    __slots__ = ("_producer", "duplicate", "id")

    def __init__(self, producer: "Producer", id: str, duplicate: bool = False) -> None:
        self._producer = producer
        self.id = id
        """The job's id, which is Sidekiq's `jid`."""
        self.duplicate = duplicate
        """Whether nothing new was enqueued, because this job already held the unique key."""

    def status(self) -> Status:
        """Where the job stands. It is "unknown" without `keep_result`, and once that time has passed."""
        store = self._producer.store
        return store.run(results.status(store.keys, self.id))

    async def astatus(self) -> Status:
        """`status`, for async code."""
        store = self._producer.store
        return await store.arun(results.status(store.keys, self.id))

    def progress(self) -> Progress | None:
        """The `(done, total)` that the job last reported, if it has."""
        store = self._producer.store
        return store.run(results.progress(store.keys, self.id))

    async def aprogress(self) -> Progress | None:
        """`progress`, for async code."""
        store = self._producer.store
        return await store.arun(results.progress(store.keys, self.id))

    def result(self, timeout: Duration | None = None) -> T_co:
        """Wait for what the job returns, through its retries. Raises `JobFailed`, or `TimeoutError`."""
        return self._producer.store.run(self._result(timeout))

    async def aresult(self, timeout: Duration | None = None) -> T_co:
        """`result`, for async code."""
        return await self._producer.store.arun(self._result(timeout))

    def cancel(self) -> Cancellation:
        """Cancel the job, and say what is known.

        "cancelled": it will not start, or not again. "stopping": a worker has it, and has been told to stop
        it; it may still finish. "finished": it had ended. "unknown": no such job is waiting or running.
        """
        store = self._producer.store
        return store.run(results.cancel(store.keys, self.id))

    async def acancel(self) -> Cancellation:
        """`cancel`, for async code."""
        store = self._producer.store
        return await store.arun(results.cancel(store.keys, self.id))

    def _result(self, timeout: Duration | None) -> Plan[T_co]:
        limit = None if timeout is None else seconds("timeout", timeout)
        return results.result(self._producer.store.keys, self.id, limit, self._producer.definitions.get)

    def __repr__(self) -> str:
        return f"<Handle {self.id}>"
