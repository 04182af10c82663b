"""Helpers for testing an app's jobs.

`Jobs` records and runs jobs in memory, with no Redis. `Server` gives the app a real server.
"""

from .jobs import Jobs
from .record import Record
from .server import Server

__all__ = ["Jobs", "Record", "Server"]
