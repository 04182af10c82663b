"""The commands that show jobs: jobs, show, why, errors."""

import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from ..core.errors import Error
from ..core.humanize import clip, counted
from .common import operator_command, queue_names
from .output import (
    as_text,
    call_of,
    error_of,
    fields_of,
    print_json,
    progress_bar,
    relative,
    report,
    say,
    to_json,
)
from .tables import Cell, print_table

if TYPE_CHECKING:
    from ..admin import Admin, Entry, Selection, State

STATES = (
    "running",
    "queued",
    "waiting",
    "scheduled",
    "retry",
    "dead",
)  # As in the admin API, which --help does not load.
FILTERS = (
    click.option(
        "-q", "--queue", metavar="NAME", shell_complete=queue_names, help="Only jobs of this queue."
    ),
    click.option("--name", metavar="NAME", help="Only jobs of this name."),
    click.option(
        "--error", metavar="TEXT", help="Only those with this in their error's class or message."
    ),
    click.option("--group", metavar="ID", help="Only this group of `sidework errors`."),
    click.option(
        "--search",
        "text",
        metavar="TEXT",
        help="Only those with this in their name, arguments or error.",
    ),
    click.option("--batch", metavar="ID", help="Only the members of this batch."),
)

_PAGE = 1000


def limit_option(what: str) -> Any:
    text = f"At most so many {what}; 0 for all."
    return click.option(
        "-n",
        "--limit",
        type=click.IntRange(0),
        default=25,
        show_default=True,
        metavar="N",
        help=text,
    )


@operator_command(
    click.argument("state", type=click.Choice(STATES)), *FILTERS, limit_option("jobs")
)
def jobs(admin: "Admin", state: "State", limit: int, as_json: bool, **filters: Any) -> None:
    """List or search the jobs in a state."""
    pages = _pages(admin.jobs(state, **filters), limit or sys.maxsize)
    if as_json:
        # One array, written as it is read.
        opening = "["
        for page in pages:
            click.echo(opening + "\n,".join(map(to_json, page)))
            opening = ","
        return click.echo("[]" if opening == "[" else "]")
    headers = [
        "Id",
        "Queue",
        "Job",
        {"dead": "Died", "scheduled": "Due", "retry": "Due"}.get(state, "Enqueued"),
    ]
    shown = 0
    for page in pages:
        failed = any(entry.error_class for entry in page)
        rows = [
            (
                e.id,
                e.queue,
                call_of(e),
                relative(e.at or e.enqueued_at),
                *[error_of(e, 160)] * failed,
            )
            for e in page
        ]
        print_table(headers + ["Error"] * failed, rows)
        shown += len(page)
    if not shown:
        say(f"No such job is in {state}." if any(filters.values()) else f"No job is in {state}.")
    elif shown == limit:
        say(f"These are the first {shown:,}. For more, raise --limit.", err=True)


def _pages(selection: "Selection", limit: int) -> Iterator[list["Entry"]]:
    """Full pages, however long it takes to find them."""
    cursor: str | None = ""
    searched = 0
    while limit and cursor is not None:
        entries: list[Entry] = []
        with progress_bar("Searching") as progress:
            while (room := min(limit, _PAGE) - len(entries)) and cursor is not None:
                page = selection.page(room, cursor)
                entries += page.entries
                cursor, searched = page.cursor, searched + page.searched
                progress(searched, None)
        limit -= len(entries)
        if entries:
            yield entries


@operator_command(
    click.argument("id"), click.option("--reveal", is_flag=True, help="Do not mask secrets.")
)
def show(admin: "Admin", id: str, reveal: bool, as_json: bool) -> None:
    """Show one job in full, with its traceback."""
    if (job := admin.job(id, reveal=reveal)) is None:
        raise Error(f"There is no job {id!r} to show. {admin.why(id)}")
    if as_json:
        return print_json(job)
    rows: list[tuple[str, Cell]] = [
        ("id", job.id),
        ("job", call_of(job, None)),
        ("state", job.state),
    ]
    rows += [("queue", job.queue), ("worker", job.worker), ("failures", str(job.failures or ""))]
    times = {"created": job.created_at, "enqueued": job.enqueued_at, "failed": job.failed_at}
    for label, moment in (times | {"died" if job.state == "dead" else "due": job.at}).items():
        rows.append(
            (label, f"{moment:%Y-%m-%d %H:%M:%S} UTC, {relative(moment)}" if moment else "")
        )
    rows += [(name, as_text(value)) for name, value in job.extra.items()]
    for label, cell in rows:
        if cell:
            say(f"{label:<9} {cell[0] if isinstance(cell, tuple) else cell}")
    if job.error_class:
        for line in [
            "",
            *error_of(job, None).split("\n"),
            *(f"  {line}" for line in job.traceback),
        ]:
            say(line)
    if "***" in job.args and not reveal:
        say(
            "Secrets are masked, as are arguments that no worker has named yet. To see them, add --reveal.",
            err=True,
        )


@operator_command(click.argument("id"))
def why(admin: "Admin", id: str, as_json: bool) -> None:
    """Say why a job is not running."""
    sentence = admin.why(id)
    report({"id": id, "why": sentence}, as_json, sentence)


@operator_command(
    click.argument("state", type=click.Choice(["retry", "dead"]), required=False),
    *FILTERS,
    limit_option("groups"),
)
def errors(
    admin: "Admin", state: "State | None", limit: int, as_json: bool, **filters: Any
) -> None:
    """Group the failed jobs by cause."""
    states: tuple[State, ...] = (state,) if state else ("dead", "retry")
    found = []
    for each in states:
        with progress_bar(f"Reading {each}") as progress:
            found += admin.jobs(each, **filters).errors(progress=progress)
    groups = sorted(found, key=lambda group: -group.count)[: limit or None]
    if as_json:
        return print_json([{"state": group.example.state, **fields_of(group)} for group in groups])
    rows = [
        (
            group.id or "",
            group.example.state,
            group.count,
            clip(", ".join(group.names), 60),
            relative(group.latest),
            ": ".join(filter(None, [group.error_class, group.message])),
        )
        for group in groups
    ]
    print_table(
        ["Group", "State", "Jobs", "Names", "Latest", "Error"], rows, "There are no failed jobs."
    )
    if len(found) > len(groups):
        say(
            f"{counted(len(found) - len(groups), 'smaller group')} left out. For all, add --limit 0.",
            err=True,
        )
    if first := next((group for group in groups if group.id), None):
        # With the same filters, or the command would reach more jobs than the table has counted.
        words = ["sidework", "retry", first.example.state]
        for name, value in (filters | {"group": first.id}).items():
            words += ["--search" if name == "text" else f"--{name}", value] if value else []
        say(f"To retry a group: {shlex.join(words)} [--rate N]", err=True)
