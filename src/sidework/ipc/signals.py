"""The signals that `sidework run` obeys. The supervisor acts on them, whichever of its processes they reach."""

import signal

SIGNALS = {
    getattr(signal, name): order
    for name, order in {
        "SIGTERM": "stop",
        "SIGINT": "interrupt",
        "SIGTSTP": "quiet",
        "SIGUSR1": "quiet",
        "SIGQUIT": "drain",
        "SIGTTIN": "dump",
        "SIGUSR2": "reopen",
        "SIGHUP": "restart",
    }.items()
    if hasattr(signal, name)
}
# Makes a worker write out its threads' stacks without the GIL.
DUMP_SIGNAL = getattr(signal, "SIGVTALRM", signal.SIGTERM)


def forward_signals(fd: int, *others: int) -> None:
    """Have each signal do nothing but write its number to a pipe, starting with those that were held back."""
    signal.set_wakeup_fd(fd, warn_on_full_buffer=False)
    for number in (*SIGNALS, *others):
        signal.signal(
            number, lambda *_: None
        )  # Not SIG_IGN, which a job's subprocess would inherit.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)


def resume_forwarding(fd: int) -> None:
    """Forward signals again after code that may have reset them. Its own handlers stay."""
    own = {number: signal.getsignal(number) for number in SIGNALS}
    forward_signals(fd)
    for number, handler in own.items():
        if callable(handler) and handler is not signal.default_int_handler:
            signal.signal(number, handler)
