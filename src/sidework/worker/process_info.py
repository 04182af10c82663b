"""What a worker tells Sidekiq's pages, and ours, about itself."""

import os
import socket
import time
from contextlib import suppress
from typing import Any

import msgspec

from ..core.payload import UNREADABLE, Fields
from ..core.run import Run, WorkerInfo
from ..core.settings import Settings
from ..core.version import VERSION

_LONGEST_PAYLOAD = 10_000
# Of running jobs in one report. The rest follow in the next.
_MOST_ENTRIES, _MOST_BYTES = 1000, 1_000_000


def new_identity() -> str:
    """Sidekiq's form. The random part tells a worker from an earlier one with the same host name and pid."""
    return f"{_hostname()}:{os.getpid()}:{os.urandom(6).hex()}"


def _hostname() -> str:
    return os.environ.get("DYNO") or socket.gethostname()


class ProcessInfo:
    """The union of what Sidekiq 6, 7 and 8 read."""

    def __init__(self, host: WorkerInfo, settings: Settings, embedded: bool) -> None:
        self._host, self._concurrency = host, settings.concurrency
        weights = settings.queues
        mode = {0: "strict", 1: "random"}.get(max(weights.values()), "weighted")
        info = {
            "hostname": _hostname(),
            "started_at": time.time(),
            "pid": os.getpid(),
            "tag": settings.tag,
            "concurrency": settings.concurrency,
            "queues": list(weights),
            "weights": [weights],
            "capsules": {
                "default": {"concurrency": settings.concurrency, "mode": mode, "weights": weights}
            },
            "labels": [],
            "identity": host.identity,
            "version": f"sidework {VERSION}",
            "embedded": embedded,
        }
        self._info_text = msgspec.json.encode(info).decode()
        self.forget()

    def forget(self) -> None:
        """Send the running jobs with the next report, changed or not."""
        self._reported: dict[int, Any] | None = None  # By slot, the claim and its progress.

    def __call__(
        self, runs: list[Run], quiet: bool, rss: float, round_trip: float
    ) -> dict[str, Any]:
        fields = {
            "info": self._info_text,
            "concurrency": self._concurrency,
            "busy": len(runs),
            "quiet": "true" if quiet else "false",
            "rss": int(rss / 1024),
            "rtt_us": int(round_trip * 1e6),
        }
        return {"fields": [part for pair in fields.items() for part in pair], **self._changes(runs)}

    def _changes(self, runs: list[Run]) -> dict[str, Any]:
        """The entries to write and the slots to clear. The oldest jobs with no entry come first."""
        earlier, claims = self._reported, {run.slot: run.claim for run in runs}
        kept = {slot: told for slot, told in (earlier or {}).items() if claims.get(slot) == told[0]}
        ended = None if earlier is None else [str(slot) for slot in earlier.keys() - kept.keys()]
        named = (run for run in runs if run.payload.name)
        changed = [run for run in named if kept.get(run.slot) != (run.claim, run.progress)]
        turns = {slot: turn for turn, slot in enumerate(kept)}
        changed.sort(key=lambda run: (turns.get(run.slot, -1), run.claim))
        work, room = [], _MOST_BYTES
        for run in changed[:_MOST_ENTRIES]:
            kept.pop(run.slot, None)  # So that it goes to the end.
            kept[run.slot] = (run.claim, run.progress)
            work += [str(run.slot), entry := self._entry(run)]
            if (room := room - len(entry)) <= 0:
                break
        self._reported = kept
        return {"work": work, "ended": ended}

    def _entry(self, run: Run) -> str:
        raw = run.raw
        if len(raw) > _LONGEST_PAYLOAD:
            arguments = [f"({len(raw):,} bytes)"]
            with suppress(*UNREADABLE):
                raw = Fields(raw).rewrite({"args": arguments, "kwargs": None})
            if len(raw) > _LONGEST_PAYLOAD:
                names = {"jid": str(run.payload.jid)[:100], "class": run.payload.name[:1000]}
                raw = msgspec.json.encode({**names, "queue": run.queue, "args": arguments})
        started = int((run.started or time.monotonic()) + self._host.clock_offset)
        entry = {
            "queue": run.queue,
            "payload": raw.decode(errors="replace"),
            "run_at": started,
            "progress": run.progress,
        }
        return msgspec.json.encode(entry).decode()
