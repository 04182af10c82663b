"""The reference to a job that an enqueue returns."""

from collections.abc import Callable, Mapping
from typing import Generic, Literal, Protocol, TypeVar

from ..core.definition import Definition
from ..core.errors import Error
from ..core.migration_hints import migration_hints
from ..core.options import Duration, seconds
from ..core.states import Status
from ..storage.cancel import Cancellation, cancel_on_any_shard
from ..storage.features import results
from ..storage.features.results import Progress
from ..storage.keys import Keys
from ..storage.plans import Plan
from ..storage.rejections import Rejection
from ..storage.store import Store

R = TypeVar("R")
T_co = TypeVar("T_co", covariant=True)

EnqueueStatus = Literal[
    "stored",
    "duplicate",  # Another job held its unique key.
    "skipped",  # Middleware did not let it through.
    "uncommitted",  # It is in an outbox, in a transaction that is still open.
    "committed",  # It is in an outbox, from which a worker will deliver it.
]


class HandleOwner(Protocol):
    """What a handle needs from the `Producer` that made it."""

    store: Store
    definitions: Mapping[str, Definition]


_RESULT_HINT = "handle.result(timeout=...), for a job that has keep_result"
_STATUS_HINT = "handle.status(), for a job that has keep_result"


@migration_hints(
    **dict.fromkeys(("get", "wait", "get_result"), _RESULT_HINT),
    **dict.fromkeys(("ready", "state", "get_status"), _STATUS_HINT),
    revoke="handle.cancel()",
)
class Handle(Generic[T_co]):
    """A reference to one enqueued job.

    Any job can be cancelled. Its status, progress and result are known only if it has
    `keep_result`.
    """

    __slots__ = ("_enqueue_status", "_producer", "id")

    def __init__(self, producer: HandleOwner, id: str, status: EnqueueStatus = "stored") -> None:
        self._producer = producer
        self._enqueue_status = status
        self.id = id
        """The job's id, which is Sidekiq's `jid`.

        For a duplicate, it is the id of the job that holds the unique key, once that is known.
        """

    @property
    def duplicate(self) -> bool:
        """Whether nothing was enqueued because another job already held the unique key.

        Raises `Error` if the job is still in an outbox, as the answer is not known yet.
        """
        self._check_committed()
        if self._enqueue_status == "committed":
            raise Error(
                f"The job {self.id} was left in the outbox for a worker to deliver, "
                "so this is not known."
            )
        return self._enqueue_status == "duplicate"

    @property
    def skipped(self) -> bool:
        """Whether nothing was enqueued because `around_enqueue` middleware skipped the job."""
        return self._enqueue_status == "skipped"

    def status(self) -> Status:
        """Return the job's state.

        It is "unknown" if the job has no `keep_result`, or if that time has passed.
        """
        return self._producer.store.run(self._query(results.status))

    async def astatus(self) -> Status:
        """The async version of `status`."""
        return await self._producer.store.arun(self._query(results.status))

    def progress(self) -> Progress | None:
        """Return the `(done, total)` that the job last reported, or None if it has not."""
        return self._producer.store.run(self._query(results.progress))

    async def aprogress(self) -> Progress | None:
        """The async version of `progress`."""
        return await self._producer.store.arun(self._query(results.progress))

    def result(self, timeout: Duration | None = None) -> T_co:
        """Wait for the job to end, through any retries, and return what it returned.

        Raises `JobFailed` if it ends in any other way, `TimeoutError` if `timeout` passes first,
        and `Error` if no result is kept for it.
        """
        return self._producer.store.run(self._result(timeout))

    async def aresult(self, timeout: Duration | None = None) -> T_co:
        """The async version of `result`."""
        return await self._producer.store.arun(self._result(timeout))

    def cancel(self) -> Cancellation:
        """Cancel the job, and return what happened.

        - "cancelled": it will not start, or will not start again.
        - "stopping": a worker has it and has been told to stop it. It may still finish.
        - "finished": it had already ended.
        - "unknown": no such job is waiting or running.
        """
        return self._producer.store.run(self._cancel())

    async def acancel(self) -> Cancellation:
        """The async version of `cancel`."""
        return await self._producer.store.arun(self._cancel())

    def _result(self, timeout: Duration | None) -> Plan[T_co]:
        limit = None if timeout is None else seconds("timeout", timeout)
        definitions = self._producer.definitions
        return self._query(lambda keys, id: results.result(keys, id, limit, definitions))

    def _cancel(self) -> Plan[Cancellation]:
        self._check_committed()
        return cancel_on_any_shard(self._producer.store, self.id)

    def _query(self, query: Callable[[Keys, str], Plan[R]]) -> Plan[R]:
        """Run a query on the shard that has the job's record."""
        self._check_committed()
        store = self._producer.store
        shard = yield from results.shard_with_record(store, self.id)
        try:
            return (yield from query(shard, self.id))
        except Error:
            # The job may have moved to the first shard meanwhile, to pass its limits.
            if shard is store.keys:
                raise
            new_shard = yield from results.shard_with_record(store, self.id)
            if new_shard is shard:
                raise
        return (yield from query(new_shard, self.id))

    def _check_committed(self) -> None:
        if self._enqueue_status == "uncommitted":
            raise Error(
                f"{self.id} was enqueued in a transaction that has not committed, "
                "so Redis knows nothing of it. "
                "Ask after the commit, or enqueue it with transactional=False."
            )

    def __repr__(self) -> str:
        return f"<Handle {self.id}>"


def apply_result(handle: Handle[R], rejection: Rejection | None) -> Handle[R]:
    """Record in a handle whether Redis stored its job, and return the handle.

    Raises the rejection's error, unless the job was only a duplicate.
    """
    if rejection is None:
        handle._enqueue_status = "stored"
    elif error := rejection.error():
        raise error
    else:
        handle.id = rejection.detail
        handle._enqueue_status = "duplicate"
    return handle
