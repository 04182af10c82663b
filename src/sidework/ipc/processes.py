"""What a supervisor and its workers both do to processes."""

import os
from contextlib import suppress

from ..core.version import VERSION


def set_title(tag: str, state: str) -> None:
    """Set what `ps` shows, in place of a command line that may hold secrets."""
    from setproctitle import setproctitle

    setproctitle(" ".join(filter(None, ["sidework", VERSION, tag, state])))


def kill_descendants(pid: int | None = None) -> None:
    """End what a cut-off job has started, or it would go on beside the job's next run."""
    import psutil

    with suppress(psutil.Error, OSError):  # Reading /proc takes a descriptor.
        for process in psutil.Process(pid or os.getpid()).children(recursive=True):
            with suppress(psutil.Error, OSError):
                process.kill()
