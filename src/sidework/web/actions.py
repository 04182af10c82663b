"""What the buttons do. Each names its target and says what has happened, on the page that it leads back to."""

import math
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from starlette.responses import Response

from ..admin import Outcome, Selection, Snapshot, State
from ..core.errors import ArgumentError
from ..core.humanize import clip, counted
from ..core.naming import some
from .jobs import filters_of, target_of
from .request import LISTS, Visit

T = TypeVar("T")

_MOVES: dict[str, tuple[Callable[..., Outcome], str]] = {
    "retry": (Selection.retry, "Enqueued"),
    "kill": (Selection.kill, "Killed"),
    "delete": (Selection.delete, "Deleted"),
}
_CANCELLED = {"cancelled": "Cancelled the job.", "unknown": "The job had ended already."}


def on_jobs(state: State, visit: Visit) -> Response:
    if visit.form.get("all"):
        top = visit.here(**dict.fromkeys(("cursor", "from", "searched")))
        jobs = visit.admin.jobs(state, **filters_of(visit))
        return _move(visit, jobs, target_of(state, visit), top, _snapshot(visit))
    if not (ids := visit.form.getlist("id")):
        return visit.done("No job was selected.")
    # The first job's cursor saves a search from the top.
    jobs = visit.admin.jobs(state, ids=ids, cursor=visit.form.get(f"cursor:{ids[0]}"))
    return _move(visit, jobs, some([visit.form.get(f"label:{id}", id) for id in ids]), visit.here())


def on_job(visit: Visit) -> Response:
    id, action = visit.query.get("id", "").strip(), visit.form.get("action")
    if action == "unlock":
        return _unlock(visit, id)
    target = _label(visit, id)
    if action == "cancel":

        def cancel(_: object) -> str:
            said = _CANCELLED.get(visit.admin.cancel(id), "The job has been told to stop.")
            return f"{target}: {said}"

        return visit.carry_out(cancel, visit.url("/busy"))
    state: Any = visit.form.get("state")
    back = visit.url(_chosen(visit, LISTS, "state"))
    return _move(
        visit, visit.admin.jobs(state, ids=[id], cursor=visit.form.get("cursor")), target, back
    )


def on_queue(visit: Visit) -> Response:
    admin, name = visit.admin, visit.form.get("queue", "")
    if visit.form.get("action") == "clear":
        clear = partial(admin.clear, name, only=_snapshot(visit))
        return visit.carry_out(
            lambda progress: f"Queue {clip(name)}: {_told('Deleted', clear(progress=progress))}"
        )
    switch, verb = _chosen(
        visit, {"pause": (admin.pause, "Paused"), "resume": (admin.resume, "Resumed")}
    )
    switch(name)
    return visit.done(f"{verb} the queue {clip(name)}.")


def on_processes(visit: Visit) -> Response:
    admin = visit.admin
    tell, words = _chosen(
        visit, {"quiet": (admin.quiet, "take no more jobs"), "stop": (admin.stop, "stop")}
    )
    chosen = visit.form.getlist("identity")
    if visit.form.get("all"):  # All that the page has counted, less those that have ended since.
        fleet = admin.processes(jobs=False, only=chosen or None)
        chosen = [each.identity for each in fleet if each.ours]
    if not (told := tell(chosen)):
        return visit.done("No such process is running.")
    return visit.done(
        f"{some(told)}: Told {counted(len(told), 'process', 'processes')} to {words}."
    )


def on_batch(visit: Visit) -> Response:
    cancel, id = _chosen(visit, {"cancel": visit.admin.cancel_batch}), visit.form.get("id", "")
    return visit.carry_out(lambda _: f"{_label(visit, id)}: The batch is now {cancel(id).state}.")


def on_periodic(visit: Visit) -> Response:
    id = visit.form.get("id", "")
    handle, target = _chosen(visit, {"run": visit.admin.run_periodic})(id), _label(visit, id)
    if handle.duplicate:
        return visit.done(
            f"{target}: Nothing was enqueued, as the job {handle.id} holds its unique key."
        )
    return visit.done(f"{target}: Enqueued the job {handle.id}.")


def on_lock(visit: Visit) -> Response:
    return _chosen(visit, {"unlock": _unlock})(visit, visit.form.get("id", ""))


def _unlock(visit: Visit, id: str) -> Response:
    said = (
        "Freed the job's unique key." if visit.admin.unlock(id) else "The job holds no unique key."
    )
    return visit.done(f"{_label(visit, id)}: {said}")


def _label(visit: Visit, id: str) -> str:
    """What the page called the target."""
    return clip(visit.form.get("label") or id, 200)


def _snapshot(visit: Visit) -> Snapshot | None:
    """The jobs that the question was about. With no script, a search has only its time."""
    if "at" not in visit.form:
        return None
    with suppress(ValueError):
        if math.isfinite(at := float(visit.form["at"])):
            return Snapshot(int(visit.form.get("count") or sys.maxsize), at)
    raise ArgumentError("The form's count and time are no numbers. Load the page again.")


def _move(
    visit: Visit, jobs: Selection, target: str, back: str, only: Snapshot | None = None
) -> Response:
    move, verb = _chosen(visit, _MOVES)
    return visit.carry_out(
        lambda progress: f"{target}: {_told(verb, move(jobs, only=only, progress=progress))}", back
    )


def _told(verb: str, outcome: Outcome) -> str:
    sentence = f"{verb} {counted(outcome.moved, 'job')}."
    for why in outcome.reasons.values():
        return f"{sentence} Left {outcome.refused:,} alone; of the first: {why.rstrip('.')}."
    return sentence


def _chosen(visit: Visit, among: Mapping[Any, T], field: str = "action") -> T:
    if (key := visit.form.get(field, "")) not in among:
        raise ArgumentError(f"The {field} here is one of {', '.join(among)}, not {clip(key)!r}.")
    return among[key]
