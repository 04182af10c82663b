"""The signals of `sidework run`. The supervisor acts on them, whichever process they reach."""

import signal

from .commands import WorkerCommand

_COMMAND_BY_NAME = {
    "SIGTERM": WorkerCommand.STOP,
    "SIGINT": WorkerCommand.INTERRUPT,
    "SIGTSTP": WorkerCommand.QUIET,
    "SIGUSR1": WorkerCommand.QUIET,
    "SIGQUIT": WorkerCommand.DRAIN,
    "SIGTTIN": WorkerCommand.DUMP_STACKS,
    "SIGUSR2": WorkerCommand.REOPEN_LOG,
    "SIGHUP": WorkerCommand.RESTART,
}
# The command for each signal number that this platform has.
SIGNALS = {
    getattr(signal, name): command
    for name, command in _COMMAND_BY_NAME.items()
    if hasattr(signal, name)
}
# Makes a worker write its threads' stacks, which it can do without the GIL.
DUMP_SIGNAL = getattr(signal, "SIGVTALRM", signal.SIGTERM)


def forward_signals(fd: int, *other_signals: int) -> None:
    """Make each signal only write its number to the pipe `fd`, and unblock any that are pending."""
    signal.set_wakeup_fd(fd, warn_on_full_buffer=False)
    for number in (*SIGNALS, *other_signals):
        # Not SIG_IGN, which a job's subprocess would inherit.
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)


def resume_forwarding(fd: int) -> None:
    """Forward signals again after app code that may have reset them, keeping the app's handlers."""
    handlers = {number: signal.getsignal(number) for number in SIGNALS}
    forward_signals(fd)
    for number, handler in handlers.items():
        if callable(handler) and handler is not signal.default_int_handler:
            signal.signal(number, handler)
