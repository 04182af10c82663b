"""The commands that move jobs: retry, reschedule, kill, delete, clear, cancel."""

import sys
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from ..core.errors import Error, suggest
from ..core.humanize import counted, filters_in_words, first_few
from ..core.states import LISTED_STATES
from .common import at_option, complete_queue, confirm, delay_option, operator_command, yes_option
from .listing import FILTERS
from .output import print_json, progress_bar, report, say, with_target

if TYPE_CHECKING:
    from ..admin import Admin, Outcome, Selection, Snapshot, State

_CANCEL_MESSAGES = {
    "cancelled": "is cancelled",
    "stopping": "is running, and has been told to stop",
    "finished": "had already ended",
    "unknown": "is neither waiting nor running",
}
_PAST_TENSE = {
    "retry": "Retried",
    "reschedule": "Rescheduled",
    "kill": "Killed",
    "delete": "Deleted",
}


def _selection_options(*states: str) -> tuple[Any, ...]:
    """Return the arguments and options that select jobs in one of these states."""
    return (
        click.argument("state", type=click.Choice(states)),
        click.argument("ids", nargs=-1, metavar="[ID]..."),
        *FILTERS,
        click.option("--all", "everything", is_flag=True, help="Select every job in the state."),
        yes_option,
    )


def _states_except(*states: str) -> list[str]:
    return [state for state in LISTED_STATES if state not in states]


@operator_command(
    *_selection_options("scheduled", "retry", "dead"),
    click.option(
        "--rate",
        type=click.FloatRange(0, min_open=True),
        metavar="N",
        help="Start N jobs a second.",
    ),
)
def retry(admin: "Admin", rate: float | None, **options: Any) -> None:
    """Run scheduled, retrying or dead jobs now."""
    _act(admin, "retry", lambda jobs: partial(jobs.retry, rate=rate), **options)


@operator_command(*_selection_options(*_states_except("running")), delay_option, at_option)
def reschedule(admin: "Admin", delay: float | None, at: datetime | None, **options: Any) -> None:
    """Schedule jobs for another time."""
    if (delay is None) == (at is None):
        raise click.UsageError("Say when the jobs are due, with either --in or --at.")
    _act(admin, "reschedule", lambda jobs: partial(jobs.reschedule, delay=delay, at=at), **options)


@operator_command(*_selection_options(*_states_except("running", "dead")))
def kill(admin: "Admin", **options: Any) -> None:
    """Move jobs to dead, where they can still be retried."""
    _act(admin, "kill", lambda jobs: jobs.kill, **options)


@operator_command(*_selection_options(*_states_except("running")))
def delete(admin: "Admin", **options: Any) -> None:
    """Delete jobs permanently."""
    _act(admin, "delete", lambda jobs: jobs.delete, **options)


@operator_command(click.argument("queue", shell_complete=complete_queue), yes_option)
def clear(admin: "Admin", queue: str, yes: bool, as_json: bool) -> None:
    """Delete a queue and all its jobs."""
    names = [each.name for each in admin.queues()]
    if queue not in names:
        hint = suggest(queue, names[:50]) if names else "There are no queues."
        raise Error(f"There is no queue {queue!r}. {hint}")
    jobs = admin.jobs("queued", queue=queue)
    only = _confirm_count(
        jobs, lambda count: f"Delete the queue {queue} and its {count}?", yes, destructive=True
    )
    _run_and_report("delete", partial(admin.clear, queue, only=only), f"Queue {queue}", as_json)


@operator_command(click.argument("ids", nargs=-1, required=True, metavar="ID..."), yes_option)
def cancel(admin: "Admin", ids: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Cancel jobs in any state, including running ones."""
    ids = tuple(dict.fromkeys(ids))
    confirm(lambda: f"Cancel {counted(len(ids), 'job')} ({first_few(ids)})?", yes, destructive=True)
    outcomes = {id: admin.cancel(id) for id in ids}
    if as_json:
        print_json(outcomes)
    else:
        for id, outcome in outcomes.items():
            say(f"{id} {_CANCEL_MESSAGES[outcome]}.")
    sys.exit(1 if "unknown" in outcomes.values() else 0)


def _act(
    admin: "Admin",
    verb: str,
    action: Callable[["Selection"], Callable[..., "Outcome"]],
    state: "State",
    ids: tuple[str, ...],
    everything: bool,
    yes: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """Select the jobs, ask for confirmation if it is needed, and apply the action to them."""
    if ids and everything:
        raise click.UsageError("Pass either ids or --all.")
    has_filter = any(value is not None for value in filters.values())
    if not (ids or everything or has_filter):
        raise click.UsageError(f"Say which jobs to {verb}: pass their ids, a filter, or --all.")
    selection = admin.jobs(state, ids=ids or None, **filters)
    ids = tuple(dict.fromkeys(ids))
    destructive = verb == "delete"
    where = f"in {state}{filters_in_words(filters)}"

    only = None
    if not ids:
        only = _confirm_count(
            selection, lambda count: f"{verb.title()} {count} {where}?", yes, destructive
        )
    elif destructive:
        question = f"Delete {counted(len(ids), 'job')} {where} ({first_few(ids)})?"
        confirm(lambda: question, yes, destructive)

    target = first_few(ids) or f"Jobs {where}"
    outcome = _run_and_report(verb, partial(action(selection), only=only), target, as_json)
    missing = len(ids) - outcome.moved
    if missing > 0:
        raise Error(
            f"{missing:,} of those ids matched no job {where}. To see where one is: sidework why ID"
        )


def _confirm_count(
    jobs: "Selection", question: Callable[[str], str], yes: bool, destructive: bool
) -> "Snapshot | None":
    """Ask a question that includes the number of jobs.

    Returns the snapshot that the user confirmed, or None if no question was needed.
    """
    snapshot = None

    def with_count() -> str:
        nonlocal snapshot
        with progress_bar("Counting") as progress:
            snapshot = jobs.snapshot(progress=progress)
        return question(counted(snapshot.count, "job"))

    confirm(with_count, yes, destructive)
    return snapshot


def _run_and_report(
    verb: str, action: Callable[..., "Outcome"], target: str, as_json: bool
) -> "Outcome":
    try:
        with progress_bar(verb.title()) as progress:
            outcome = action(progress=progress)
    except KeyboardInterrupt:
        say("Stopped. No job was left half moved. Run the command again for the rest.", err=True)
        sys.exit(130)
    sentence = f"{_PAST_TENSE[verb]} {counted(outcome.moved, 'job')}."
    report(outcome, as_json, with_target(target, sentence))
    if outcome.refused:
        for id, reason in outcome.reasons.items():
            say(f"{id}: {reason}", err=True)
        raise Error(f"{counted(outcome.refused, 'job')} could not be moved, and stayed in place.")
    return outcome
