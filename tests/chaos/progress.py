"""The audit's checks that nothing stands still: no worker, no rate limit, and no call to Redis."""

from itertools import pairwise

from tests.chaos import rules


def idle_workers(runs_by_process, last_seen, produced_until, history):
    """The spans in which a worker started no job, though it could reach Redis and jobs kept coming."""
    for (host, pid), runs in runs_by_process.items():
        end = min(last_seen.get(pid, 0.0), produced_until, history.told_to_end(host, pid))
        for start, until in _long_gaps(runs, end, history, host, pid):
            yield f"{host} pid={pid} started nothing from {start:.1f} for {until - start:.1f} s"


def idle_rate(runs, produced_until, history):
    """The spans in which no expiring job started, though more came than their rate lets through."""
    for start, until in _long_gaps(runs, produced_until, history, None, None):
        yield f"no expiring job started from {start:.1f} for {until - start:.1f} s"


def long_calls(calls, offers, runs_by_number, history):
    """The calls that took longer than the limit plus the time to move the largest payload there was."""
    large = [
        (offer.start, _last_end(offer, runs_by_number) + 2, offer.size_in_bytes)
        for offer in offers
        if offer.size_in_bytes
    ]
    for call in calls:
        sizes = (size for start, end, size in large if start <= call.end and call.start <= end)
        allowed = rules.LONGEST_CALL + max(sizes, default=0) * rules.SECONDS_PER_BYTE
        if call.seconds > allowed and not history.redis_frozen(call.start, call.end):
            yield f"{call.seconds * 1000:.0f} ms, of {allowed * 1000:.0f} allowed, at {call.end:.1f}: {call.command}"


def _last_end(offer, runs_by_number):
    runs = (run for number in offer.numbers for run in runs_by_number.get(number, ()))
    return max((run.end or run.start for run in runs), default=offer.end)


def _long_gaps(runs, end, history, host, pid):
    starts = [run.start for run in runs if run.start < end]
    for start, until in pairwise([*starts, end]):
        if until - start > rules.LONGEST_IDLE:
            producer_away = until - start - history.in_touch("producer", None, start, until)
            if history.in_touch(host, pid, start, until) - producer_away > rules.LONGEST_IDLE:
                yield start, until
