"""`sidework` and `python -m sidework`."""

import signal
import sys


def main() -> None:
    if sys.argv[1:2] == ["run"] and sys.platform != "win32":
        # A signal that comes while the supervisor loads is kept for it, and not lost or fatal.
        held = ("TERM", "INT", "TSTP", "USR1", "QUIT", "TTIN", "USR2", "HUP")
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.Signals[f"SIG{name}"] for name in held])
    from .cli import sidework

    sidework(prog_name="sidework")


if __name__ == "__main__":
    main()
