"""What a worker does by the clock on one shard: heartbeats, and the promotion of due jobs.

A heartbeat renews the worker's lease, and recovers the jobs of workers whose leases have run out.

If a heartbeat is late, the supervisor renews the lease for the worker (supervisor/monitor.py).
Failing that, other workers consider it dead and requeue its jobs (storage/lua/lib/recover.lua).
If it then returns, it registers again and fences the runs that it has lost (shard.py).
"""

import math
import random
from collections.abc import Callable, Sequence
from time import monotonic

from ..app import App
from ..core.logs import log
from ..core.logs.formats import printable
from ..ipc.commands import WorkerCommand
from ..ipc.shared_state import SharedState
from ..storage.recovery import Recovery
from ..storage.session import HeartbeatReply, WorkerSession
from .fetch_messages import FetchEvent, FetchReport, RemoteCommand
from .observers import RunObserver
from .pool import SlotPool
from .process_info import ProcessInfo
from .services import Services

# In seconds.
HEARTBEAT_INTERVAL = 1.0
_CATCH_UP_INTERVAL = 0.02  # After a heartbeat that had more to recover or trim than it could.
_SHORTEST_PROMOTION_WAIT = 0.002  # Jobs that are due moments apart are promoted together.
# Jitter for each other worker. If all of them woke for each due job, they would swamp Redis.
_JITTER_PER_WORKER = 0.004

_COMMANDS_BY_SIGNAL = {
    "TSTP": WorkerCommand.QUIET,
    "TERM": WorkerCommand.STOP,
    "QUIT": WorkerCommand.DRAIN,
    "TTIN": WorkerCommand.DUMP_STACKS,
}


class Heartbeat:
    """Sends one shard's heartbeats, promotes its due jobs, and runs the features' services there.

    It uses the fetcher's thread and the shard's connection, and passes events to `emit`. Only the
    first shard's heartbeat has a `process_info` and `observers`, since only it stores their data.
    """

    def __init__(
        self,
        app: App,
        session: WorkerSession,
        pool: SlotPool,
        shared: SharedState,
        emit: Callable[[FetchReport], None],
        process_info: ProcessInfo | None,
        observers: Sequence[RunObserver],
    ) -> None:
        self._app = app
        self._session = session
        self._pool = pool
        self._shared = shared
        self._emit = emit
        self._process_info = process_info
        self._observers = observers
        self._services = Services(app, session, session.worker.identity)
        self._worker_count = 1
        # When `beat` and `promote` are next due, by time.monotonic().
        self.beat_at = 0.0
        self.promote_at = math.inf

    def restart(self) -> None:
        """Send everything again with the next heartbeat, since Redis may have lost it."""
        if self._process_info is not None:
            self._process_info.restart()
        self._services.restart()
        self.beat_at = 0.0

    def beat(self, quiet: bool, leaving: bool) -> HeartbeatReply:
        """Send a heartbeat, and act on the parts of its reply that concern the whole worker."""
        session, status = self._session, self._shared.status
        if not quiet:
            # First, so that a worker that is about to leave sees the jobs that they enqueue.
            self._run_services()
        for observer in self._observers:
            observer.flush_if_due(session)
        process = None
        if self._process_info is not None:
            runs = self._pool.running()
            process = self._process_info.report(runs, quiet, status.rss, session.round_trip)
        reply = session.heartbeat(
            process=process,
            features=self._services.before_heartbeat(),
            promotes=not quiet,
            leaving=leaving,
            keep_dead=self._app.keep_dead,
            max_dead=self._app.max_dead,
        )

        status.lease_renewed_at = now = monotonic()
        self.beat_at = now + (_CATCH_UP_INTERVAL if reply.unfinished else HEARTBEAT_INTERVAL)
        self._worker_count = reply.workers
        self._services.after_heartbeat(reply.any_tied)
        self.promote_at = self._promotion_time(reply.next_due)
        for recovery in reply.recovered:
            _log_recovery(recovery)
        for signal in reply.signals:
            if signal in _COMMANDS_BY_SIGNAL:
                self._emit(RemoteCommand(_COMMANDS_BY_SIGNAL[signal]))
        if reply.quarantined and not quiet and not session.isolated:
            self._emit(FetchEvent.JOBS_QUARANTINED)
        return reply

    def promote(self) -> None:
        """Run the services that are due, and move due jobs to their queues."""
        self._run_services()
        self.promote_at = self._promotion_time(self._session.promote())

    def on_notification(self, message: bytes) -> None:
        """Act on a published message: "due TIME" for a scheduled job, or "tick" for a heartbeat."""
        kind, _, due = message.partition(b" ")
        if kind == b"due":
            self.promote_at = min(self.promote_at, self._promotion_time(float(due)))
        elif kind == b"tick":
            self.beat_at = 0.0

    def flush_observers(self) -> None:
        """Store all that the observers have recorded."""
        for observer in self._observers:
            observer.flush(self._session)

    def _run_services(self) -> None:
        if not self._session.isolated:
            self._services.step()

    def _promotion_time(self, next_job_due: float | None) -> float:
        """Return when to call `promote`, given when a job is next due by the shard's clock."""
        due = math.inf if next_job_due is None else next_job_due
        if not self._session.isolated:
            due = min(due, self._services.due)
        wait = due - self._session.now()
        if wait > 0:
            jitter = random.uniform(0, _JITTER_PER_WORKER * (self._worker_count - 1))
            wait = max(wait, _SHORTEST_PROMOTION_WAIT) + jitter
        return monotonic() + wait


def _log_recovery(recovery: Recovery) -> None:
    held = f" It held: {', '.join(recovery.blamed)}" if recovery.blamed else ""
    log.warning(
        "The worker %s is gone, and its %d jobs are back in their queues.%s",
        printable(recovery.identity),
        recovery.count,
        printable(held),
    )
