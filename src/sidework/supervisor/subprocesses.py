"""Kills the processes that a dead worker leaves, which would run beside their job's next attempt.

By then they have another parent, so they are recognized by a marker: a random value for a resource
limit that Linux no longer enforces. Unlike an environment variable, it survives every fork and
exec, whatever `env=` says. Unlike a new process group, it leaves them within reach of the terminal
and of a signal to the pool.
"""

import os
import resource
import signal
import sys
from contextlib import suppress

_RLIMIT_LOCKS = 10


class Subprocesses:
    """All the descendants that a worker will have. They can be found only on Linux."""

    def __init__(self, worker_pid: int) -> None:
        self._marker = (int.from_bytes(os.urandom(7)), resource.RLIM_INFINITY)
        if sys.platform == "linux":
            with suppress(OSError):
                resource.prlimit(worker_pid, _RLIMIT_LOCKS, self._marker)

    def kill(self) -> None:
        """Kill them, except those that have left our session, as a daemon does."""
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
                    in_our_session = os.getsid(pid) == os.getsid(0)
                    if in_our_session and resource.prlimit(pid, _RLIMIT_LOCKS) == self._marker:
                        found.add(pid)
        return found
