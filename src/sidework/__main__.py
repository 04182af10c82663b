"""The entry point of `sidework` and `python -m sidework`."""

import signal
import sys

from .ipc.signals import SIGNALS


def main() -> None:
    """Run the command line."""
    if sys.argv[1:2] == ["run"] and sys.platform != "win32":
        # Keep signals pending until the supervisor has installed its handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    from .cli import sidework

    sidework(prog_name="sidework")


if __name__ == "__main__":
    main()
