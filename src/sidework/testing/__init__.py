"""For an app's own tests: `Jobs` records and runs jobs with no Redis, and `Server` gives the app a real one."""

from .jobs import Jobs
from .record import Record
from .server import Server

__all__ = ["Jobs", "Record", "Server"]
