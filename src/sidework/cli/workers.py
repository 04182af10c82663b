"""The commands on workers: seeing them, giving them orders, and keeping them from a queue."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from ..core.errors import Error, suggest
from ..core.humanize import counted
from ..core.naming import some
from .common import confirm, operator_command, queue_names, yes_option
from .output import about, call_of, print_json, relative, report, say
from .tables import Cell, print_table

if TYPE_CHECKING:
    from ..admin import Admin, Entry, Process

_queue = click.argument("queue", shell_complete=queue_names)
_which = click.argument("which", nargs=-1, metavar="[IDENTITY|HOST|TAG]...")


@operator_command()
def ps(admin: "Admin", as_json: bool) -> None:
    """List the worker processes and their running jobs."""
    found = admin.processes()
    if as_json:
        return print_json(found)
    headers = ["Identity", "Tag", "State", "Busy", "Queues", "Memory", "Started"]
    print_table(headers, map(_process_row, found), "No worker is running.")
    if jobs := [job for process in found for job in process.jobs]:
        say("")
        rows = [
            (job.id, call_of(job), job.queue, relative(job.at), _progress(job), job.worker)
            for job in jobs
        ]
        print_table(["Id", "Job", "Queue", "Started", "Progress", "Worker"], rows)


def _process_row(each: "Process") -> list[Cell]:
    state = ("silent", "red") if each.silent else ("quiet", "yellow") if each.quiet else "working"
    busy, memory = f"{each.busy} of {each.concurrency}", f"{each.rss / 2**20:,.0f} MB"
    return [
        each.identity,
        each.tag,
        state,
        busy,
        " ".join(each.queues),
        memory,
        relative(each.started_at),
    ]


def _progress(job: "Entry") -> str:
    return " of ".join(f"{number:,.10g}" for number in job.progress or () if number is not None)


@operator_command(_which, yes_option)
def quiet(admin: "Admin", which: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Have workers take no more jobs.

    With none named, it tells all of sidework's. A quiet worker stays so until it is restarted.
    """
    _order(admin, which, "go quiet", admin.quiet, yes, as_json)


@operator_command(
    _which, click.option("--drain", is_flag=True, help="First run what is queued now."), yes_option
)
def stop(admin: "Admin", which: tuple[str, ...], drain: bool, yes: bool, as_json: bool) -> None:
    """Have workers finish their jobs and exit.

    With none named, it tells all of sidework's.
    """
    _order(
        admin,
        which,
        "drain" if drain else "stop",
        lambda chosen: admin.stop(chosen, drain=drain),
        yes,
        as_json,
    )


@operator_command(_which)
def dump(admin: "Admin", which: tuple[str, ...], as_json: bool) -> None:
    """Have workers log the stack of every running job."""
    _order(admin, which, "log their stacks", admin.dump, True, as_json)


def _order(
    admin: "Admin",
    which: tuple[str, ...],
    verb: str,
    send: Callable[[list[str]], list[str]],
    yes: bool,
    as_json: bool,
) -> None:
    fleet = admin.processes(jobs=False)
    chosen = [each.identity for each in fleet if each.ours and not which]
    for name in which:
        named = [
            p.identity
            for p in fleet
            if name == p.identity or (name and p.ours and name in (p.hostname, p.tag))
        ]
        if not named:
            raise Error(
                f"No worker has the identity, host or tag {name!r}. See them with: sidework ps"
            )
        chosen += named
    chosen = list(dict.fromkeys(chosen))
    workers, names = counted(len(chosen), "worker"), some(chosen)
    if chosen and not which:
        confirm(lambda: f"{names}: Tell all {workers} to {verb}?", yes, destroys=False)
    told = send(chosen)
    report(
        told,
        as_json,
        about(names, f"Told {workers} to {verb}.") if told else "No worker is running.",
    )


@operator_command(_queue, click.option("--new", is_flag=True, help="The queue has had no job yet."))
def pause(admin: "Admin", queue: str, new: bool, as_json: bool) -> None:
    """Have sidework's workers take nothing from a queue."""
    known = [each.name for each in admin.queues()]
    admin.pause(queue, new=new)
    if known and queue not in known and not new:
        say(
            f"The queue {queue} has had no job and has no worker. {suggest(queue, known[:50])}",
            err=True,
        )
    if any(
        each.taking and not each.ours and queue in each.queues
        for each in admin.processes(jobs=False)
    ):
        say(
            f"Sidekiq serves {queue} too, and its open-source edition ignores a pause. Quiet its processes.",
            err=True,
        )
    report({"queue": queue, "paused": True}, as_json, f"Paused {queue}.")


@operator_command(_queue)
def resume(admin: "Admin", queue: str, as_json: bool) -> None:
    """Undo pause."""
    known = {each.name: each.paused for each in admin.queues()}
    if queue not in known and (paused := [name for name in known if known[name]]):
        raise Error(f"There is no queue {queue!r}. {suggest(queue, paused)}")
    admin.resume(queue)
    sentence = f"Resumed {queue}." if known.get(queue) else f"The queue {queue} was not paused."
    report({"queue": queue, "paused": False}, as_json, sentence)
