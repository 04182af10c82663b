"""Ends a worker whose supervisor has died while a job holds the GIL.

Nobody renews such a worker's lease, so its jobs start again elsewhere, and it must be gone by then. No Python code
can run to see to that, so the kernel does: SIGALRM ends the process, unless the interpreter keeps putting it off.
"""

import signal
from contextlib import suppress

_SECONDS = 16  # Well within a lease. It is also the number of SIGSTKFLT, which nothing else sends.
_PR_SET_PDEATHSIG = 1


def light_when_orphaned() -> None:
    """Have Linux signal the supervisor's death. The handler is C's `alarm`, and its argument the signal's number."""
    if (
        getattr(signal, "SIGSTKFLT", None) == _SECONDS
    ):  # On some processors, that number is USR1's or URG's.
        with suppress(ImportError):  # A Python that was built without libffi.
            import ctypes

            libc = ctypes.CDLL(None)
            libc.signal(_SECONDS, libc.alarm)
            libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SECONDS))


def renew() -> None:
    """Light it anew."""
    signal.alarm(_SECONDS)
