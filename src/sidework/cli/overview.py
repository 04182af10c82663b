"""The commands that summarize the system: stats, queues, metrics, doctor."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from ..core.errors import Unavailable
from ..core.humanize import format_duration
from .common import duration, operator_command, refuse_ignored
from .output import Styled, fields_of, print_json, report, say
from .tables import Cell, print_table, rich_table

if TYPE_CHECKING:
    from ..admin import Admin, Queue, Stats

_LEVEL_COLOURS = {"ok": "green", "unknown": "bright_black", "warning": "yellow", "problem": "red"}


@operator_command(
    click.option("-w", "--watch", is_flag=True, help="Refresh every second, until Ctrl-C."),
    click.option(
        "--days", type=click.IntRange(1), metavar="N", help="Add the counts of the last N days."
    ),
)
def stats(admin: "Admin", watch: bool, days: int | None, as_json: bool) -> None:
    """Show how many jobs are in each state."""
    if watch:
        refuse_ignored("with --watch", "days")
        with suppress(KeyboardInterrupt):
            if sys.stdout.isatty() and not as_json:
                _watch_on_terminal(admin)
            else:
                _watch_in_pipe(admin, as_json)
        return
    totals = _flatten(admin.stats())
    history = admin.history(days) if days else None
    if as_json:
        return print_json({**totals, "history": history} if history else totals)
    print_table(["", ""], _rows(totals))
    if history:
        say("")
        rows = [(str(day.date), day.processed, day.failed) for day in history]
        print_table(["Day (UTC)", "Processed", "Failed"], rows)


def _flatten(totals: "Stats") -> dict[str, Any]:
    """Return the totals as one flat dict. `enqueued` and `busy` stand for two of the states."""
    fields = fields_of(totals)
    others = {
        state: count
        for state, count in fields.pop("states").items()
        if state not in ("queued", "running")
    }
    return {"enqueued": totals.enqueued, **others, **fields}


def _rows(fields: dict[str, Any]) -> list[tuple[Cell, Cell]]:
    return [
        (name, format_duration(value) if name == "latency" else value)
        for name, value in fields.items()
    ]


def _readings(admin: "Admin") -> Iterator[dict[str, Any] | Unavailable]:
    """Yield the totals, or the error if Redis is down, every second. The first read may raise."""
    totals, read_at = admin.stats(), time.monotonic()
    yield _flatten(totals) | {"per_second": 0}
    while True:
        time.sleep(1)
        previous, previous_at = totals, read_at
        try:
            totals, read_at = admin.stats(), time.monotonic()
        except Unavailable as error:
            yield error
        else:
            processed = max(totals.processed - previous.processed, 0)
            yield _flatten(totals) | {"per_second": round(processed / (read_at - previous_at))}


def _watch_on_terminal(admin: "Admin") -> None:
    from rich.live import Live

    with Live(auto_refresh=False) as live:
        for reading in _readings(admin):
            if isinstance(reading, dict):
                table = rich_table(["", ""], _rows(reading))
            else:
                table = rich_table([""], [[Styled(str(reading), "red")]])
            live.update(table, refresh=True)


def _watch_in_pipe(admin: "Admin", as_json: bool) -> None:
    for reading in _readings(admin):
        if isinstance(reading, dict):
            report(reading, as_json, "  ".join(f"{name} {value}" for name, value in _rows(reading)))
        else:
            say(str(reading), err=True)


@operator_command()
def queues(admin: "Admin", as_json: bool) -> None:
    """List the queues, with size and latency."""
    found = admin.queues()
    if as_json:
        return print_json(found)
    headers = ["Queue", "Jobs", "Latency", "Workers", ""]
    print_table(headers, map(_queue_row, found), "There are no queues.")


def _queue_row(queue: "Queue") -> list[Cell]:
    warning = ""
    if queue.paused:
        warning = "paused"
    elif not queue.workers:
        warning = "no worker"
    return [
        queue.name,
        queue.size,
        format_duration(queue.latency),
        queue.workers,
        Styled(warning, "yellow"),
    ]


@operator_command(
    click.option(
        "--last",
        type=duration,
        default="1h",
        show_default=True,
        help="A period, such as 15m or 7d.",
    )
)
def metrics(admin: "Admin", last: float, as_json: bool) -> None:
    """Show each job's count, failures and times."""
    found = admin.metrics(last)
    if as_json:
        return print_json(found)
    rows: list[list[Cell]] = []
    for job in found:
        times = [
            "" if each is None else format_duration(each)
            for each in (job.mean, job.p50, job.p95, job.p99)
        ]
        rows.append([job.name, job.processed, job.failed, *times])
    headers = ["Job", "Processed", "Failed", "Mean", "p50", "p95", "p99"]
    print_table(headers, rows, "No job has ended in that time.")


@operator_command()
def doctor(admin: "Admin", as_json: bool) -> None:
    """Check Redis's settings, and find queues with no worker.

    Exits with 1 if it finds a problem, and with 0 if it finds only warnings.
    """
    findings = admin.doctor()
    if as_json:
        print_json(findings)
    else:
        rows = [
            (Styled(each.level, _LEVEL_COLOURS[each.level]), each.topic, each.text)
            for each in findings
        ]
        print_table(["", "", ""], rows)
    sys.exit(1 if any(each.level == "problem" for each in findings) else 0)
