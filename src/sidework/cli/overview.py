"""The commands that show the whole: stats, queues, metrics, doctor."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from ..core.errors import Unavailable
from ..core.humanize import span
from .common import duration, operator_command, refuse_ignored
from .output import fields_of, print_json, report, say
from .tables import Cell, print_table, table

if TYPE_CHECKING:
    from ..admin import Admin, Stats

_LEVELS = {"ok": "green", "unknown": "bright_black", "warning": "yellow", "problem": "red"}


@operator_command(
    click.option("-w", "--watch", is_flag=True, help="Show them anew every second, until Ctrl-C."),
    click.option(
        "--days", type=click.IntRange(1), metavar="N", help="Add the counts of the last N days."
    ),
)
def stats(admin: "Admin", watch: bool, days: int | None, as_json: bool) -> None:
    """Show how many jobs are in each state."""
    if watch:
        refuse_ignored("with --watch", "days")
        with suppress(KeyboardInterrupt):
            _redraw(admin) if sys.stdout.isatty() and not as_json else _log(admin, as_json)
        return
    totals, history = admin.stats(), admin.history(days) if days else None
    if as_json:
        return print_json(_flat(totals) | ({"history": history} if history else {}))
    print_table(["", ""], _rows(_flat(totals)))
    if history:
        say("")
        print_table(
            ["Day (UTC)", "Processed", "Failed"],
            [(str(d.date), d.processed, d.failed) for d in history],
        )


def _flat(totals: "Stats") -> dict[str, Any]:
    fields = fields_of(totals)
    others = {
        state: count
        for state, count in fields.pop("states").items()
        if state not in ("queued", "running")
    }
    return {"enqueued": totals.enqueued, **others, **fields}


def _rows(fields: dict[str, Any]) -> list[tuple[Cell, Cell]]:
    return [(name, span(value) if name == "latency" else value) for name, value in fields.items()]


def _readings(admin: "Admin") -> Iterator[dict[str, Any] | Unavailable]:
    """One a second. Only an outage at the start ends them."""
    totals, read_at = admin.stats(), time.monotonic()
    yield _flat(totals) | {"per_second": 0}
    while True:
        time.sleep(1)
        earlier, since = totals, read_at
        try:
            totals, read_at = admin.stats(), time.monotonic()
        except Unavailable as error:
            yield error
        else:
            yield _flat(totals) | {
                "per_second": round(
                    max(totals.processed - earlier.processed, 0) / (read_at - since)
                )
            }


def _redraw(admin: "Admin") -> None:
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as live:
        for reading in _readings(admin):
            rows = _rows(reading) if isinstance(reading, dict) else [((str(reading), "red"), "")]
            live.update(Text.from_ansi(table(["", ""], rows)), refresh=True)


def _log(admin: "Admin", as_json: bool) -> None:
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
    rows = [
        (
            q.name,
            q.size,
            span(q.latency),
            q.workers,
            ("paused" if q.paused else "no worker" * (not q.workers), "yellow"),
        )
        for q in found
    ]
    print_table(["Queue", "Jobs", "Latency", "Workers", ""], rows, "There are no queues.")


@operator_command(
    click.option(
        "--last", type=duration, default="1h", show_default=True, help="Such as 15m or 7d."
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
            "" if each is None else span(each) for each in (job.mean, job.p50, job.p95, job.p99)
        ]
        rows.append([job.name, job.processed, job.failed, *times])
    print_table(
        ["Job", "Processed", "Failed", "Mean", "p50", "p95", "p99"],
        rows,
        "No job has ended in that time.",
    )


@operator_command()
def doctor(admin: "Admin", as_json: bool) -> None:
    """Check the server's settings, and look for unserved queues.

    It exits with 1 if it finds a problem, and with 0 for warnings.
    """
    findings = admin.doctor()
    rows = [((each.level, _LEVELS[each.level]), each.topic, each.text) for each in findings]
    print_json(findings) if as_json else print_table(["", "", ""], rows)
    sys.exit(int(any(each.level == "problem" for each in findings)))
