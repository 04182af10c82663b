"""The supervisor's calls to Redis. They have a thread of their own, so an outage delays no signal."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from ..core.errors import Error
from ..core.logs.formats import printable
from ..core.logs import log
from ..core.payload import UNREADABLE, parse
from ..storage import recovery as release
from ..storage.keys import Keys
from ..storage.plans import Plan
from ..storage.scripts import sources
from ..storage.store import Store
from .child import Child

_RETRY = 0.25
_LAST_TRY = 1.0

Task = Callable[[Keys, Child], Plan[None]]


class LeaseKeeper:
    """Stays unconnected for as long as the workers look after themselves."""

    def __init__(self) -> None:
        sources()  # Its first script may be needed long after a deploy has replaced the files.
        self._store = cache(Store)  # By URL, which a restart onto new code may change.
        self._tasks: set[tuple[Task, Child]] = set()
        self._changed = threading.Condition()
        threading.Thread(target=self._work, name="sidework-keeper", daemon=True).start()

    def renew_lease(self, child: Child) -> None:
        """Renew the lease of a worker that is alive."""
        self._add(_vouch, child)

    def release(self, child: Child) -> None:
        """Put back what a worker that has ended still holds. This alone is tried until it works."""
        if child.ready:
            self._add(_release, child)

    def log_stacks(self, child: Child, stacks: dict[int, list[str]]) -> None:
        """Log a worker's threads, then the jobs that they run, whose names only Redis can tell."""
        for thread, frames in stacks.items():
            log.warning("Worker %d, thread %#x\n%s", child.pid, thread, "\n".join(frames))
        if child.ready:
            self._add(_name_jobs, child)

    def finish(self) -> None:
        """Wait a moment for what is left to do."""
        with self._changed:
            if not self._changed.wait_for(lambda: not self._tasks, _LAST_TRY):
                log.warning(
                    "Redis does not answer. The next worker to reach it recovers any jobs that were held here"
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
                if self._try(task, child) or task is not _release
            }
            with self._changed:
                self._tasks -= done
                self._changed.notify_all()
                if done != tasks:
                    self._changed.wait(_RETRY)

    def _try(self, task: Task, child: Child) -> bool:
        try:
            return self._try_shards(task, child)
        except (
            Error,
            OSError,
            MemoryError,
            RuntimeError,
        ):  # An outage or a shortage, which passes.
            return False

    def _try_shards(self, task: Task, child: Child) -> bool:
        store, done = self._store(child.url), True
        for keys in store.run(store.shards()):
            try:
                if store.topology.is_unavailable(keys):
                    done = False
                else:
                    store.run(task(keys, child))
            except Error:
                done = False
        return done


def _vouch(keys: Keys, child: Child) -> Plan[None]:
    return release.renew_lease(keys, child.identity)


def _release(keys: Keys, child: Child) -> Plan[None]:
    running = yield from _labels(keys, child)
    recovery = yield from release.release(keys, child.identity, child.blamed(), child.blames_all)
    if recovery.count:
        names = f" It was running: {', '.join(running.values())}" if running else ""
        log.warning(
            "The jobs of worker %d are back in their queues, %d in all.%s",
            child.pid,
            recovery.count,
            names,
        )


def _name_jobs(keys: Keys, child: Child) -> Plan[None]:
    for slot, label in (yield from _labels(keys, child)).items():
        thread = child.shared.threads[slot]
        log.warning(
            "Worker %d, %s runs %s",
            child.pid,
            f"thread {thread:#x}" if thread else "the event loop",
            label,
        )


def _labels(keys: Keys, child: Child) -> Plan[dict[int, str]]:
    """The name and id of the job in each busy slot."""
    slots = {claim: slot for slot, claim in child.shared.running().items()}
    labels = {}
    for claim, raw in (yield from release.claimed(keys, child.identity, list(slots)[:100])).items():
        with suppress(*UNREADABLE):
            payload = parse(raw)
            labels[slots[claim]] = printable(f"job={payload.name} jid={payload.jid}")
    return labels
