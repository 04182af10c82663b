"""The commands that a worker can be given."""

from enum import StrEnum


class WorkerCommand(StrEnum):
    """A request to a worker, from a signal, the supervisor or a program that embeds it."""

    QUIET = "quiet"  # Take no more jobs, and stay alive.
    DRAIN = "drain"  # Run the jobs that are in the queues now, then exit.
    RETIRE = "retire"  # Take no more jobs, and exit when the running ones end, however late.
    STOP = "stop"  # Take no more jobs, and exit within the shutdown timeout.
    STOP_NOW = "hurry"  # Interrupt the running jobs and exit.
    DUMP_STACKS = "dump"  # Log the stack of every thread.

    # The worker process handles these itself. They never reach its launcher.
    START = "go"  # Every command sent during boot has arrived, so start to take jobs.
    REOPEN_LOG = "reopen"  # Open the log file again after a rotation.

    # The supervisor handles these itself. They never reach a worker.
    INTERRUPT = "interrupt"  # Ctrl-C: STOP the first time, and STOP_NOW the second.
    RESTART = "restart"  # Replace the workers one at a time.
