"""Resumable jobs: loops, checkpoints and steps whose progress survives an interruption.

A job that is interrupted starts again from its first line. Three things let it skip ahead:

- A **cursor** is a value that says how far some work has got. A job can keep one itself, with
  `job.checkpoint(value)` and `job.cursor`.
- A **loop**, `job.each(...)`, keeps a cursor for the job: a count of the items done, or the key
  of the last one. On the next attempt it starts after that item.
- A **step**, `job.step(name, fn)`, stores what its function returns. On the next attempt it
  returns that without calling the function.

Loops and steps can be nested. Each loop's cursor is stored under a path, made from the step or
outer item that contains it (`scopes`) and from its place in the code (`call_sites`). When an
item or a step is done, the cursors of the loops within it are dropped.

`SavedProgress`, in `progress`, holds all of this for one run. Cursors change in memory, and the
worker saves them a few times a second and with the job's move. A step is saved before the job
continues. Progress made in a database transaction counts only once that has committed.

Read `cursors`, `loops`, `steps` and `progress` first. `read_ahead` finds out whether a loop's
items are taken one at a time, and `foreign_cursors` reads what Sidekiq and release 0.1.0 stored.
"""

from ...core.run import Run
from ...feature import Feature
from ...storage.plans import Plan
from .progress import TIE_KIND, SavedProgress


class Resumable(Feature):
    """Loads what earlier attempts have saved. A job gets its tie when it first saves progress."""

    kind = TIE_KIND

    def has_begun(self, run: Run) -> bool:
        return bool(run.tie(self.kind))

    def before_start(self, run: Run) -> Plan[None] | None:
        # Loaded now, so that an async job can read it without waiting.
        return SavedProgress.of(run).load() if run.tie(self.kind) else None
