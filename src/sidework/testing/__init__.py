"""Helpers for testing an app's jobs.

`Jobs` records and runs jobs in memory, with no Redis. `Server` starts a real server for the app.
"""

from .jobs import Jobs
from .record import Record
from .server import Server

__all__ = ["Jobs", "Record", "Server"]
