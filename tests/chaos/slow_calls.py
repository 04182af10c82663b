"""Collects the calls that Redis's SLOWLOG reports as longer than the promise allows."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import redis

from tests.chaos import rules
from tests.chaos.history import Fault

_POLL = 0.1
_PAUSED = 0.5  # Seconds without an answer that count as a pause of the server.
# What the chaos run and the servers themselves send.
_NOT_OURS = {
    "KEYS",
    "MEMORY",
    "MIGRATE",
    "CLIENT",
    "CONFIG",
    "PSYNC",
    "REPLICAOF",
    "SLAVEOF",
    "SLOWLOG",
}


@dataclass
class SlowCall:
    """One entry of the SLOWLOG. It began after `start`, and ended before `end`."""

    start: float
    end: float
    seconds: float  # Less the time for which Redis waited for a processor in that span.
    command: str


class SlowCalls:
    """Reads the SLOWLOG of every node for as long as its `with` block lasts.

    Redis also pauses between calls, as when it waits for the disk after rewriting its append-only
    file. Such a pause is added to the history as a fault. It excuses no long call.
    """

    def __init__(self, group, history):
        self.calls, self._group, self._history = [], group, history
        self._over = threading.Event()
        self._threads = [threading.Thread(target=self._watch, args=[node]) for node in group.nodes]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exc_info):
        self._over.set()
        for thread in self._threads:
            thread.join()

    def _watch(self, node):
        pid, last_id, start, waited_before = None, -1, time.time(), 0.0
        while not self._over.wait(_POLL):
            asked_at = time.time()
            with suppress(redis.RedisError, OSError):
                if node.process.pid != pid:
                    pid, last_id, waited_before = node.process.pid, -1, 0.0
                waited_so_far = _waited_for_processor(pid)
                entries = self._group.execute(node, "SLOWLOG", "GET", 128)
                waited = _waited_for_processor(pid) - waited_before
                for id, _, microseconds, words, *_ in reversed(entries):
                    seconds = microseconds / 1e6 - waited
                    if (
                        id > last_id
                        and seconds > rules.LONGEST_CALL
                        and words[0].upper() not in _NOT_OURS
                    ):
                        self.calls.append(
                            SlowCall(start, time.time(), seconds, " ".join(words)[:300])
                        )
                    last_id = max(last_id, id)
                start, waited_before = asked_at, waited_so_far
            if time.time() - asked_at > _PAUSED:
                pause = Fault(
                    "Redis did not answer", "stall", start=asked_at - _POLL, end=time.time()
                )
                self._history.faults.append(pause)


def _waited_for_processor(pid):
    """The seconds that a process has been ready to run and not running. Only Linux says."""
    with suppress(FileNotFoundError):
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9
    return 0.0
