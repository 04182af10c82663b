"""Operations on processes that both the supervisor and its workers need."""

import os
from contextlib import suppress

from ..core.version import VERSION


def set_title(tag: str, state: str) -> None:
    """Set the title that `ps` shows, replacing a command line that may contain secrets."""
    from setproctitle import setproctitle

    setproctitle(" ".join(part for part in ("sidework", VERSION, tag, state) if part))


def kill_descendants(pid: int | None = None) -> None:
    """Kill all descendants of a process, by default this one.

    The subprocesses of an interrupted job would otherwise run on beside its next attempt.
    """
    import psutil

    with suppress(psutil.Error, OSError):  # Reading /proc needs a free file descriptor.
        for process in psutil.Process(pid or os.getpid()).children(recursive=True):
            with suppress(psutil.Error, OSError):
                process.kill()
