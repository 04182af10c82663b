"""The state and counts of a batch."""

from typing import Literal

import msgspec

from ...storage.features import batches
from ...storage.keys import Keys
from ...storage.plans import Plan


class BatchStatus(msgspec.Struct, frozen=True):
    """The state and counts of a batch or a chain. A nested batch counts as one member.

    The state "stalled" means that only dead members are left; retrying them resumes the batch.
    "failed" means that some members were cancelled, deleted or expired, and `dropped` counts those.
    "abandoned" means that the code that was filling the batch failed.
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
        if not self.total:
            return 1.0 if self.state == "succeeded" else 0.0
        return 1 - self.pending / self.total


def status_of(keys: Keys, id: str) -> Plan[BatchStatus]:
    """Read the status of a batch. Its state is "unknown" if no batch has this id."""
    record = yield from batches.read(keys, id)
    if record is None:
        return BatchStatus(id, "unknown")

    is_open = record.pop("open")
    is_held = record.pop("held")
    if record["state"] == "running":
        if is_open == 1:  # Still being filled. It is 2 while a chain is starting a stage.
            record["state"] = "open"
        elif not (is_open or is_held or record["pending"]):
            record["state"] = "stalled"
    record["succeeded"] = record["total"] - record["pending"] - record["dead"] - record["dropped"]
    record["created"] = float(record["created"])
    return BatchStatus(id, **record)
