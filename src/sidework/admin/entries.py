"""From the bytes in Redis to what an operator is shown."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec

from ..core.payload import Fields
from ..core.states import ListedState
from ..storage.locations import Location
from ..storage.plans import Plan
from .context import AdminContext, moment
from .headers import head_of, id_of, queue_of, text
from .redaction import RedactedView, Redactor


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """A job, with its secrets masked. In a list, long values are cut short and the last two fields are empty."""

    id: str
    state: ListedState
    name: str = ""
    queue: str = ""
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    failures: int = 0
    """How many attempts it has spent."""
    at: datetime | None = None
    """When it is due, when it died, or for a process's job when it started."""
    created_at: datetime | None = None
    enqueued_at: datetime | None = None
    failed_at: datetime | None = None
    """When it last failed."""
    error_class: str = ""
    error_message: str = ""
    worker: str = ""
    progress: tuple[float, float | None] | None = None
    corrupt: str | None = None
    """If the entry is no job: the start of its text."""
    cursor: str = ""
    """At or just before this job. Passed back, it saves a search from the start."""
    traceback: list[str] = []
    """Innermost frame first."""
    extra: dict[str, Any] = {}
    """The payload's other fields."""


class FoundJob(msgspec.Struct, gc=False):
    """A payload, and what is known of it from where it was."""

    place: Location
    raw: bytes
    mark: Any = None
    cursor: str = ""
    known: dict[str, Any] = {}  # Fields of the Entry.


def describe(
    site: AdminContext, sightings: Sequence[FoundJob], brief: bool = True, reveal: bool = False
) -> Plan[list[Entry]]:
    veils = yield from Redactor(site, reveal).of(
        [(each.raw, head_of(each.raw)) for each in sightings]
    )
    return [entry_of(each, veil, brief) for each, veil in zip(sightings, veils, strict=True)]


def entry_of(sighting: FoundJob, veil: RedactedView, brief: bool) -> Entry:
    place, raw, head = sighting.place, sighting.raw, veil.head
    known: dict[str, Any] = {
        "id": id_of(raw, head),
        "state": place.state,
        "queue": queue_of(place, head),
        "at": moment(float(sighting.mark)) if place.kind == "zset" else None,
        "worker": place.name if place.state == "running" else "",
        "cursor": sighting.cursor,
        **sighting.known,
    }
    if head is None or veil.is_corrupt:
        return Entry(**known, corrupt=veil.corrupt_text(200 if brief else 10_000))
    fields = Fields(raw)
    if not brief:
        known |= {"extra": veil.extra(), "traceback": veil.traceback()}
    return Entry(
        **known,
        name=head.name[:1000],
        args=veil.args(brief),
        kwargs=veil.kwargs(brief),
        failures=fields.failures,
        created_at=moment(fields.moment("created_at")),
        enqueued_at=moment(fields.moment("enqueued_at")),
        failed_at=moment(fields.moment("retried_at") or fields.moment("failed_at")),
        error_class=text(head.error_class)[:200],
        error_message=veil.error_message(brief),
    )
