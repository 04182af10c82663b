"""`sidework batches`: lists or cancels batches and chains."""

from typing import TYPE_CHECKING

import click

from ..core.humanize import counted
from .common import confirm, count_option, operator_command, refuse_ignored, yes_option
from .output import print_json, report, say, with_target
from .tables import Cell, print_table

if TYPE_CHECKING:
    from ..admin import Admin
    from ..features.batches.status import BatchStatus

_HEADERS = ["Id", "Description", "State", "Stage", "Jobs", "Succeeded", "Pending", "Dead"]


@operator_command(
    count_option,
    click.option("--cancel", metavar="ID", help="Cancel this batch instead of listing."),
    yes_option,
)
def batches(admin: "Admin", limit: int, cancel: str | None, yes: bool, as_json: bool) -> None:
    """List the batches and chains that have not ended."""
    if cancel is not None:
        refuse_ignored("with --cancel", "limit")
        return _cancel(admin, cancel, yes, as_json)
    found = admin.batches(limit)
    if as_json:
        return print_json(found)
    rows = [_row(batch) for batch in found.entries]
    print_table(_HEADERS, rows, "No batch or chain is in progress.")
    if found.total > len(rows):
        say(f"These are the newest {len(rows):,} of {found.total:,}.", err=True)


def _cancel(admin: "Admin", id: str, yes: bool, as_json: bool) -> None:
    batch = admin.batch(id)
    name = f"{batch.description!r} ({id})" if batch.description else id
    if batch.state != "unknown":
        pending = counted(batch.pending, "pending job")
        confirm(lambda: f"Cancel the batch {name} and its {pending}?", yes, destructive=True)
    status = admin.cancel_batch(id)
    report(status, as_json, with_target(name, f"The batch is {status.state}."))


def _row(batch: "BatchStatus") -> list[Cell]:
    stage = f"{batch.stage} of {batch.stages}" if batch.stages else ""
    counts = [batch.total, batch.succeeded, batch.pending, batch.dead]
    return [batch.id, batch.description, batch.state, stage, *counts]
