"""All that is known of one job, from one search for it."""

from contextlib import suppress
from typing import Any

import msgspec

from ..core.payload import UNREADABLE, Fields
from ..storage.features import resumable
from ..storage.features.unique import lock_holder
from ..storage.plans import Plan
from .context import AdminContext
from .entries import Entry, entry_of
from .explain import explain
from .finding import locate
from .headers import head_of
from .processes import processes
from .redaction import Redactor

_MOST_STEPS = 200


class Dossier(msgspec.Struct, frozen=True):
    """`job` is None if it is nowhere, and `why` says what is known then too."""

    job: Entry | None
    why: str
    steps: dict[str, Any] = {}
    """What each finished step returned, masked and cut short."""
    checkpoint: Any = None
    """A long job's latest cursor."""
    batch: str | None = None
    locked: bool = False
    """Whether it holds a unique key."""
    parameters: list[str] = []
    """The names of its positional parameters, if they are known."""


def dossier(site: AdminContext, id: str, *, cursor: str | None = None) -> Plan[Dossier]:
    """`job` and `why` together, with the job's steps, checkpoint, batch and lock."""
    found = yield from locate(site, id, cursor)
    why = yield from explain(site, id, found)
    if found is None:
        return Dossier(None, why)
    keys, sighting = found
    (veil,) = yield from Redactor(site).of([(sighting.raw, head_of(sighting.raw))])
    job = entry_of(sighting, veil, brief=False)
    if job.corrupt is not None:
        return Dossier(job, why)
    for process in (yield from processes(site, only=[job.worker])) if job.worker else ():
        for running in (each for each in process.jobs if each.id == job.id):
            job = msgspec.structs.replace(job, at=running.at, progress=running.progress)
    stored = yield from resumable.load(keys, job.id)
    names = sorted(
        name.removeprefix("step:")
        for name in stored
        if name.startswith("step:") and name.isprintable()
    )
    steps = veil.preview_each(
        {name: _decoded(stored[f"step:{name}"]) for name in names[:_MOST_STEPS]}
    )
    ties = Fields(sighting.raw).get("ties", dict, {})
    batch, unique = ties.get("batch"), ties.get("unique")
    locked = (
        isinstance(unique, dict)
        and (yield from lock_holder(keys, str(unique.get("key")))) == job.id
    )
    checkpoint = veil.preview(_decoded(resumable.latest_cursor(stored)))
    batch = batch if isinstance(batch, str) else None
    return Dossier(job, why, steps, checkpoint, batch, locked, list(veil.names or ()))


def _decoded(raw: bytes) -> Any:
    with suppress(*UNREADABLE):
        return msgspec.json.decode(raw)
    return "…"
