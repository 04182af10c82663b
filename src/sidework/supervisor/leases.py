"""The supervisor's calls to Redis. They run on a thread, so that an outage delays no signal."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from ..core.errors import Error
from ..core.logs import log
from ..core.logs.formats import printable
from ..core.payload import UNREADABLE, parse
from ..storage import recovery
from ..storage.keys import Keys
from ..storage.plans import Plan
from ..storage.scripts import sources
from ..storage.store import Store
from .child import Child

_RETRY_INTERVAL = 0.25
_WAIT_AT_EXIT = 1.0
_MAX_NAMED_JOBS = 100

Task = Callable[[Keys, Child], Plan[None]]


class LeaseKeeper:
    """Renews the leases of workers that cannot, and requeues the jobs of workers that have ended.

    It does not connect to Redis until one of these is needed.
    """

    def __init__(self) -> None:
        sources()  # Read the scripts now, as a deploy may replace the files before their first use.
        self._store = cache(Store)  # By URL, which a restart onto new code may change.
        self._tasks: set[tuple[Task, Child]] = set()
        self._changed = threading.Condition()
        threading.Thread(target=self._work, name="sidework-leases", daemon=True).start()

    def renew_lease(self, child: Child) -> None:
        """Renew the lease of a worker that is alive."""
        self._add(_renew_lease, child)

    def requeue_jobs(self, child: Child) -> None:
        """Requeue the jobs of a worker that has ended. Only this task is retried on failure."""
        if child.ready:
            self._add(_requeue_jobs, child)

    def log_running_jobs(self, child: Child) -> None:
        """Log the job that each of a worker's threads runs. Only Redis has the jobs' names."""
        if child.ready:
            self._add(_log_running_jobs, child)

    def finish(self) -> None:
        """Wait briefly for the remaining tasks."""
        with self._changed:
            if not self._changed.wait_for(lambda: not self._tasks, _WAIT_AT_EXIT):
                log.warning(
                    "Redis does not answer. "
                    "The next worker to reach it recovers any jobs that were held here"
                )

    def _add(self, task: Task, child: Child) -> None:
        with self._changed:
            self._tasks.add((task, child))
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self._changed:
                tasks = set(self._changed.wait_for(lambda: self._tasks))
            done = {
                (task, child)
                for task, child in tasks
                if self._try(task, child) or task is not _requeue_jobs
            }
            with self._changed:
                self._tasks -= done
                self._changed.notify_all()
                if done != tasks:
                    self._changed.wait(_RETRY_INTERVAL)

    def _try(self, task: Task, child: Child) -> bool:
        try:
            return self._try_shards(task, child)
        except (Error, OSError, MemoryError, RuntimeError):
            return False  # A temporary outage, or a shortage of resources.

    def _try_shards(self, task: Task, child: Child) -> bool:
        store = self._store(child.redis_url)
        done = True
        for keys in store.run(store.shards()):
            try:
                if store.topology.is_unavailable(keys):
                    done = False
                else:
                    store.run(task(keys, child))
            except Error:
                done = False
        return done


def _renew_lease(keys: Keys, child: Child) -> Plan[None]:
    return recovery.renew_lease(keys, child.identity)


def _requeue_jobs(keys: Keys, child: Child) -> Plan[None]:
    running = yield from _running_jobs(keys, child)
    requeued = yield from recovery.release(
        keys, child.identity, child.failures_by_claim(), child.crash_counts_for_all
    )
    if requeued.count:
        names = f" It was running: {', '.join(running.values())}" if running else ""
        log.warning(
            "The jobs of worker %d are back in their queues, %d in all.%s",
            child.pid,
            requeued.count,
            names,
        )


def _log_running_jobs(keys: Keys, child: Child) -> Plan[None]:
    running = yield from _running_jobs(keys, child)
    for slot, label in running.items():
        thread = child.shared.threads[slot]
        runner = f"thread {thread:#x}" if thread else "the event loop"
        log.warning("Worker %d, %s runs %s", child.pid, runner, label)


def _running_jobs(keys: Keys, child: Child) -> Plan[dict[int, str]]:
    """Return the name and id of the job in each busy slot, by slot number."""
    slots = {claim: slot for slot, claim in child.shared.running().items()}
    labels = {}
    payloads = yield from recovery.claimed(keys, child.identity, list(slots)[:_MAX_NAMED_JOBS])
    for claim, raw in payloads.items():
        with suppress(*UNREADABLE):
            payload = parse(raw)
            labels[slots[claim]] = printable(f"job={payload.name} jid={payload.jid}")
    return labels
