"""What a worker reports about itself and its running jobs, for our dashboard and Sidekiq's."""

import os
import socket
import time
from contextlib import suppress
from typing import NamedTuple

import msgspec

from ..core.payload import UNREADABLE, Fields
from ..core.run import Run, WorkerInfo
from ..core.settings import Settings
from ..core.version import VERSION
from ..storage.session import ProcessReport

_MAX_PAYLOAD_BYTES = 10_000  # A longer payload is reported without its arguments.
# The limits on the running jobs in one report. The rest follow in the next.
_MAX_ENTRIES = 1000
_MAX_BYTES = 1_000_000


def new_identity() -> str:
    """Return a worker identity in Sidekiq's form.

    Its random part tells the worker from an earlier one with the same host name and pid.
    """
    return f"{_hostname()}:{os.getpid()}:{os.urandom(6).hex()}"


def _hostname() -> str:
    return os.environ.get("DYNO") or socket.gethostname()


class _Reported(NamedTuple):
    """What Redis has been told about one slot."""

    claim: int
    progress: tuple[float, float | None] | None


class ProcessInfo:
    """Builds the report in each heartbeat, with every field that Sidekiq 6, 7 or 8 reads."""

    def __init__(self, worker: WorkerInfo, settings: Settings, embedded: bool) -> None:
        self._worker = worker
        self._concurrency = settings.concurrency
        weights = settings.queues
        mode = {0: "strict", 1: "random"}.get(max(weights.values()), "weighted")
        capsule = {"concurrency": settings.concurrency, "mode": mode, "weights": weights}
        info = {
            "hostname": _hostname(),
            "started_at": time.time(),
            "pid": os.getpid(),
            "tag": settings.tag,
            "concurrency": settings.concurrency,
            "queues": list(weights),
            "weights": [weights],
            "capsules": {"default": capsule},
            "labels": [],
            "identity": worker.identity,
            "version": f"sidework {VERSION}",
            "embedded": embedded,
        }
        self._info_json = msgspec.json.encode(info).decode()
        # By slot, least recently reported first. None if what Redis has is unknown.
        self._reported: dict[int, _Reported] | None = None

    def restart(self) -> None:
        """Make the next report replace all the running jobs, since Redis may have lost them."""
        self._reported = None

    def report(self, runs: list[Run], quiet: bool, rss: float, round_trip: float) -> ProcessReport:
        """Return the worker's current figures, and the changes in its running jobs."""
        fields = {
            "info": self._info_json,
            "concurrency": self._concurrency,
            "busy": len(runs),
            "quiet": "true" if quiet else "false",
            "rss": int(rss / 1024),
            "rtt_us": int(round_trip * 1e6),
        }
        reported, ended = {}, None
        if self._reported is not None:
            claims = {run.slot: run.claim for run in runs}
            reported = {
                slot: entry
                for slot, entry in self._reported.items()
                if claims.get(slot) == entry.claim
            }
            ended = [str(slot) for slot in self._reported if slot not in reported]

        work, room = [], _MAX_BYTES
        for run in _changed(runs, reported)[:_MAX_ENTRIES]:
            reported.pop(run.slot, None)  # This moves the slot to the end.
            reported[run.slot] = _Reported(run.claim, run.progress)
            entry = self._entry(run)
            work += [str(run.slot), entry]
            room -= len(entry)
            if room <= 0:
                break
        self._reported = reported
        return ProcessReport([part for pair in fields.items() for part in pair], work, ended)

    def _entry(self, run: Run) -> str:
        started = run.started or time.monotonic()
        entry = {
            "queue": run.queue,
            "payload": _short_payload(run).decode(errors="replace"),
            "run_at": int(started + self._worker.clock_offset),
            "progress": run.progress,
        }
        return msgspec.json.encode(entry).decode()


def _changed(runs: list[Run], reported: dict[int, _Reported]) -> list[Run]:
    """Return the runs to report: new ones by age, and then those reported longest ago."""
    changed = [
        run
        for run in runs
        if run.payload.name and reported.get(run.slot) != (run.claim, run.progress)
    ]
    positions = {slot: position for position, slot in enumerate(reported)}
    return sorted(changed, key=lambda run: (positions.get(run.slot, -1), run.claim))


def _short_payload(run: Run) -> bytes:
    if len(run.raw) <= _MAX_PAYLOAD_BYTES:
        return run.raw
    args = [f"({len(run.raw):,} bytes)"]
    with suppress(*UNREADABLE):
        raw = Fields(run.raw).rewrite({"args": args, "kwargs": None})
        if len(raw) <= _MAX_PAYLOAD_BYTES:
            return raw
    jid, name = str(run.payload.jid)[:100], run.payload.name[:1000]
    return msgspec.json.encode({"jid": jid, "class": name, "queue": run.queue, "args": args})
