"""The POST handlers. Each one acts, and redirects to a page that reports the result."""

import math
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from starlette.responses import Response

from ..admin import Outcome, Selection, Snapshot, State
from ..admin.context import Progress
from ..core.errors import ArgumentError
from ..core.humanize import clip, counted, first_few
from .jobs import filters_of, target_of
from .request import LISTS, PageRequest

T = TypeVar("T")

_JOB_ACTIONS: dict[str, tuple[Callable[..., Outcome], str]] = {
    "retry": (Selection.retry, "Enqueued"),
    "kill": (Selection.kill, "Killed"),
    "delete": (Selection.delete, "Deleted"),
}
_CANCELLED = {"cancelled": "Cancelled the job.", "unknown": "The job had already ended."}


def on_jobs(state: State, request: PageRequest) -> Response:
    """Retry, kill or delete the selected jobs of a list, or all that match its filters."""
    if request.form.get("all"):
        first_page = request.current_url(**dict.fromkeys(("cursor", "from", "searched")))
        jobs = request.admin.jobs(state, **filters_of(request))
        return _move(request, jobs, target_of(state, request), first_page, _snapshot(request))
    ids = request.form.getlist("id")
    if not ids:
        return request.redirect("No job was selected.")
    # The first job's cursor avoids a search from the start of the list.
    jobs = request.admin.jobs(state, ids=ids, cursor=request.form.get(f"cursor:{ids[0]}"))
    labels = [request.form.get(f"label:{id}", id) for id in ids]
    return _move(request, jobs, first_few(labels), request.current_url())


def on_job(request: PageRequest) -> Response:
    """Act on one job, from its own page."""
    id = request.query.get("id", "").strip()
    action = request.form.get("action")
    if action == "unlock":
        return _unlock(request, id)
    target = _label(request, id)
    if action == "cancel":

        def cancel(_: Progress) -> str:
            sentence = _CANCELLED.get(request.admin.cancel(id), "The job has been told to stop.")
            return f"{target}: {sentence}"

        return request.run_action(cancel, request.url("/busy"))
    state: Any = request.form.get("state")
    back = request.url(_chosen(request, LISTS, "state"))
    jobs = request.admin.jobs(state, ids=[id], cursor=request.form.get("cursor"))
    return _move(request, jobs, target, back)


def on_queue(request: PageRequest) -> Response:
    """Pause, resume or clear a queue."""
    admin, name = request.admin, request.form.get("queue", "")
    if request.form.get("action") == "clear":
        only = _snapshot(request)

        def clear(progress: Progress) -> str:
            outcome = admin.clear(name, only=only, progress=progress)
            return f"Queue {clip(name)}: {_summary('Deleted', outcome)}"

        return request.run_action(clear)
    actions = {"pause": (admin.pause, "Paused"), "resume": (admin.resume, "Resumed")}
    act, verb = _chosen(request, actions)
    act(name)
    return request.redirect(f"{verb} the queue {clip(name)}.")


def on_processes(request: PageRequest) -> Response:
    """Quiet or stop worker processes."""
    admin = request.admin
    actions = {"quiet": (admin.quiet, "take no more jobs"), "stop": (admin.stop, "stop")}
    send, verb = _chosen(request, actions)
    identities = request.form.getlist("identity")
    if request.form.get("all"):  # Those that the page listed, and that are still running.
        running = admin.processes(jobs=False, only=identities or None)
        identities = [process.identity for process in running if process.ours]
    told = send(identities)
    if not told:
        return request.redirect("No such process is running.")
    count = counted(len(told), "process", "processes")
    return request.redirect(f"{first_few(told)}: Told {count} to {verb}.")


def on_batch(request: PageRequest) -> Response:
    """Cancel a batch."""
    cancel = _chosen(request, {"cancel": request.admin.cancel_batch})
    id = request.form.get("id", "")
    target = _label(request, id)
    return request.run_action(lambda _: f"{target}: The batch is now {cancel(id).state}.")


def on_periodic(request: PageRequest) -> Response:
    """Enqueue a periodic call now."""
    run = _chosen(request, {"run": request.admin.run_periodic})
    id = request.form.get("id", "")
    handle = run(id)
    if handle.duplicate:
        sentence = f"Nothing was enqueued, as the job {handle.id} holds its unique key."
    else:
        sentence = f"Enqueued the job {handle.id}."
    return request.redirect(f"{_label(request, id)}: {sentence}")


def on_lock(request: PageRequest) -> Response:
    """Free a job's unique key."""
    unlock = _chosen(request, {"unlock": _unlock})
    return unlock(request, request.form.get("id", ""))


def _unlock(request: PageRequest, id: str) -> Response:
    was_held = request.admin.unlock(id)
    sentence = "Freed the job's unique key." if was_held else "The job holds no unique key."
    return request.redirect(f"{_label(request, id)}: {sentence}")


def _label(request: PageRequest, id: str) -> str:
    """Return the name that the page showed for the action's target."""
    return clip(request.form.get("label") or id, 200)


def _snapshot(request: PageRequest) -> Snapshot | None:
    """Return the snapshot that the user confirmed. Without JavaScript, a search has no count."""
    if "at" not in request.form:
        return None
    with suppress(ValueError):
        at = float(request.form["at"])
        if math.isfinite(at):
            return Snapshot(int(request.form.get("count") or sys.maxsize), at)
    raise ArgumentError("The form's count and time are not valid numbers. Reload the page.")


def _move(
    request: PageRequest, jobs: Selection, target: str, back: str, only: Snapshot | None = None
) -> Response:
    move, verb = _chosen(request, _JOB_ACTIONS)

    def work(progress: Progress) -> str:
        outcome = move(jobs, only=only, progress=progress)
        return f"{target}: {_summary(verb, outcome)}"

    return request.run_action(work, back)


def _summary(verb: str, outcome: Outcome) -> str:
    sentence = f"{verb} {counted(outcome.moved, 'job')}."
    if not outcome.reasons:
        return sentence
    reason = next(iter(outcome.reasons.values())).rstrip(".")
    return f"{sentence} Skipped {outcome.refused:,}. The first reason: {reason}."


def _chosen(request: PageRequest, choices: Mapping[Any, T], field: str = "action") -> T:
    """Return the choice that a form field names, or raise `ArgumentError`."""
    key = request.form.get(field, "")
    if key not in choices:
        raise ArgumentError(f"The {field} must be one of {', '.join(choices)}, not {clip(key)!r}.")
    return choices[key]
