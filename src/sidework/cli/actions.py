"""The commands that move jobs: retry, reschedule, kill, delete, clear, cancel."""

import sys
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from ..core.errors import Error, suggest
from ..core.humanize import counted
from ..core.naming import filters_in_words, some
from .common import at_option, confirm, delay_option, operator_command, queue_names, yes_option
from .listing import FILTERS, STATES
from .output import about, print_json, progress_bar, report, say

if TYPE_CHECKING:
    from ..admin import Admin, Outcome, Selection, Snapshot, State

_CANCELLED = {
    "cancelled": "is cancelled",
    "stopping": "is running, and has been told to stop",
    "finished": "had ended already",
    "unknown": "is neither waiting nor running",
}
_DONE = {"retry": "Retried", "reschedule": "Rescheduled", "kill": "Killed", "delete": "Deleted"}


def _choosing(*states: str) -> tuple[Any, ...]:
    return (
        click.argument("state", type=click.Choice(states)),
        click.argument("ids", nargs=-1, metavar="[ID]..."),
        *FILTERS,
        click.option("--all", "everything", is_flag=True, help="Every job in that state."),
        yes_option,
    )


def _but(*states: str) -> list[str]:
    return [state for state in STATES if state not in states]


@operator_command(
    *_choosing("scheduled", "retry", "dead"),
    click.option(
        "--rate",
        type=click.FloatRange(0, min_open=True),
        metavar="N",
        help="Start so many a second.",
    ),
)
def retry(admin: "Admin", rate: float | None, **choice: Any) -> None:
    """Run jobs now that are scheduled, retrying or dead."""
    _act(admin, "retry", lambda jobs: partial(jobs.retry, rate=rate), **choice)


@operator_command(*_choosing(*_but("running")), delay_option, at_option)
def reschedule(admin: "Admin", delay: float | None, at: datetime | None, **choice: Any) -> None:
    """Make jobs due at another time."""
    if (delay is None) == (at is None):
        raise click.UsageError("Say when the jobs are due, with either --in or --at.")
    _act(admin, "reschedule", lambda jobs: partial(jobs.reschedule, delay=delay, at=at), **choice)


@operator_command(*_choosing(*_but("running", "dead")))
def kill(admin: "Admin", **choice: Any) -> None:
    """Move jobs to dead, where they can still be retried."""
    _act(admin, "kill", lambda jobs: jobs.kill, **choice)


@operator_command(*_choosing(*_but("running")))
def delete(admin: "Admin", **choice: Any) -> None:
    """Remove jobs for good."""
    _act(admin, "delete", lambda jobs: jobs.delete, **choice)


@operator_command(click.argument("queue", shell_complete=queue_names), yes_option)
def clear(admin: "Admin", queue: str, yes: bool, as_json: bool) -> None:
    """Delete a queue and all its jobs."""
    names = [each.name for each in admin.queues()]
    if queue not in names:
        hint = suggest(queue, names[:50]) if names else "There are no queues."
        raise Error(f"There is no queue {queue!r}. {hint}")
    jobs = admin.jobs("queued", queue=queue)
    only = _agree(
        jobs, lambda count: f"Delete the queue {queue} and its {count}?", yes, destroys=True
    )
    _carry_out("delete", partial(admin.clear, queue, only=only), f"Queue {queue}", as_json)


@operator_command(click.argument("ids", nargs=-1, required=True, metavar="ID..."), yes_option)
def cancel(admin: "Admin", ids: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Cancel jobs wherever they are, even running."""
    ids = tuple(dict.fromkeys(ids))
    confirm(lambda: f"Cancel {counted(len(ids), 'job')} ({some(ids)})?", yes, destroys=True)
    outcomes = {id: admin.cancel(id) for id in ids}
    if as_json:
        print_json(outcomes)
    else:
        for id, outcome in outcomes.items():
            say(f"{id} {_CANCELLED[outcome]}.")
    sys.exit(int("unknown" in outcomes.values()))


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
    if ids and everything:
        raise click.UsageError("Give either ids or --all.")
    if not (ids or everything or any(value is not None for value in filters.values())):
        raise click.UsageError(f"Say which jobs to {verb}: give their ids, a filter, or --all.")
    selection = admin.jobs(state, ids=ids or None, **filters)
    ids, destroys, only = tuple(dict.fromkeys(ids)), verb == "delete", None
    where = f"in {state}{filters_in_words(filters)}"
    if not ids:
        only = _agree(selection, lambda count: f"{verb.title()} {count} {where}?", yes, destroys)
    elif destroys:
        confirm(lambda: f"Delete {counted(len(ids), 'job')} {where} ({some(ids)})?", yes, destroys)
    target = some(ids) or f"Jobs {where}"
    outcome = _carry_out(verb, partial(action(selection), only=only), target, as_json)
    if (absent := len(ids) - outcome.moved) > 0:
        raise Error(
            f"{absent:,} of those ids matched no job {where}. To see where one is: sidework why ID"
        )


def _agree(
    jobs: "Selection", question: Callable[[str], str], yes: bool, destroys: bool
) -> "Snapshot | None":
    """Ask a question that has the count in it. Gives the jobs agreed to, or None if nobody was asked."""
    snapshot = None

    def with_count() -> str:
        nonlocal snapshot
        with progress_bar("Counting") as progress:
            snapshot = jobs.snapshot(progress=progress)
        return question(counted(snapshot.count, "job"))

    confirm(with_count, yes, destroys)
    return snapshot


def _carry_out(
    verb: str, action: Callable[..., "Outcome"], target: str, as_json: bool
) -> "Outcome":
    try:
        with progress_bar(verb.title()) as progress:
            outcome = action(progress=progress)
    except KeyboardInterrupt:
        say(
            "Stopped. Each job is either done or where it was; run the command again for the rest.",
            err=True,
        )
        sys.exit(130)
    report(outcome, as_json, about(target, f"{_DONE[verb]} {counted(outcome.moved, 'job')}."))
    if outcome.refused:
        for id, reason in outcome.reasons.items():
            say(f"{id}: {reason}", err=True)
        raise Error(f"{counted(outcome.refused, 'job')} could not be moved, and stayed in place.")
    return outcome
