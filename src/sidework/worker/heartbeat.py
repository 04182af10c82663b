"""What a worker does by the clock: its heartbeat, recovering dead workers' jobs, and promoting due ones."""

import math
import random
from collections.abc import Callable
from time import monotonic

from ..app import App
from ..core.logs import log
from ..core.logs.formats import printable
from ..ipc.shared_state import SharedState
from ..storage.session import HeartbeatReply, WorkerSession
from .prefetch import PrefetchBuffer
from .process_info import ProcessInfo
from .services import Services

TICK = 1.0
_SPREAD = 0.004  # For each other worker. A fleet that woke all at once for each due job would swamp Redis.
_BREATH = 0.002  # Lets jobs that are due moments apart be promoted together.


class Heartbeat:
    """Runs on the exchange's thread and connection. `tell` passes events up to the worker.

    Each shard has its own. Only the first gets a `report`, and is told of the worker and its metrics.
    """

    def __init__(
        self,
        app: App,
        session: WorkerSession,
        backlog: PrefetchBuffer,
        shared: SharedState,
        report: ProcessInfo | None,
        tell: Callable[[str], None],
    ) -> None:
        self._app, self._session, self._slots, self._shared = app, session, backlog.slots, shared
        self._report, self._metrics, self._tell = report, backlog.metrics, tell
        self._workers = 1
        self._services = Services(app, session, session.host.identity)
        self.tick_at, self.promote_at = 0.0, math.inf

    def restart(self) -> None:
        """Redis may have forgotten this worker."""
        if self._report is not None:
            self._report.forget()
        self._services.restart()
        self.tick_at = 0.0

    def tick(self, quiet: bool, leaving: bool) -> HeartbeatReply:
        session, status = self._session, self._shared.status
        if not quiet:
            self._serve()  # First, so that a worker that is about to leave sees the jobs that this makes.
        if self._report is not None:
            self._metrics.tick(session)
        tick = session.tick(
            **self._report(self._slots.running(), quiet, status.rss, session.round_trip)
            if self._report
            else {},
            features=self._services.before_heartbeat(),
            promotes=not quiet,
            leaving=leaving,
            keep_dead=self._app.keep_dead,
            max_dead=self._app.max_dead,
        )
        status.lease_renewed_at = monotonic()
        self.tick_at, self._workers = status.lease_renewed_at + TICK, tick.workers
        self._services.after_heartbeat(tick.any_tied)
        self._expect(tick.next_due)
        for recovery in tick.recovered:
            held = printable(f" It held: {', '.join(recovery.blamed)}") if recovery.blamed else ""
            log.warning(
                "The worker %s is gone, and its %d jobs are back in their queues.%s",
                *(printable(recovery.identity), recovery.count, held),
            )
        for name in tick.signals:
            self._tell(f"remote {name}")
        if tick.suspects and not quiet and not session.alone:
            self._tell("suspects")
        return tick

    def promote(self) -> None:
        self._serve()
        self._expect(self._session.promote())

    def _serve(self) -> None:
        if not self._session.alone:
            self._services.step()

    def hear(self, message: bytes) -> None:
        word, _, due = message.partition(b" ")
        if word == b"due":
            earlier = self.promote_at
            self._expect(float(due))
            self.promote_at = min(self.promote_at, earlier)
        elif word == b"tick":
            self.tick_at = 0.0

    def _expect(self, due: float | None) -> None:
        services = () if self._session.alone else (self._services.due,)
        wait = min([math.inf if due is None else due, *services]) - self._session.now()
        if wait > 0:
            wait = max(wait, _BREATH) + random.uniform(0, _SPREAD * (self._workers - 1))
        self.promote_at = monotonic() + wait
