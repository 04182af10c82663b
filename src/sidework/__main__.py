"""`sidework` and `python -m sidework`."""

import signal
import sys

from .ipc.signals import SIGNALS


def main() -> None:
    if sys.argv[1:2] == ["run"] and sys.platform != "win32":
        # A signal that comes while the supervisor loads is kept for it, and not lost or fatal.
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    from .cli import sidework

    sidework(prog_name="sidework")


if __name__ == "__main__":
    main()
