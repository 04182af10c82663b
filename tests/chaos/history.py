"""The faults that were injected, and what each of them can explain."""

import math
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from tests.chaos.rules import STOP_TIMEOUT

# How late a healthy worker may be with an acknowledgement, a cursor and a start. The promises are
# 10 ms, a second and 100 ms, but this runs a dozen busy processes on as few as two cores.
ACK_LAG, CURSOR_LAG, START_LAG = 0.5, 1.0, 0.5
_RECONNECT = 1.0  # The longest pause between two tries.

# kill: ends processes.
# deploy: asks them to end, by `deadline` if it has one.
# stall: keeps them from Redis for a while, which alone explains no repeat.
# fence: keeps them from Redis until they are considered dead.
# failover: a stall that may also undo the latest writes.
# harmless: explains nothing.
Effect = Literal["kill", "deploy", "stall", "fence", "failover", "harmless"]


@dataclass(eq=False)
class Fault:
    name: str
    effect: Effect
    host: str | None = None  # None for one that hits a server, and so every link.
    pids: set[int] | None = None  # None for the whole host.
    start: float = 0.0
    end: float = math.inf
    deadline: float = math.inf
    shards: set[str] | None = None  # Those whose writes a failover may have undone.

    def hits(self, host, pid):
        return (
            self.effect != "harmless"
            and self.host in (None, host)
            and (self.pids is None or pid in self.pids)
        )

    @property
    def reconnected_at(self):
        """When those that it hit have had the time to connect again."""
        return self.end + min(self.end - self.start + 0.1, _RECONNECT)


class History:
    def __init__(self, faults=()):
        self.faults = list(faults)
        self._by_process = {}

    @contextmanager
    def during(self, *args, **kwargs):
        self.faults.append(fault := Fault(*args, **kwargs, start=time.time()))
        try:
            yield fault
        finally:
            fault.end = time.time()

    def cause(self, run, lag=ACK_LAG, since=None):
        """The fault that kept a run's end, or what the run did at `since`, from reaching Redis."""
        ended = since or run.end or math.inf
        at_checkpoint = (
            since is None and run.outcome == "Interrupted" and run.name.endswith("cursor")
        )
        for fault in self._possible_causes(run):
            if fault.effect != "deploy":
                if self.seconds_connected(run.host, run.pid, ended, fault.start) < lag:
                    return fault
            elif ended >= (fault.start if at_checkpoint else fault.deadline):
                return fault
            else:
                gives_up = min(fault.deadline, max(ended, fault.start) + STOP_TIMEOUT)
                was_stalled = self.stalled(run.host, run.pid, gives_up - lag, gives_up)
                if was_stalled and self.seconds_connected(run.host, run.pid, ended, gives_up) < lag:
                    return replace(
                        fault, name=f"{fault.name}, with Redis out of reach until -t ran out"
                    )
        return None

    def fence(self, run):
        """The fault for which a job may have been taken from a run that went on."""
        for fault in self._possible_causes(run):
            if fault.effect in ("fence", "failover") and self.last_moment(run) >= fault.start:
                return fault
        return None

    def stalled(self, host, pid, start, end):
        """A fault that kept a process from Redis at some time in that span."""
        return next(
            (
                fault
                for fault in self._stalls(host, pid)
                if fault.start <= end and fault.reconnected_at >= start
            ),
            None,
        )

    def seconds_connected(self, host, pid, start, end):
        """For how much of that span a process ran and could reach Redis."""
        seconds = 0.0
        for fault in self._stalls(host, pid):
            if fault.start < end and fault.reconnected_at > start:
                seconds, start = seconds + max(fault.start - start, 0), fault.reconnected_at
        return seconds + max(end - start, 0)

    def last_moment(self, run):
        """Until when a run is known to have gone on."""
        kills = [
            fault.start for fault in self._hitting(run.host, run.pid) if fault.effect == "kill"
        ]
        return run.end or min((moment for moment in kills if moment > run.start), default=run.start)

    def told_to_end(self, host, pid):
        """When a process was first killed or asked to end."""
        ends = (
            fault.start for fault in self._hitting(host, pid) if fault.effect in ("kill", "deploy")
        )
        return min(ends, default=math.inf)

    def redis_frozen(self, start, end):
        """Whether a server was stopped by a signal in that span, maybe in the middle of a call."""
        freezes = (fault for fault in self._hitting(None, None) if fault.name.startswith("freeze"))
        return any(fault.start <= end and fault.end >= start for fault in freezes)

    def undone(self, start, end):
        """A failover that may have undone a write made in that span."""
        failovers = (fault for fault in self._hitting(None, None) if fault.effect == "failover")
        return next(
            (
                fault
                for fault in failovers
                if fault.start - ACK_LAG <= end and fault.reconnected_at >= start
            ),
            None,
        )

    def _possible_causes(self, run):
        """The faults that can undo a claim, and hit the run's process and shard after it began."""
        for fault in self._hitting(run.host, run.pid):
            in_time = run.start <= fault.reconnected_at + START_LAG
            if (
                in_time
                and fault.effect != "stall"
                and (fault.shards is None or run.shard in fault.shards)
            ):
                yield fault

    def _stalls(self, host, pid):
        return (
            fault for fault in self._hitting(host, pid) if fault.effect not in ("kill", "deploy")
        )

    def _hitting(self, host, pid):
        if (host, pid) not in self._by_process:
            faults = (fault for fault in self.faults if fault.hits(host, pid))
            self._by_process[host, pid] = sorted(faults, key=lambda fault: fault.start)
        return self._by_process[host, pid]
