"""The fetch loop: the one thread of a worker that claims jobs and stores their results.

A job takes this path:

1. The fetcher asks a shard for jobs (shard.py). A busy worker does so in an exchange, which is one
   call that both acknowledges finished jobs and claims new ones (storage/session.py). An idle
   worker waits in a blocking fetch (storage/blocking.py).
2. The prefetch buffer passes the claimed job to the slot pool, which runs it (prefetch.py).
3. The buffer collects the finished run, and passes it to the shard that it came from.
4. That shard's next exchange acknowledges the job, or moves it to its next state.

Each round of the loop (`Fetcher._run_round`) reads the replies to the last round's exchanges, does
the heartbeats and reconnects that are due, collects finished runs, sends the next exchanges, and
waits. An exchange is sent before the slots start on the jobs that have just arrived, so its round
trip overlaps with their work.
"""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep

from ..app import App
from ..core import logs
from ..core.errors import Unavailable
from ..core.logs import log
from ..core.run import WorkerInfo
from ..core.settings import Settings
from ..ipc.shared_state import SharedState
from ..storage.blocking import Waiter
from ..storage.keys import Keys
from ..storage.session import REDIS_ERRORS, WorkerSession
from .fetch_messages import FetchEvent, FetchMode, FetchReport
from .heartbeat import Heartbeat
from .observers import create_observers
from .pool import SlotPool, WakeOn
from .prefetch import PrefetchBuffer
from .process_info import ProcessInfo
from .shard import ShardFetcher

# All times are in seconds.
_ACK_INTERVAL = 0.003  # A busy worker gathers acknowledgements for this long.
_UPDATE_INTERVAL = 0.4  # How often the cursors and progress of running jobs are stored.
_START_TIMEOUT = 0.05  # A claimed job that has not started by then is requeued.
_LONGEST_WAIT = 1.0  # The loop goes round even while every shard is unavailable.
_HEAD_START = 0.001  # A job that has just woken the worker needs the GIL more than this loop does.
_RECHECK_INTERVAL = 0.1  # Between attempts to exit as idle, or to sign off.
_SHORTEST_SIGN_OFF = 0.5  # The time to sign off in, when the jobs have used up the deadline.

# The worker fails after `_MAX_ERRORS` internal errors, each within `_ERROR_WINDOW` of the last.
_MAX_ERRORS = 10
_ERROR_WINDOW = 5.0
_ERROR_PAUSE = 0.1


class Fetcher:
    """Runs the fetch loop on its own thread, from boot until the worker has signed off.

    `emit` passes events to the launcher. The fetcher fails if it has reached no shard within
    `boot_timeout` seconds. Other threads may call the public methods.
    """

    def __init__(
        self,
        app: App,
        settings: Settings,
        worker: WorkerInfo,
        pool: SlotPool,
        shared: SharedState,
        process_info: ProcessInfo,
        emit: Callable[[FetchReport], None],
        boot_timeout: float,
    ) -> None:
        self._app = app
        self._settings = settings
        self._worker = worker
        self._pool = pool
        self._shared = shared
        self._process_info = process_info
        self._emit = emit
        self._observers = create_observers()
        self._buffer = PrefetchBuffer(pool, self._observers)
        self._waiter = Waiter()
        pool.set_notifier(self._waiter.interrupt)

        self._shards: dict[Keys, ShardFetcher] = {}
        self._awaiting_reply: list[ShardFetcher] = []
        self._turn = 0  # Shards take turns at being claimed from.
        self._updates_collected_at = 0.0
        self._claims_paused_until = 0.0
        self._idle_since = 0.0
        self._error_count = 0
        self._last_error_at = -math.inf
        self._boot_deadline = monotonic() + boot_timeout
        self._has_booted = False

        # The launcher's thread sets these, through `set_mode` and `end`.
        self._mode = FetchMode.WORKING
        self._is_ending = False
        self._end_deadline = math.inf
        self._should_leave = False

        self._thread = threading.Thread(target=self._run, name="sidework-fetcher", daemon=True)
        self.failure: BaseException | None = None  # The error that ended the thread.

    def start(self) -> None:
        """Start the thread."""
        self._thread.start()

    def set_mode(self, mode: FetchMode) -> None:
        """Change which jobs are claimed, from the next round on."""
        self._mode = mode
        self._waiter.interrupt()

    def end(self, deadline: float, leave: bool) -> None:
        """Store the results of finished jobs and end the thread, trying until `deadline`.

        With `leave`, also requeue the jobs that are still claimed, and deregister the worker.
        """
        self._end_deadline = max(deadline, monotonic() + _SHORTEST_SIGN_OFF)
        self._should_leave = leave
        self._is_ending = True
        self._waiter.interrupt()
        if self._thread.is_alive():
            self._thread.join(None if deadline == math.inf else self._end_deadline - monotonic())
        else:
            self._waiter.close()

    # The loop

    def _run(self) -> None:
        store = self._worker.store
        try:
            # Discover the topology once for all shards. If this fails, each shard reports it.
            with suppress(Unavailable):
                store.run(store.topology.locate(store.keys))
            while not self._is_ending:
                self._add_new_shards()
                try:
                    self._run_round(self._mode)
                except Exception as error:
                    if not self._survives(error):
                        raise
                self._publish_status()
            self._sign_off()
        except BaseException as error:
            self.failure = error
            self._emit(FetchEvent.FAILED)
        finally:
            for shard in self._shards.values():
                shard.close()
            self._waiter.close()

    def _run_round(self, mode: FetchMode) -> None:
        self._receive_replies()

        now = monotonic()
        for shard in self._shards.values():
            try:
                shard.maintain(now, mode)
            except Exception as error:
                self._reconnect(shard, error)
        up = [shard for shard in self._shards.values() if shard.is_up]

        self._buffer.collect_finished(now, up[0].round_trip if up else 0.0)
        if now - self._updates_collected_at >= _UPDATE_INTERVAL:
            self._updates_collected_at = now
            self._buffer.collect_updates()
        waiting_since = self._buffer.waiting_since()
        self._requeue_late_jobs(mode, waiting_since, now)

        self._send_exchanges(up, self._jobs_wanted(mode, now), now)
        self._pool.start_jobs()
        logs.flush()

        if self._awaiting_reply:
            self._wait(0.0)
        else:
            wake_at = self._prepare_to_sleep(up, mode, waiting_since)
            self._wait(min(wake_at - monotonic(), _LONGEST_WAIT))

    def _receive_replies(self) -> None:
        while self._awaiting_reply:
            shard = self._awaiting_reply.pop()
            try:
                shard.receive_reply()
            except Exception as error:
                self._reconnect(shard, error)

    def _requeue_late_jobs(self, mode: FetchMode, waiting_since: float | None, now: float) -> None:
        """Requeue the jobs that this worker has not started in time, so that another can."""
        if waiting_since is not None and (
            now - waiting_since >= _START_TIMEOUT or mode is FetchMode.QUIET
        ):
            self._buffer.requeue_waiting()
        blocked_since = self._buffer.loop_blocked_since(now)
        if blocked_since is not None and now - blocked_since >= _START_TIMEOUT:
            self._buffer.requeue_unstarted()
            # Their slots are free now, so this worker would claim the same jobs again.
            self._claims_paused_until = now + _START_TIMEOUT

    def _jobs_wanted(self, mode: FetchMode, now: float) -> int:
        is_busy = self._buffer.unfinished > 0
        if mode is FetchMode.QUIET or (is_busy and now < self._claims_paused_until):
            return 0
        wanted = self._buffer.wanted(now)
        if self._settings.isolated:
            # A death that no supervisor sees counts against every job that this worker holds.
            return 0 if is_busy else min(wanted, 1)
        return wanted

    def _send_exchanges(self, up: list[ShardFetcher], wanted: int, now: float) -> None:
        """Claim from one shard, and acknowledge to every shard whose acknowledgements are due."""
        source = None
        if wanted and self._buffer.is_worth_claiming(wanted):
            source = self._next_shard_with_jobs(up)
        for shard in up:
            if not shard.is_up:  # A timeout on another shard of its node has just closed it.
                continue
            acks_are_due = now - shard.sent_at >= _ACK_INTERVAL or not self._buffer.unfinished
            if shard is source or (acks_are_due and shard.has_pending):
                if source is None:
                    source = shard  # It is being called anyway, so ask it for jobs too.
                try:
                    shard.send_exchange(wanted if shard is source else 0)
                    self._awaiting_reply.append(shard)
                except Exception as error:
                    self._reconnect(shard, error)

    def _next_shard_with_jobs(self, up: list[ShardFetcher]) -> ShardFetcher | None:
        for _ in up:
            self._turn += 1
            shard = up[self._turn % len(up)]
            if shard.has_jobs and shard.may_claim:
                return shard
        return None

    # Waiting

    def _prepare_to_sleep(
        self, up: list[ShardFetcher], mode: FetchMode, waiting_since: float | None
    ) -> float:
        """Arrange to be woken by a new job or a finished one. Returns when to wake otherwise."""
        buffer, pool, now = self._buffer, self._pool, monotonic()
        wake_at = self._next_buffer_check(waiting_since, now)
        wake_on = WakeOn.ANY_END
        is_working = mode is FetchMode.WORKING
        any_has_jobs = any(shard.has_jobs for shard in up)
        for shard in up:
            wake_at = min(wake_at, shard.maintenance_due(mode))
            # While other shards have jobs, an empty one is watched too, to get its turn again.
            is_empty = shard.is_up and not shard.has_jobs
            if is_working and is_empty and (buffer.free_slots > 0 or any_has_jobs):
                try:
                    wake_at = min(wake_at, shard.start_blocking_fetch())
                except Exception as error:
                    self._reconnect(shard, error)
            if now - shard.sent_at < _ACK_INTERVAL or shard.has_pending:
                # Finished jobs can wait for the next exchange, unless a slot runs out of work.
                wake_at = min(wake_at, shard.sent_at + _ACK_INTERVAL)
                wake_on = WakeOn.IDLE_SLOT
        if not (buffer.unfinished or any_has_jobs or mode is FetchMode.QUIET):
            wake_at = min(wake_at, self._report_if_idle(mode, now))

        pool.notify_on(wake_on)
        if pool.finished_count() and (wake_on is WakeOn.ANY_END or not pool.waiting_count()):
            return now  # It happened before the pool knew that it should wake this thread.
        return wake_at

    def _next_buffer_check(self, waiting_since: float | None, now: float) -> float:
        """Return when the jobs in the buffer next need attention, if none of them ends."""
        due = math.inf
        if self._buffer.unfinished:
            due = self._updates_collected_at + _UPDATE_INTERVAL
        for since in (waiting_since, self._buffer.loop_blocked_since(now)):
            if since is not None:
                due = min(due, since + _START_TIMEOUT)
        if now < self._claims_paused_until + _ACK_INTERVAL:
            due = min(due, max(self._claims_paused_until, now + _ACK_INTERVAL))
        return due

    def _report_if_idle(self, mode: FetchMode, now: float) -> float:
        """Emit IDLE if the worker has been idle for long enough. Returns when to check again."""
        shards = self._shards.values()
        idle_limit = self._settings.idle_exit if mode is FetchMode.WORKING else 0.0
        if idle_limit is None or any(shard.has_claims or not shard.is_up for shard in shards):
            return math.inf
        if self._idle_since < self._buffer.last_arrival:
            self._idle_since = now
        if now < self._idle_since + idle_limit:
            return self._idle_since + idle_limit
        if mode is FetchMode.WORKING:
            for shard in shards:
                try:
                    is_idle = shard.confirm_idle() and shard.shard_count <= len(shards)
                except Exception as error:
                    self._reconnect(shard, error)
                    is_idle = False
                if not is_idle:
                    return now if shard.has_jobs else now + _RECHECK_INTERVAL
        self._emit(FetchEvent.IDLE)
        return math.inf

    def _wait(self, timeout: float) -> None:
        """Sleep for up to `timeout` seconds, and start any job that a blocking fetch delivers."""
        pool = self._pool
        woken_by_only_job = False
        for fetch, source in self._waiter.wait(timeout):
            shard = self._shards[fetch.keys]
            try:
                if shard.read_blocking_fetch(source):
                    self._buffer.requeue_if_overfull()
                    pool.start_jobs()
                    woken_by_only_job = timeout > 0 and not shard.has_jobs
            except Exception as error:
                self._reconnect(shard, error)
        if woken_by_only_job:
            pool.notify_on(WakeOn.ANY_END)
            if not pool.finished_count():
                self._waiter.wait(_HEAD_START)
        pool.notify_on(WakeOn.NOTHING)

    # Errors

    def _reconnect(self, shard: ShardFetcher, error: Exception) -> None:
        """Reconnect a shard after any error, since a reply may be half read.

        Raises the error again unless it came from Redis or from a lack of memory.
        """
        was_up, node = shard.is_up, shard.node
        shard.reconnect(error)
        if not isinstance(error, (*REDIS_ERRORS, MemoryError)):
            raise error
        if was_up and isinstance(error, TimeoutError):
            # The node is silent. Its other shards need not each wait for a timeout to learn that.
            for other in self._shards.values():
                if other.is_up and other.node == node:
                    other.reconnect(TimeoutError())

    def _survives(self, error: Exception) -> bool:
        """Count an internal error, and pause. Returns False if the worker must fail instead."""
        now = monotonic()
        if now - self._last_error_at > _ERROR_WINDOW:
            self._error_count = 0
        self._error_count += 1
        self._last_error_at = now
        is_lasting = self._error_count > _MAX_ERRORS and not isinstance(error, MemoryError)
        if is_lasting or not self._has_booted:
            return False
        if self._error_count == 1:
            log.error("This worker's fetch loop failed, and is starting again", exc_info=error)
        sleep(_ERROR_PAUSE)
        return True

    # Boot and shutdown

    def _add_new_shards(self) -> None:
        """Open a session for each shard that has none. A heartbeat may report more shards."""
        store = self._worker.store
        counts = [shard.shard_count for shard in self._shards.values()]
        store.topology.set_shard_count(max(counts, default=0))
        for keys in store.topology.known_shards[len(self._shards) :]:
            session = WorkerSession(store, keys, self._worker, self._settings)
            is_first = keys is store.keys
            heartbeat = Heartbeat(
                self._app,
                session,
                self._pool,
                self._shared,
                self._emit,
                process_info=self._process_info if is_first else None,
                observers=self._observers if is_first else [],
            )
            shard = ShardFetcher(session, heartbeat, self._buffer, self._pool, self._waiter)
            self._buffer.add_shard(keys, shard)
            self._shards[keys] = shard

    def _publish_status(self) -> None:
        """Update what the health checks read. During boot, report success or raise its failure."""
        shards = self._shards.values()
        is_connected = any(shard.is_up for shard in shards)
        self._shared.status.connected = is_connected
        self._shared.note_fetch_round(monotonic())
        if self._has_booted:
            return
        timed_out = monotonic() >= self._boot_deadline and not is_connected
        for shard in shards:
            error = shard.last_error
            if error is not None and (timed_out or error.reason == "misconfigured"):
                raise error
        if is_connected and all(shard.is_up or shard.failure_count for shard in shards):
            self._has_booted = True
            self._emit(FetchEvent.READY)

    def _sign_off(self) -> None:
        """Store every pending result and close each shard, retrying until the deadline."""
        remaining = [shard for shard in self._shards.values() if shard.has_been_up]
        self._receive_replies()
        while remaining and monotonic() < self._end_deadline:
            self._buffer.requeue_waiting()
            self._buffer.collect_finished(monotonic(), round_trip=0.0)
            self._buffer.collect_updates()
            remaining = [shard for shard in remaining if not self._try_sign_off(shard)]
            if remaining:
                self._waiter.wait(_RECHECK_INTERVAL)

    def _try_sign_off(self, shard: ShardFetcher) -> bool:
        """Return whether the shard is done with: signed off, or down with nothing to store."""
        try:
            if shard.sign_off(self._should_leave):
                return True
        except Exception as error:
            self._reconnect(shard, error)
        needs_redis = shard.has_pending or (self._should_leave and shard.has_claims)
        return shard.failure_count > 1 and not needs_redis
