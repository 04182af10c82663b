"""The commands on batches, periodic calls, limits and unique locks."""

from typing import TYPE_CHECKING

import click

from ..core.errors import Error
from ..core.humanize import counted, span
from .common import confirm, operator_command, refuse_ignored, yes_option
from .output import about, call_of, print_json, relative, report, say
from .tables import Cell, print_table

if TYPE_CHECKING:
    from ..admin import Admin, Limit

_count = click.option(
    "-n", "--limit", type=click.IntRange(1), default=25, metavar="N", help="How many to list."
)


@operator_command(
    _count, click.option("--cancel", metavar="ID", help="Cancel this one instead."), yes_option
)
def batches(admin: "Admin", limit: int, cancel: str | None, yes: bool, as_json: bool) -> None:
    """List the batches and chains that have not ended."""
    if cancel is not None:
        refuse_ignored("with --cancel", "limit")
        batch = admin.batch(cancel)
        name = f"{batch.description!r} ({cancel})" if batch.description else cancel
        if batch.state != "unknown":
            pending = counted(batch.pending, "pending job")
            confirm(lambda: f"Cancel the batch {name} and its {pending}?", yes, destroys=True)
        status = admin.cancel_batch(cancel)
        return report(status, as_json, about(name, f"The batch is {status.state}."))
    found = admin.batches(limit)
    if as_json:
        return print_json(found)
    rows = [
        (
            b.id,
            b.description,
            b.state,
            f"{b.stage} of {b.stages}" * bool(b.stages),
            b.total,
            b.succeeded,
            b.pending,
            b.dead,
        )
        for b in found.entries
    ]
    headers = ["Id", "Description", "State", "Stage", "Jobs", "Succeeded", "Pending", "Dead"]
    print_table(headers, rows, "No batch or chain is under way.")
    if found.total > len(rows):
        say(f"These are the newest {len(rows):,} of {found.total:,}.", err=True)


@operator_command(click.option("--run", metavar="NAME|ID", help="Enqueue this one now instead."))
def periodic(admin: "Admin", run: str | None, as_json: bool) -> None:
    """List the periodic calls, with their last and next run."""
    calls = admin.periodic()
    if run is not None:
        named = {call.id.partition(" ")[0]: call.id for call in calls if call.job.name == run}
        if len(named) > 1:
            raise Error(
                f"{run} has {len(named)} periodic calls. Give the id of one, from: sidework periodic --json"
            )
        handle = admin.run_periodic(next(iter(named.values()), run))
        return report({"id": handle.id, "duplicate": handle.duplicate}, as_json, handle.id)
    if as_json:
        return print_json(calls)
    rows: list[list[Cell]] = [
        [
            call_of(each.job),
            each.schedule,
            relative(each.last_at),
            relative(each.next_at) or ("no worker", "yellow"),
        ]
        for each in calls
    ]
    print_table(["Job", "Schedule", "Last", "Next"], rows, "No worker has a periodic call.")


@operator_command()
def limits(admin: "Admin", as_json: bool) -> None:
    """List the limits, and how many jobs use and wait for each."""
    found = admin.limits()
    if as_json:
        return print_json(found)
    rows = [row for limit in found for row in _limit_rows(limit)]
    print_table(["Limit", "Allows", "Key", "Used", "Waiting"], rows, "No worker has a limit.")


def _limit_rows(limit: "Limit") -> list[list[Cell]]:
    allows = f"{limit.size:,} in {span(limit.per)}" if limit.per else f"{limit.size:,} at once"
    busiest = [(usage.key, usage.used, usage.waiting) for usage in limit.keys[:10]]
    return [[limit.name, allows, *usage] for usage in busiest or [("", 0, 0)]]


@operator_command(click.argument("ids", nargs=-1, metavar="[ID]..."), _count)
def unlock(admin: "Admin", ids: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Free the unique keys that these jobs hold. With no id, list the holders.

    The jobs stay where they are, and an equal one can be enqueued beside each.
    """
    if not ids:
        locks = admin.locks(limit)
        return (
            print_json(locks)
            if as_json
            else print_table(["Id"], [[id] for id in locks.holders], "No key is held.")
        )
    refuse_ignored("when ids are given", "limit")
    freed = [id for id in dict.fromkeys(ids) if admin.unlock(id)]
    report(freed, as_json, f"Freed {counted(len(freed), 'key')}.")
    if missed := [id for id in ids if id not in freed]:
        raise Error(
            f"No unique key is held by {', '.join(missed)}. See the holders with: sidework unlock"
        )
