"""The commands that show and control workers: ps, quiet, stop, dump, pause, resume."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import click

from ..core.errors import Error, suggest
from ..core.humanize import counted, first_few
from .common import complete_queue, confirm, operator_command, yes_option
from .output import Styled, format_call, print_json, relative_time, report, say, with_target
from .tables import Cell, print_table

if TYPE_CHECKING:
    from ..admin import Admin, Entry, Process

_queue = click.argument("queue", shell_complete=complete_queue)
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
            (job.id, format_call(job), job.queue, relative_time(job.at), _progress(job), job.worker)
            for job in jobs
        ]
        print_table(["Id", "Job", "Queue", "Started", "Progress", "Worker"], rows)


def _process_row(process: "Process") -> list[Cell]:
    state: Cell = "working"
    if process.silent:
        state = Styled("silent", "red")
    elif process.quiet:
        state = Styled("quiet", "yellow")
    busy = f"{process.busy} of {process.concurrency}"
    memory = f"{process.rss / 2**20:,.0f} MB"
    started = relative_time(process.started_at)
    return [process.identity, process.tag, state, busy, " ".join(process.queues), memory, started]


def _progress(job: "Entry") -> str:
    return " of ".join(f"{number:,.10g}" for number in job.progress or () if number is not None)


@operator_command(_which, yes_option)
def quiet(admin: "Admin", which: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Tell workers to stop fetching jobs.

    By default, it applies to all sidework workers. A worker stays quiet until it is restarted.
    """
    _signal_workers(admin, which, "go quiet", admin.quiet, yes, as_json)


@operator_command(
    _which,
    click.option("--drain", is_flag=True, help="First run the jobs that are queued now."),
    yes_option,
)
def stop(admin: "Admin", which: tuple[str, ...], drain: bool, yes: bool, as_json: bool) -> None:
    """Tell workers to finish their running jobs and exit.

    By default, it applies to all sidework workers.
    """
    verb = "drain" if drain else "stop"
    _signal_workers(admin, which, verb, partial(admin.stop, drain=drain), yes, as_json)


@operator_command(_which)
def dump(admin: "Admin", which: tuple[str, ...], as_json: bool) -> None:
    """Tell workers to log the stack of every running job."""
    _signal_workers(admin, which, "log their stacks", admin.dump, True, as_json)


def _signal_workers(
    admin: "Admin",
    which: tuple[str, ...],
    verb: str,
    send: Callable[[list[str]], list[str]],
    yes: bool,
    as_json: bool,
) -> None:
    """Call `send` with the identities of the workers that `which` names, or else of all."""
    processes = admin.processes(jobs=False)
    if which:
        matches = [identity for name in which for identity in _identities(name, processes)]
        chosen = list(dict.fromkeys(matches))
    else:
        chosen = [process.identity for process in processes if process.ours]
    workers, names = counted(len(chosen), "worker"), first_few(chosen)
    if chosen and not which:
        confirm(lambda: f"{names}: Tell all {workers} to {verb}?", yes, destructive=False)
    told = send(chosen)
    sentence = with_target(names, f"Told {workers} to {verb}.") if told else "No worker is running."
    report(told, as_json, sentence)


def _identities(name: str, processes: list["Process"]) -> list[str]:
    """Return the workers with this identity, host or tag. Sidekiq's match only by identity."""
    found = [
        process.identity
        for process in processes
        if name == process.identity
        or (name and process.ours and name in (process.hostname, process.tag))
    ]
    if not found:
        raise Error(f"No worker has the identity, host or tag {name!r}. See them with: sidework ps")
    return found


@operator_command(_queue, click.option("--new", is_flag=True, help="The queue has had no job yet."))
def pause(admin: "Admin", queue: str, new: bool, as_json: bool) -> None:
    """Stop sidework's workers from fetching jobs from a queue."""
    known = [each.name for each in admin.queues()]
    admin.pause(queue, new=new)
    if known and queue not in known and not new:
        hint = suggest(queue, known[:50])
        say(f"The queue {queue} has had no job and has no worker. {hint}", err=True)
    processes = admin.processes(jobs=False)
    if any(each.taking and not each.ours and queue in each.queues for each in processes):
        say(
            f"Sidekiq serves {queue} too, and its open-source edition ignores a pause. "
            "Quiet its processes.",
            err=True,
        )
    report({"queue": queue, "paused": True}, as_json, f"Paused {queue}.")


@operator_command(_queue)
def resume(admin: "Admin", queue: str, as_json: bool) -> None:
    """Resume a paused queue."""
    known = {each.name: each.paused for each in admin.queues()}
    paused = [name for name, is_paused in known.items() if is_paused]
    if queue not in known and paused:
        raise Error(f"There is no queue {queue!r}. {suggest(queue, paused)}")
    admin.resume(queue)
    sentence = f"Resumed {queue}." if known.get(queue) else f"The queue {queue} was not paused."
    report({"queue": queue, "paused": False}, as_json, sentence)
