"""Ends a worker whose supervisor has died while a job holds the GIL.

Nobody renews such a worker's lease, so its jobs start again elsewhere, and it must be gone by
then. No Python code can run to ensure that, so the kernel does it: SIGALRM ends the process,
unless the interpreter keeps postponing the alarm.
"""

import signal
from contextlib import suppress

_SECONDS = 16  # Well within a lease. It is also the number of SIGSTKFLT, which nothing else sends.
_PR_SET_PDEATHSIG = 1


def arm() -> None:
    """Have Linux start the alarm when the supervisor dies.

    The kernel then sends signal 16. Its handler is C's `alarm`, which takes the signal's number as
    its seconds.
    """
    # On some processors, that number belongs to SIGUSR1 or SIGURG.
    if getattr(signal, "SIGSTKFLT", None) != _SECONDS:
        return
    with suppress(ImportError):  # Python can be built without ctypes.
        import ctypes

        libc = ctypes.CDLL(None)
        libc.signal(_SECONDS, libc.alarm)
        libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SECONDS))


def postpone() -> None:
    """Restart the alarm with its full delay."""
    signal.alarm(_SECONDS)
