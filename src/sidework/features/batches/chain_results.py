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

_KEPT_STAGES, _KEPT_BYTES = 256, 32 << 20  # Besides the latest stage, and those of running jobs.
_READING_TAKES = 5.0  # Seconds after which a job stops waiting for another to read the results.


def tie(batch: str, stage: int, index: int, last: bool, previous: int | None) -> dict[str, Any]:
    """`previous` is the length of the stage before, or None if that is a single job."""
    return {
        "batch": batch,
        "stage": stage,
        "index": index,
        "last": last,
        "previous": -1 if previous is None else previous,
    }


class _Stage:
    """The encoded results of one stage. Each job decodes them for itself."""

    def __init__(self) -> None:
        self.results: dict[str, bytes] | None = None
        self.reading_until = 0.0


class _Stages:
    """The stages that a process has read lately, so that all the jobs of the next share one read."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: WeakValueDictionary[tuple[str, int], _Stage] = WeakValueDictionary()
        self._kept: dict[_Stage, int] = {}  # With their sizes, the oldest first.

    def get(self, batch: str, number: int) -> _Stage:
        with self._lock:
            return self._all.setdefault((batch, number), _Stage())

    def begin_reading(self, stage: _Stage) -> bool:
        """Whether the caller is to read it, as no other job is doing so."""
        with self._lock:
            if free := stage.reading_until < monotonic():
                stage.reading_until = monotonic() + _READING_TAKES
            return free

    def keep(self, stage: _Stage, results: dict[str, bytes]) -> None:
        size = sum(len(value) + 100 for value in results.values())
        with self._lock:
            while len(self._kept) >= _KEPT_STAGES or (
                self._kept and sum(self._kept.values()) + size > _KEPT_BYTES
            ):
                del self._kept[next(iter(self._kept))]
            stage.results, self._kept[stage] = results, size


_stages = _Stages()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stages.__init__)  # type: ignore[misc]


class ChainState:
    """Rides on the run of a chain's job."""

    def __init__(self, run: Run, tie: Mapping[str, Any]) -> None:
        self._run, self._tie = run, tie
        self._kept: dict[str, str] | None = None  # Fields for the stage's hash of results.
        self._stage: _Stage | None = None  # Other jobs find it for as long as this one has it.
        self._previous: dict[str, bytes] | None = None

    @staticmethod
    def of(run: Run) -> "ChainState | None":
        """Return the state of a run that is part of a chain, or else None."""
        return (run.feature_states or {}).get("chain")

    def succeed(self, run: Run, result: Any) -> None:
        if not self._tie["last"]:
            index = str(self._tie["index"])
            try:
                raw, zones = result_codec(run.job).dump_within(
                    result, run.worker.producer.max_payload
                )
                self._kept = {index: f"{run.job.name}\n{raw.decode()}"}
                if zones:
                    self._kept[f"{index} zones"] = zones.decode()
            except Exception as error:  # It matters only if the next stage asks.
                self._kept = {index: f"\n{message(error)}"}

    def note(self, run: Run, final: bool) -> Any:
        return self._kept if final else None

    def load(self) -> Plan[None]:
        """Get the results of the stage before, from Redis or from another job of this process."""
        if self._previous is not None or self._tie["stage"] <= 1:
            return
        if self._run.stop_reason == "fenced":  # The chain may have gone on without this run.
            self._run.stop_if_asked(at_checkpoint=False)
        stage = self._stage = _stages.get(self._tie["batch"], self._tie["stage"] - 1)
        while stage.results is None and not _stages.begin_reading(stage):
            yield Pause(0.01)
        if stage.results is None:
            try:
                _stages.keep(stage, (yield from self._read()))
            finally:
                stage.reading_until = 0.0
        self._previous = stage.results

    def _read(self) -> Plan[dict[str, bytes]]:
        run, count = self._run, abs(self._tie["previous"])
        stored = yield from batches.results(
            run.shard, self._tie["batch"], self._tie["stage"] - 1, count
        )
        # If this worker was taken for dead, the chain may have gone on without it and dropped those results.
        dropped = count and str(count - 1) not in stored
        if dropped and not (
            yield from recovery.claimed(run.shard, run.worker.identity, [run.claim])
        ):
            run.stop_reason = run.stop_reason or "fenced"
            run.stop_if_asked(at_checkpoint=False)
        return stored

    def previous(self, definitions: Mapping[str, Definition]) -> Any:
        if (stored := self._previous) is None:
            return None

        def value(index: int) -> Any:
            name, _, raw = stored.get(str(index), b"-\nnull").partition(b"\n")
            if not name:
                raise Error(f"A result of the stage before could not be kept. {raw.decode()}")
            definition = definitions.get(name.decode())
            codec = result_codec(definition) if definition else ValueCodec("The result")
            return codec.load(raw, stored.get(f"{index} zones"))

        count = self._tie["previous"]
        return value(0) if count < 0 else list(map(value, range(count)))
