"""What an enqueue gives back."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

from ..core.errors import Error
from ..core.migration_hints import migration_hints
from ..core.options import Duration, seconds
from ..core.states import Status
from ..features import results
from ..features.results import Cancellation, Progress
from ..storage.features.results import shard_with_record
from ..storage.keys import Keys
from ..storage.plans import Plan

if TYPE_CHECKING:
    from .producer import Producer

R = TypeVar("R")
T_co = TypeVar("T_co", covariant=True)

Fate = Literal["stored", "duplicate", "skipped", "uncommitted", "committed"]


@migration_hints(
    **dict.fromkeys(
        ("get", "wait", "get_result"), "handle.result(timeout=...), for a job that has keep_result"
    ),
    **dict.fromkeys(
        ("ready", "state", "get_status"), "handle.status(), for a job that has keep_result"
    ),
    revoke="handle.cancel()",
)
class Handle(Generic[T_co]):
    """One enqueued job. Any job can be cancelled; the rest needs `keep_result`."""

    __slots__ = ("_fate", "_producer", "id")

    def __init__(self, producer: "Producer", id: str, fate: Fate = "stored") -> None:
        self._producer, self._fate = producer, fate
        self.id = id
        """The job's id, which is Sidekiq's `jid`. For a duplicate it is the holder's, once that is known."""

    @property
    def duplicate(self) -> bool:
        """Whether nothing new was enqueued, because this job already held the unique key."""
        self._check_committed()
        if self._fate == "committed":
            raise Error(
                f"The job {self.id} was left in the outbox for a worker to deliver, so this is not known."
            )
        return self._fate == "duplicate"

    @property
    def skipped(self) -> bool:
        """Whether nothing was enqueued, because `around_enqueue` middleware kept the job back."""
        return self._fate == "skipped"

    def status(self) -> Status:
        """Where the job stands. It is "unknown" without `keep_result`, and once that time has passed."""
        return self._producer.store.run(self._ask(results.status))

    async def astatus(self) -> Status:
        """`status`, for async code."""
        return await self._producer.store.arun(self._ask(results.status))

    def progress(self) -> Progress | None:
        """The `(done, total)` that the job last reported, if it has."""
        return self._producer.store.run(self._ask(results.progress))

    async def aprogress(self) -> Progress | None:
        """`progress`, for async code."""
        return await self._producer.store.arun(self._ask(results.progress))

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
        return self._producer.store.run(self._cancel())

    async def acancel(self) -> Cancellation:
        """`cancel`, for async code."""
        return await self._producer.store.arun(self._cancel())

    def _result(self, timeout: Duration | None) -> Plan[T_co]:
        limit = None if timeout is None else seconds("timeout", timeout)
        return self._ask(
            lambda keys, id: results.result(keys, id, limit, self._producer.definitions.get)
        )

    def _check_committed(self) -> None:
        if self._fate == "uncommitted":
            raise Error(
                f"{self.id} was enqueued in a transaction that has not committed, so Redis knows nothing of it. "
                "Ask after the commit, or enqueue it with transactional=False."
            )

    def _ask(self, question: Callable[[Keys, str], Plan[R]]) -> Plan[R]:
        self._check_committed()
        store = self._producer.store
        keys = yield from shard_with_record(store, self.id)
        try:
            return (yield from question(keys, self.id))
        except Error:
            if (
                keys is store.keys
                or (moved_to := (yield from shard_with_record(store, self.id))) is keys
            ):
                raise
        return (yield from question(moved_to, self.id))

    def _cancel(self) -> Plan[Cancellation]:
        self._check_committed()
        return (yield from results.cancel_anywhere(self._producer.store, self.id))

    def __repr__(self) -> str:
        return f"<Handle {self.id}>"
