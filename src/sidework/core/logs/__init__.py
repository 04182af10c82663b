"""Logging, through the standard `logging` module. An app that sets logging up keeps its set-up.

- `loggers`: sidework's two loggers.
- `setup`: sets logging up in a process, and opens the log file.
- `output`: the handler that writes to standard output.
- `relay`: calls the app's own handlers on a thread.
- `formats` and `masking`: the text of a line, and the secrets that are removed from it.
- `buffer`, `writers` and `streams`: keep a blocked output from holding up jobs.
"""

from .loggers import enable, job_log, log
from .output import drain, dropped_notice, flush, log_job, open_output, warn_directly
from .relay import handlers_block, relayed
from .setup import configure, reopen, tag_records, write_to

__all__ = [
    "configure",
    "drain",
    "dropped_notice",
    "enable",
    "flush",
    "handlers_block",
    "job_log",
    "log",
    "log_job",
    "open_output",
    "relayed",
    "reopen",
    "tag_records",
    "warn_directly",
    "write_to",
]
