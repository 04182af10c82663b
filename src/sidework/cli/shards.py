"""`sidework shards`: shows or adds the shards of a Redis Cluster."""

from typing import TYPE_CHECKING

import click

from .common import confirm, operator_command, yes_option
from .output import print_json
from .tables import print_table

if TYPE_CHECKING:
    from ..admin import Admin


@operator_command(click.argument("count", type=int, required=False), yes_option)
def shards(admin: "Admin", count: int | None, yes: bool, as_json: bool) -> None:
    """Show a Cluster's shards, or raise their number to COUNT.

    Workers and producers adapt automatically. The number can never be lowered.
    """
    if count is not None:
        question = f"Raise the number of shards to {count}? This cannot be undone."
        confirm(lambda: question, yes, destructive=False)
    found = admin.shards() if count is None else admin.grow(count)
    if as_json:
        return print_json(found)
    rows = [(each.address, each.shards) for each in found]
    print_table(["Primary", "Shards"], [*rows, ("all", sum(each.shards for each in found))])
