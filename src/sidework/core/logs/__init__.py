"""Logging, through the standard `logging` module. An app that sets logging up keeps its set-up.

- `loggers`: sidework's two loggers.
- `setup`: sets logging up in a process, and opens the log file.
- `output`: the handler that writes to standard output.
- `relay`: calls the app's own handlers on a thread.
- `formats` and `masking`: the text of a line, and the secrets that are removed from it.
- `buffer`, `writers` and `streams`: keep a blocked output from holding up jobs.
"""

from .loggers import enable as enable
from .loggers import job_log as job_log
from .loggers import log as log
from .output import drain as drain
from .output import dropped_notice as dropped_notice
from .output import flush as flush
from .output import log_job as log_job
from .output import open_output as open_output
from .output import warn_directly as warn_directly
from .relay import handlers_block as handlers_block
from .relay import relayed as relayed
from .setup import configure as configure
from .setup import reopen as reopen
from .setup import tag_records as tag_records
from .setup import write_to as write_to
