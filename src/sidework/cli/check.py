"""`sidework check`: checks that new code can run the jobs that are in Redis."""

import sys
from contextlib import redirect_stdout

import click

from ..core.errors import Error
from ..core.humanize import counted
from .common import StrictCommand, complete_queue, hide_password, json_option
from .output import print_json, progress_bar, say
from .tables import print_table


@click.command(cls=StrictCommand)
@click.argument("app", metavar="MODULE:APP")
@click.option(
    "-q",
    "--queue",
    "queues",
    multiple=True,
    metavar="NAME",
    shell_complete=complete_queue,
    help="A queue to check; repeat for more.  [default: all]",
)
@click.option("--dead", is_flag=True, help="Check dead jobs too.")
@click.option("--url", metavar="URL", help="The Redis URL.  [default: the app's]")
@json_option
def check(app: str, queues: tuple[str, ...], dead: bool, url: str | None, as_json: bool) -> None:
    """Check that an app can run the jobs waiting in Redis.

    Exits with 1 if the app does not know a job's name, or no longer accepts its arguments.
    """
    from ..admin import Admin
    from ..worker.loading import explain_failure, load_app

    hide_password(url)
    try:
        with redirect_stdout(sys.stderr):
            loaded = load_app(app)
    except Exception as error:
        raise Error(explain_failure(error)) from None
    admin = loaded.admin if url is None else Admin(url, loaded.definitions)
    with progress_bar("Checking") as progress:
        misfits = admin.check(queues=queues or None, dead=dead, progress=progress)
    if as_json:
        print_json(misfits)
    else:
        headers = ["Job", "Jobs", "In", "Queue", "Problem", "Example"]
        rows = [
            (each.name, each.count, " ".join(each.states), each.queue, each.problem, each.example)
            for each in misfits
        ]
        print_table(headers, rows, f"{app} can run every waiting job.")
    if misfits:
        say(f"{app} could not run {counted(sum(each.count for each in misfits), 'job')}.", err=True)
        sys.exit(1)
