"""The commands for limits and unique keys: limits, unlock."""

from typing import TYPE_CHECKING

import click

from ..core.errors import Error
from ..core.humanize import counted, format_duration
from .common import count_option, operator_command, refuse_ignored
from .output import print_json, report
from .tables import Cell, print_table

if TYPE_CHECKING:
    from ..admin import Admin, Limit

_KEYS_SHOWN = 10


@operator_command()
def limits(admin: "Admin", as_json: bool) -> None:
    """List the limits, and how many jobs use and wait for each."""
    found = admin.limits()
    if as_json:
        return print_json(found)
    rows = [row for limit in found for row in _limit_rows(limit)]
    print_table(["Limit", "Allows", "Key", "Used", "Waiting"], rows, "No worker has a limit.")


def _limit_rows(limit: "Limit") -> list[list[Cell]]:
    period = f"in {format_duration(limit.per)}" if limit.per else "at once"
    allows = f"{limit.size:,} {period}"
    if not limit.keys:
        return [[limit.name, allows, "", 0, 0]]
    busiest = limit.keys[:_KEYS_SHOWN]
    return [[limit.name, allows, usage.key, usage.used, usage.waiting] for usage in busiest]


@operator_command(click.argument("ids", nargs=-1, metavar="[ID]..."), count_option)
def unlock(admin: "Admin", ids: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Free the unique keys of jobs, or list the jobs that hold one.

    The jobs stay where they are, and a duplicate of each can then be enqueued.
    """
    if not ids:
        locks = admin.locks(limit)
        if as_json:
            return print_json(locks)
        return print_table(["Id"], [[id] for id in locks.holders], "No key is held.")
    refuse_ignored("when ids are given", "limit")
    freed = [id for id in dict.fromkeys(ids) if admin.unlock(id)]
    report(freed, as_json, f"Freed {counted(len(freed), 'key')}.")
    if missed := [id for id in ids if id not in freed]:
        raise Error(
            f"No unique key is held by {', '.join(missed)}. See the holders with: sidework unlock"
        )
