"""The commands that show jobs: jobs, show, why, errors."""

import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from ..core.errors import Error
from ..core.humanize import clip, counted
from ..core.states import LISTED_STATES
from .common import complete_queue, operator_command
from .output import (
    Styled,
    fields_of,
    format_call,
    format_error,
    format_value,
    print_json,
    progress_bar,
    relative_time,
    report,
    say,
    to_json,
)
from .tables import Cell, print_table

if TYPE_CHECKING:
    from ..admin import Admin, Entry, ErrorGroup, Selection, State

FILTERS = (
    click.option(
        "-q",
        "--queue",
        metavar="NAME",
        shell_complete=complete_queue,
        help="Only jobs in this queue.",
    ),
    click.option("--name", metavar="NAME", help="Only jobs with this name."),
    click.option(
        "--error", metavar="TEXT", help="Only jobs whose error class or message contains TEXT."
    ),
    click.option("--group", metavar="ID", help="Only jobs in this group of `sidework errors`."),
    click.option(
        "--search",
        "text",
        metavar="TEXT",
        help="Only jobs whose name, arguments or error contain TEXT.",
    ),
    click.option("--batch", metavar="ID", help="Only the members of this batch."),
)

_PAGE = 1000
_TIME_HEADERS = {"dead": "Died", "scheduled": "Due", "retry": "Due"}


def limit_option(what: str) -> Any:
    """Return the `--limit` option for a list of `what`."""
    text = f"List at most N {what}; 0 lists all."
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
    click.argument("state", type=click.Choice(LISTED_STATES)), *FILTERS, limit_option("jobs")
)
def jobs(admin: "Admin", state: "State", limit: int, as_json: bool, **filters: Any) -> None:
    """List or search the jobs in a state."""
    pages = _pages(admin.jobs(state, **filters), limit or sys.maxsize)
    if as_json:
        return _print_json_array(pages)
    shown = 0
    for page in pages:
        _print_jobs(page, state)
        shown += len(page)
    if not shown:
        say(f"No such job is in {state}." if any(filters.values()) else f"No job is in {state}.")
    elif shown == limit:
        say(f"These are the first {shown:,}. For more, raise --limit.", err=True)


def _print_json_array(pages: Iterator[list["Entry"]]) -> None:
    """Print the pages as one JSON array, without holding them all in memory."""
    separator = "["
    for page in pages:
        click.echo(separator + "\n,".join(map(to_json, page)))
        separator = ","
    click.echo("[]" if separator == "[" else "]")


def _print_jobs(entries: list["Entry"], state: "State") -> None:
    headers = ["Id", "Queue", "Job", _TIME_HEADERS.get(state, "Enqueued")]
    rows: list[list[Cell]] = [
        [job.id, job.queue, format_call(job), relative_time(job.at or job.enqueued_at)]
        for job in entries
    ]
    if any(job.error_class for job in entries):
        headers.append("Error")
        for row, job in zip(rows, entries, strict=True):
            row.append(format_error(job, 160))
    print_table(headers, rows)


def _pages(selection: "Selection", limit: int) -> Iterator[list["Entry"]]:
    """Yield up to `limit` jobs in full pages, however long the search takes."""
    cursor: str | None = ""
    searched = 0
    while limit and cursor is not None:
        entries: list[Entry] = []
        page_size = min(limit, _PAGE)
        with progress_bar("Searching") as progress:
            while len(entries) < page_size and cursor is not None:
                page = selection.page(page_size - len(entries), cursor)
                entries += page.entries
                cursor = page.cursor
                searched += page.searched
                progress(searched, None)
        limit -= len(entries)
        if entries:
            yield entries


@operator_command(
    click.argument("id"), click.option("--reveal", is_flag=True, help="Do not mask secrets.")
)
def show(admin: "Admin", id: str, reveal: bool, as_json: bool) -> None:
    """Show one job in full, with its traceback."""
    job = admin.job(id, reveal=reveal)
    if job is None:
        raise Error(f"There is no job {id!r} to show. {admin.why(id)}")
    if as_json:
        return print_json(job)
    for label, value in _details(job):
        if value:
            say(f"{label:<9} {value}")
    if job.error_class:
        say("")
        for line in format_error(job, None).split("\n"):
            say(line)
        for line in job.traceback:
            say(f"  {line}")
    if "***" in job.args and not reveal:
        say(
            "Secrets are masked, and so are arguments whose names no worker has published yet. "
            "To see them, add --reveal.",
            err=True,
        )


def _details(job: "Entry") -> Iterator[tuple[str, str]]:
    """Yield the label and the value of each line of `sidework show`."""
    call = format_call(job, None)
    yield "id", job.id
    yield "job", call.text if isinstance(call, Styled) else call
    yield "state", job.state
    yield "queue", job.queue
    yield "worker", job.worker
    yield "failures", str(job.failures) if job.failures else ""
    times = {"created": job.created_at, "enqueued": job.enqueued_at, "failed": job.failed_at}
    times["died" if job.state == "dead" else "due"] = job.at
    for label, moment in times.items():
        if moment:
            yield label, f"{moment:%Y-%m-%d %H:%M:%S} UTC, {relative_time(moment)}"
    for name, value in job.extra.items():
        yield name, format_value(value)


@operator_command(click.argument("id"))
def why(admin: "Admin", id: str, as_json: bool) -> None:
    """Explain why a job is not running."""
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
            relative_time(group.latest),
            ": ".join(filter(None, [group.error_class, group.message])),
        )
        for group in groups
    ]
    headers = ["Group", "State", "Jobs", "Names", "Latest", "Error"]
    print_table(headers, rows, "There are no failed jobs.")
    if len(found) > len(groups):
        omitted = counted(len(found) - len(groups), "smaller group")
        say(f"{omitted} left out. For all, add --limit 0.", err=True)
    if first := next((group for group in groups if group.id), None):
        say(f"To retry a group: {_retry_command(first, filters)} [--rate N]", err=True)


def _retry_command(group: "ErrorGroup", filters: dict[str, Any]) -> str:
    # Without the same filters, the command would retry more jobs than the table has counted.
    words = ["sidework", "retry", group.example.state]
    for name, value in (filters | {"group": group.id}).items():
        if value:
            words += ["--search" if name == "text" else f"--{name}", value]
    return shlex.join(words)
