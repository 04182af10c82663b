"""The two loggers that sidework writes to."""

import logging

from ..run import CURRENT

JOB_LOGGER = "sidework.job"

log = logging.getLogger("sidework")
job_log = logging.getLogger(JOB_LOGGER)  # One line for each attempt that ends.

DROPPED_MESSAGE = "%d log lines were dropped, because the log was blocked or could not be written"


def enable() -> None:
    """Enable both loggers, since `dictConfig` disables existing loggers that it does not name."""
    log.disabled = False
    job_log.disabled = False


def is_error_in_job(record: logging.LogRecord) -> bool:
    """Return whether the record is an error that is being logged in a job's context."""
    return record.levelno >= logging.ERROR and CURRENT.get() is not None
