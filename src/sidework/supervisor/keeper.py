"""The supervisor's calls to Redis. They have a thread of their own, so an outage delays no signal."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from ..core.errors import Unavailable
from ..core.logs import log, printable
from ..core.payload import UNREADABLE, parse
from ..storage import release
from ..storage.plans import Plan
from ..storage.store import Store
from .child import Child

_RETRY = 0.25


class Keeper:
    """Stays unconnected for as long as the workers look after themselves."""

    def __init__(self) -> None:
        self._stores: dict[str, Store] = {}
        self._urls: dict[str, str] = {}  # By identity. After a restart onto new code they may differ.
        self._tasks: dict[tuple[str, str], tuple[Callable[[Store], Plan[None]], bool]] = {}
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    def register(self, identity: str, url: str) -> None:
        self._urls[identity] = url

    def vouch(self, identity: str) -> None:
        """Renew the lease of a worker that is alive."""
        self._add("vouch", identity, lambda store: release.vouch(store.keys, identity), insist=False)

    def release(self, child: Child, news: str | None) -> None:
        """Put back what a worker that has ended still holds. `news` starts the log line about its jobs."""
        if child.identity is not None:
            running = list(child.board.running().values())
            task = partial(_release, child.identity, running, child.blamed(), news)
            self._add("release", child.identity, task, insist=True)

    def log_stacks(self, child: Child, stacks: dict[int, list[str]]) -> None:
        """Log a worker's threads, then the jobs that they run, whose names only Redis can tell."""
        claims = {child.board.threads[slot]: claim for slot, claim in child.board.running().items()}
        for thread, frames in stacks.items():
            log.warning("Worker %d, thread %#x\n%s", child.pid, thread, "\n".join(frames))

        def name_jobs(identity: str, store: Store) -> Plan[None]:
            labels = yield from _labels(store, identity, list(claims.values()))
            for thread, claim in claims.items():
                if claim in labels:
                    log.warning("Worker %d, thread %#x runs %s", child.pid, thread, labels[claim])

        if child.identity is not None:
            self._add("name", child.identity, partial(name_jobs, child.identity), insist=False)

    def finish(self, timeout: float) -> None:
        """Wait for what is left to do. Other workers will do it otherwise."""
        deadline = monotonic() + timeout
        with self._changed:
            self._changed.wait_for(lambda: not self._tasks, max(deadline - monotonic(), 0))

    def _add(self, kind: str, identity: str, task: Callable[[Store], Plan[None]], insist: bool) -> None:
        with self._changed:
            self._tasks[kind, identity] = task, insist
            self._changed.notify_all()
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name="sidework-keeper", daemon=True)
            self._thread.start()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._tasks)
                tasks = dict(self._tasks)
            done = [name for name, (task, insist) in tasks.items() if self._try(name[1], task) or not insist]
            with self._changed:
                for name in done:
                    del self._tasks[name]
                    if name[0] == "release":
                        del self._urls[name[1]]
                self._changed.notify_all()
                if len(done) < len(tasks):
                    self._changed.wait(_RETRY)

    def _try(self, identity: str, task: Callable[[Store], Plan[None]]) -> bool:
        with suppress(Unavailable):
            if url := self._urls.get(identity):
                store = self._stores[url] = self._stores.get(url) or Store(url)
                store.run(task(store))
            return True
        return False


def _release(identity: str, running: list[int], blamed: dict[int, Any], news: str | None, store: Store) -> Plan[None]:
    labels = yield from _labels(store, identity, running[:100])
    recovery = yield from release.release(store.keys, identity, blamed)
    if news and recovery.count:
        was_running = f" It was running: {', '.join(labels.values())}" if labels else ""
        log.warning("%s held %d jobs, which are back in their queues.%s", news, recovery.count, was_running)


def _labels(store: Store, identity: str, claims: list[int]) -> Plan[dict[int, str]]:
    labels = {}
    for claim, raw in (yield from release.claimed(store.keys, identity, claims)).items():
        with suppress(*UNREADABLE):
            payload = parse(raw)
            labels[claim] = printable(f"job={payload.name} jid={payload.jid}")
    return labels
