"""The ways to run a job: on a thread, or as a task on the event loop.

To add a kind, subclass `base.Runner` in a file of its own and list the class in `KINDS`.
"""

from .asyncio import AsyncioRunner
from .base import Runner
from .thread import ThreadRunner

# A job definition gets the first kind that accepts it.
KINDS: tuple[type[Runner], ...] = (ThreadRunner, AsyncioRunner)
