"""How one stage of a chain hands its results to the next."""

import os
import threading
from collections.abc import Mapping
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from ...core.definition import Definition
from ...core.errors import Error
from ...core.run import Run
from ...core.tracebacks import message
from ...serialization.values import ValueCodec, result_codec
from ...storage import recovery
from ...storage.features import batches
from ...storage.plans import Pause, Plan

# Bounds on the cache, which also holds the latest stage and those that running jobs use.
_MAX_CACHED_STAGES = 256
_MAX_CACHED_BYTES = 32 << 20
_READ_TIMEOUT = 5.0  # Seconds after which a job stops waiting for another to read the results.
_SINGLE = -1  # In place of the length of a stage that is one call, not a list.


def make_tie(
    batch_id: str, stage: int, index: int, is_last: bool, previous_length: int | None
) -> dict[str, Any]:
    """Return the "chain" tie of one job. `previous_length` is None after a single call."""
    return {
        "batch": batch_id,
        "stage": stage,
        "index": index,
        "last": is_last,
        "previous": _SINGLE if previous_length is None else previous_length,
    }


class _StageResults:
    """The encoded results of one stage. Each job decodes them for itself."""

    def __init__(self) -> None:
        self.results: dict[str, bytes] | None = None
        self.reading_until = 0.0  # Until then, some job is reading them from Redis.


class _StageCache:
    """The stages that this process has read lately, so that the next stage's jobs share a read."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stages: WeakValueDictionary[tuple[str, int], _StageResults] = WeakValueDictionary()
        self._sizes: dict[_StageResults, int] = {}  # Keeps them alive. The oldest is first.

    def get(self, batch_id: str, number: int) -> _StageResults:
        with self._lock:
            return self._stages.setdefault((batch_id, number), _StageResults())

    def start_reading(self, stage: _StageResults) -> bool:
        """Return True if the caller should read the stage, because no other job is reading it."""
        with self._lock:
            if monotonic() <= stage.reading_until:
                return False
            stage.reading_until = monotonic() + _READ_TIMEOUT
            return True

    def put(self, stage: _StageResults, results: dict[str, bytes]) -> None:
        size = sum(len(value) + 100 for value in results.values())
        with self._lock:
            while self._sizes and (
                len(self._sizes) >= _MAX_CACHED_STAGES
                or sum(self._sizes.values()) + size > _MAX_CACHED_BYTES
            ):
                del self._sizes[next(iter(self._sizes))]
            stage.results = results
            self._sizes[stage] = size


_cache = _StageCache()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_cache.__init__)  # type: ignore[misc]


class ChainState:
    """The `FeatureState` of a job in a chain: it reads the previous results and stores its own.

    A stage's results are one hash. The field "INDEX" holds the job's name, a newline and the
    result; or if the result could not be encoded, an empty name and the reason. The field
    "INDEX zones" holds the result's time zones, if it has any.
    """

    def __init__(self, run: Run, tie: Mapping[str, Any]) -> None:
        self._run = run
        self._tie = tie
        self._own_fields: dict[str, str] | None = None
        self._previous_stage: _StageResults | None = None  # Keeps it in the cache for other jobs.
        self._previous: dict[str, bytes] | None = None

    @staticmethod
    def of(run: Run) -> "ChainState | None":
        """Return the state of a run that is part of a chain, or else None."""
        return (run.feature_states or {}).get("chain")

    def succeed(self, run: Run, result: Any) -> None:
        """Encode the job's result for the next stage, if there is one."""
        if self._tie["last"]:
            return
        index = str(self._tie["index"])
        try:
            raw, zones = result_codec(run.job).dump_within(result, run.worker.producer.max_payload)
            self._own_fields = {index: f"{run.job.name}\n{raw.decode()}"}
            if zones:
                self._own_fields[f"{index} zones"] = zones.decode()
        except Exception as error:  # It matters only if the next stage asks for the result.
            self._own_fields = {index: f"\n{message(error)}"}

    def update(self, run: Run, final: bool) -> Any:
        """Return the fields to store with the job's last move."""
        return self._own_fields if final else None

    def load(self) -> Plan[None]:
        """Get the previous stage's results, from Redis or from another job of this process."""
        if self._previous is not None or self._tie["stage"] <= 1:
            return
        if self._run.stop_reason == "fenced":  # The chain may have gone on without this run.
            self._run.stop_if_asked(at_checkpoint=False)
        stage = self._previous_stage = _cache.get(self._tie["batch"], self._tie["stage"] - 1)
        while stage.results is None and not _cache.start_reading(stage):
            yield Pause(0.01)
        if stage.results is None:
            try:
                _cache.put(stage, (yield from self._read()))
            finally:
                stage.reading_until = 0.0
        self._previous = stage.results

    def _read(self) -> Plan[dict[str, bytes]]:
        run, tie = self._run, self._tie
        count = 1 if tie["previous"] == _SINGLE else tie["previous"]
        stored = yield from batches.results(run.shard, tie["batch"], tie["stage"] - 1, count)
        if count and str(count - 1) not in stored:
            # If this worker was considered dead, the chain may have gone on without it and
            # deleted those results.
            still_claimed = yield from recovery.claimed(run.shard, run.worker.identity, [run.claim])
            if not still_claimed:
                run.stop_reason = run.stop_reason or "fenced"
                run.stop_if_asked(at_checkpoint=False)
        return stored

    def previous(self, definitions: Mapping[str, Definition]) -> Any:
        """Decode the results that `load` has read. Returns None in the first stage."""
        stored = self._previous
        if stored is None:
            return None

        def decode(index: int) -> Any:
            name, _, raw = stored.get(str(index), b"-\nnull").partition(b"\n")
            if not name:
                raise Error(f"A result of the stage before could not be kept. {raw.decode()}")
            definition = definitions.get(name.decode())
            codec = result_codec(definition) if definition else ValueCodec("The result")
            return codec.load(raw, stored.get(f"{index} zones"))

        length = self._tie["previous"]
        return decode(0) if length == _SINGLE else [decode(index) for index in range(length)]
