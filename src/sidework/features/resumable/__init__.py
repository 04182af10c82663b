"""Resumable jobs: loops, checkpoints and steps whose progress survives an interruption."""

from ...core.run import Run
from ...feature import Feature
from ...storage.plans import Plan
from .progress import SavedProgress


class Resumable(Feature):
    """Loads what earlier attempts have saved. A job gets its tie when it first saves progress."""

    kind = "state"

    def has_begun(self, run: Run) -> bool:
        return bool(run.tie(self.kind))

    def before_start(self, run: Run) -> Plan[None] | None:
        # Loaded now, so that an async job can read it without waiting.
        return SavedProgress.of(run).load() if run.tie(self.kind) else None
