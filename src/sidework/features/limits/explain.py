"""What `admin.why` says about a job that waits for a limit."""

from typing import Any

from ...core.humanize import counted, format_duration
from ...feature import StoredJob
from ...storage.features import limits
from ...storage.plans import Plan


def explain_wait(job: StoredJob, tie: Any) -> Plan[str | None]:
    """Return a sentence that names the limit, its size, its holders and the jobs ahead."""
    ids = list(map(str, tie.get("of", ()))) if isinstance(tie, dict) else []
    blocker = yield from limits.blocking_limit(job.keys, job.id, ids)
    if blocker is None:
        return "It is waiting for a limit."
    limit_id, ahead, holders = blocker
    name, key = yield from job.masked(limit_id)

    sentence = f"It is waiting for the limit {name!r}"
    if key:
        sentence += f" with the key {key!r}"
    sizes = yield from limits.limit_sizes(job.keys, job.now)
    if name in sizes:
        size, period = sizes[name]
        within = f"in {format_duration(period)}" if period else "at once"
        sentence += f", which allows {size:,} {within}"
    if holders:
        sentence += " and" if name in sizes else ", and"
        sentence += f" is held by {', '.join(holders)}"
    if ahead:
        sentence += f"; it is behind {counted(ahead, 'other job')}"
    return f"{sentence}."
