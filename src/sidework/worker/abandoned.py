"""Keeps a job from ending after its worker's last acknowledgement.

Such an end would be logged and would call the hooks, but would not be stored, so the job would
run again. The supervisor requeues an abandoned job once the process is gone.
"""

from time import sleep

from ..core.run import Run

_abandoned: set[int] = set()  # The `id` of each run.


def abandon(run: Run) -> None:
    """Leave a job to the supervisor, unless it has begun to end. The process must exit soon."""
    _abandoned.add(id(run))
    if run.elapsed:  # The job sets this before it looks at the set, so one of us sees the other.
        _abandoned.discard(id(run))


def is_abandoned(run: Run) -> bool:
    return id(run) in _abandoned


def wait_if_abandoned(run: Run) -> None:
    """Block an abandoned job until the process exits. Call it once `run.elapsed` is set."""
    while id(run) in _abandoned:
        sleep(0.05)
