"""Ends the processes that a killed worker leaves behind, or they would go on beside their job's next run.

By then they have another parent, so they are known by a mark: a value of their own for a resource limit that
Linux no longer enforces. Unlike a variable, that passes through every fork and exec, whatever `env=` says. Unlike
a process group, it leaves them within reach of the terminal and of a signal to the pool.
"""

import os
import resource
import signal
import sys
from contextlib import suppress

_RLIMIT_LOCKS = 10


class Subprocesses:
    """All that a worker will start, and that those start in turn. It finds none except on Linux."""

    def __init__(self, worker: int) -> None:
        self._mark = (int.from_bytes(os.urandom(7)), resource.RLIM_INFINITY)
        if sys.platform == "linux":
            with suppress(OSError):
                resource.prlimit(worker, _RLIMIT_LOCKS, self._mark)

    def kill(self) -> None:
        """Spares those that have left our session, as a program that is meant to stay does."""
        killed: set[int] = set()
        while found := self._find() - killed:  # One may have forked meanwhile.
            killed |= found
            for pid in found:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)

    def _find(self) -> set[int]:
        found = set()
        if sys.platform == "linux":
            for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
                with suppress(OSError):
                    if (
                        os.getsid(pid) == os.getsid(0)
                        and resource.prlimit(pid, _RLIMIT_LOCKS) == self._mark
                    ):
                        found.add(pid)
        return found
