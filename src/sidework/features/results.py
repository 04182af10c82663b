"""The `keep_result=` option: a record of a job's state, progress and result.

This module writes the record from a worker. `Handle` reads it through
`storage/features/results.py`.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from ..core.definition import Definition
from ..core.errors import allow_unresolved_annotations
from ..core.logs import log
from ..core.options import FeatureOption, Options, positive_seconds
from ..core.run import Run
from ..core.tracebacks import message
from ..feature import Feature
from ..serialization.values import result_codec
from ..storage.features import results
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from ..storage.store import Store


class Results(Feature):
    """The `keep_result=` feature. Its tie has the seconds for which to keep the result."""

    kind = "result"
    options = (
        FeatureOption("keep_result", positive_seconds, per_enqueue=True, synonyms=("result_ttl",)),
    )

    def define(self, definition: Definition, others: Iterable[Definition]) -> None:
        if "keep_result" in definition.options.features:
            with allow_unresolved_annotations():
                result_codec(definition)  # Rejects a return type that cannot be stored.

    def configure(self, options: Options) -> float | None:
        return options.features.get("keep_result")

    def attach(self, run: Run) -> None:
        tie = keep = run.tie(self.kind)
        if not keep and run.payload.keep_result is not False:
            # Another client enqueued it without the tie, so the job's own option applies.
            keep = run.job.options.features.get("keep_result")
        if keep and type(keep) in (float, int):
            run.attach(self.kind, ResultRecorder(keep, is_tied=tie is not None))

    def explain_missing(self, store: Store, id: str) -> Plan[str | None]:
        for state in (yield from each_shard(store, results.status, id)):
            if state == "cancelled":
                return "It was cancelled."
            if state in ("succeeded", "expired"):
                return f"It has {state}."
        return None


class ResultRecorder:
    """The `FeatureState` of a run whose result is kept. It reports the progress and the result."""

    __slots__ = ("_keep", "_needs_tie", "_result", "_sent_history", "_sent_progress", "history")

    def __init__(self, keep: float, is_tied: bool) -> None:
        self.history: str | None = None
        """Any text about the job's attempts, to be kept with its result."""
        self._keep = keep
        self._needs_tie = not is_tied  # Any update makes the Lua add the tie.
        self._result: tuple[str, ...] = ()  # Fields of the record and their values, alternating.
        self._sent_history: str | None = None
        self._sent_progress: tuple[float, float | None] | None = None

    def succeed(self, run: Run, result: Any) -> None:
        """Encode the result. The job has done its work, so it succeeds even if that fails."""
        try:
            raw, zones = result_codec(run.job).dump_within(result, run.worker.producer.max_payload)
            self._result = () if raw == results.NO_RESULT else ("result", raw.decode())
            if zones:
                self._result += ("zones", zones.decode())
        except Exception as error:
            self._result = ("unstorable", message(error))
            log.error("The job succeeded, but its result cannot be kept. %s", message(error))

    def update(self, run: Run, final: bool) -> Any:
        """Return the record's fields that have changed, or all of them if the run has ended."""
        fields = self._result if final else ()
        history, progress = self.history, run.progress  # The job's thread may change them.
        if history is not None and (final or history is not self._sent_history):
            fields += ("history", history)
            self._sent_history = history
        if progress is not None and (final or progress != self._sent_progress):
            fields += ("progress", msgspec.json.encode(progress).decode())
            self._sent_progress = progress
        if not fields and not self._needs_tie:
            return None
        self._needs_tie = False
        return {"keep": self._keep, "fields": fields or False}
