"""The audit's checks that nothing stands still: no worker, no rate limit, and no call to Redis."""

from itertools import pairwise

from tests.chaos import rules

_SLOW_ENQUEUE = 0.5  # Seconds. The producer makes one call at a time, so no jobs come meanwhile.


class Progress:
    """Finds spans in which no job started, though Redis was in reach and jobs kept coming."""

    def __init__(self, enqueues, history):
        self._history = history
        self._produced_until = max(enqueue.end for enqueue in enqueues)
        self._slow_enqueues = [
            enqueue for enqueue in enqueues if enqueue.end - enqueue.start > _SLOW_ENQUEUE
        ]

    def idle_workers(self, runs_by_process, last_seen):
        """`last_seen` has, by pid, when each worker was last known to be alive."""
        for (host, pid), runs in runs_by_process.items():
            end = min(last_seen.get(pid, 0.0), self._history.told_to_end(host, pid))
            for start, seconds in self._long_gaps(runs, end, host, pid):
                yield f"{host} pid={pid} started nothing from {start:.1f} for {seconds:.1f} s"

    def idle_rate(self, runs):
        """`runs` are those of a job that is enqueued faster than its rate lets it start."""
        for start, seconds in self._long_gaps(runs, self._produced_until, None, None):
            yield f"no expiring job started from {start:.1f} for {seconds:.1f} s"

    def _long_gaps(self, runs, end, host, pid):
        end = min(end, self._produced_until)
        starts = [run.start for run in runs if run.start < end]
        for start, until in pairwise([*starts, end]):
            if until - start <= rules.LONGEST_IDLE:
                continue
            connected = self._history.seconds_connected(host, pid, start, until)
            if connected - self._seconds_without_jobs(start, until) > rules.LONGEST_IDLE:
                yield start, until - start

    def _seconds_without_jobs(self, start, end):
        overlaps = (
            min(enqueue.end, end) - max(enqueue.start, start) for enqueue in self._slow_enqueues
        )
        return sum(overlap for overlap in overlaps if overlap > 0)


def long_calls(calls, enqueues, runs_by_number, history):
    """The calls that took longer than the limit plus the time to move the largest payload."""
    large = [
        (enqueue.start, _last_end(enqueue, runs_by_number) + 2, enqueue.size_in_bytes)
        for enqueue in enqueues
        if enqueue.size_in_bytes
    ]
    for call in calls:
        sizes = (size for start, end, size in large if start <= call.end and call.start <= end)
        allowed = rules.LONGEST_CALL + max(sizes, default=0) * rules.SECONDS_PER_BYTE
        if call.seconds > allowed and not history.redis_frozen(call.start, call.end):
            took = f"{call.seconds * 1000:.0f} ms, of {allowed * 1000:.0f} allowed"
            yield f"{took}, at {call.end:.1f}: {call.command}"


def _last_end(enqueue, runs_by_number):
    runs = (run for number in enqueue.numbers for run in runs_by_number.get(number, ()))
    return max((run.end or run.start for run in runs), default=enqueue.end)
