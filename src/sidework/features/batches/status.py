"""Where a batch stands."""

from typing import Literal

import msgspec

from ...storage.features import batches
from ...storage.keys import Keys
from ...storage.plans import Plan


class BatchStatus(msgspec.Struct, frozen=True):
    """Where a batch or a chain stands. A batch within it counts as one member.

    "stalled" means that all is done but for dead members: retrying them resumes it. "failed" means that
    some were cancelled, deleted or expired, which `dropped` counts. "abandoned" means that its producer failed.
    """

    id: str
    state: Literal[
        "open", "running", "stalled", "succeeded", "failed", "cancelled", "abandoned", "unknown"
    ]
    total: int = 0
    succeeded: int = 0
    pending: int = 0
    dead: int = 0
    dropped: int = 0
    stage: int = 0
    """For a chain, the current stage from 1. Only the jobs up to that stage are counted."""
    stages: int = 0
    description: str = ""
    parent: str | None = None
    created: float | None = None

    @property
    def progress(self) -> float:
        """The share of the members that have ended, from 0 to 1."""
        return 1 - self.pending / self.total if self.total else float(self.state == "succeeded")


def status_of(keys: Keys, id: str) -> Plan[BatchStatus]:
    if (record := (yield from batches.read(keys, id))) is None:
        return BatchStatus(id, "unknown")
    is_open, held = record.pop("open"), record.pop("held")
    if record["state"] == "running" and (
        is_open == 1 or not (is_open or held or record["pending"])
    ):
        record["state"] = "open" if is_open else "stalled"
    succeeded = record["total"] - record["pending"] - record["dead"] - record["dropped"]
    return BatchStatus(
        id, **{**record, "succeeded": succeeded, "created": float(record["created"])}
    )
