"""`sidework periodic`: lists the periodic calls, or enqueues one now."""

from typing import TYPE_CHECKING

import click

from ..core.errors import Error
from .common import operator_command
from .output import Styled, format_call, print_json, relative_time, report
from .tables import Cell, print_table

if TYPE_CHECKING:
    from ..admin import Admin, PeriodicCall


@operator_command(
    click.option("--run", metavar="NAME|ID", help="Enqueue this call now instead of listing.")
)
def periodic(admin: "Admin", run: str | None, as_json: bool) -> None:
    """List the periodic calls, with their last and next run."""
    calls = admin.periodic()
    if run is not None:
        handle = admin.run_periodic(_resolve_id(run, calls))
        report({"id": handle.id, "duplicate": handle.duplicate}, as_json, handle.id)
    elif as_json:
        print_json(calls)
    else:
        headers = ["Job", "Schedule", "Last", "Next"]
        print_table(headers, map(_row, calls), "No worker has a periodic call.")


def _resolve_id(name_or_id: str, calls: list["PeriodicCall"]) -> str:
    """Return the id of the job's only periodic call, or the argument if it names no job."""
    # Ids that differ only after the space are versions of the same call.
    ids = {call.id.partition(" ")[0]: call.id for call in calls if call.job.name == name_or_id}
    if len(ids) > 1:
        raise Error(
            f"{name_or_id} has {len(ids)} periodic calls. "
            "Pass the id of one, from: sidework periodic --json"
        )
    return next(iter(ids.values()), name_or_id)


def _row(call: "PeriodicCall") -> list[Cell]:
    next_run = relative_time(call.next_at) if call.next_at else Styled("no worker", "yellow")
    return [format_call(call.job), call.schedule, relative_time(call.last_at), next_run]
