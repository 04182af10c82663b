"""`keep_result`: a job's state, progress and result, for whoever holds its handle."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import msgspec

from ..core.definition import Definition
from ..core.errors import Error, JobFailed, Unavailable, allow_unresolved_annotations
from ..core.logs import log
from ..core.options import FeatureOption, Options, positive_seconds
from ..core.run import Run
from ..core.states import ENDED, GONE, Status, status_of
from ..core.tracebacks import message, unpack
from ..feature import Feature
from ..serialization.types import MISFITS
from ..serialization.values import ValueCodec, result_codec
from ..storage import cancel as cancelling
from ..storage.features import results
from ..storage.keys import Keys
from ..storage.pipeline import each_shard
from ..storage.plans import Plan
from ..storage.store import Store

Cancellation = Literal["cancelled", "stopping", "finished", "unknown"]

_NONE = b"null"  # The result of a record that has none.


class Progress(NamedTuple):
    """How far a job says that it has got. `total` is None if it did not say."""

    done: float
    total: float | None


class Results(Feature):
    """Gives a job that keeps its result a tie with the seconds for which to keep it."""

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
        for state in (yield from each_shard(store, status, id)):
            if state == "cancelled":
                return "It was cancelled."
            if state in ("succeeded", "expired"):
                return f"It has {state}."
        return None


class ResultRecorder:
    """Rides on a run whose result is kept."""

    __slots__ = ("_fields", "_keep", "_noted", "_told", "history")

    def __init__(self, keep: float, is_tied: bool) -> None:
        self._keep = keep
        self._fields: tuple[str, ...] = ()
        self.history: str | None = (
            None  # Any text about the job's attempts, to be kept with its result.
        )
        self._told: str | None = None
        self._noted: object = None if is_tied else ()  # So a job with no tie yet gets one.

    def succeed(self, run: Run, result: Any) -> None:
        """The job has done its work, so a result that cannot be stored is no failure of it."""
        try:
            raw, zones = result_codec(run.job).dump_within(result, run.worker.producer.max_payload)
            self._fields = () if raw == _NONE else ("result", raw.decode())
            if zones:
                self._fields += ("zones", zones.decode())
        except Exception as error:
            self._fields = ("unstorable", message(error))
            log.error("The job succeeded, but its result cannot be kept. %s", message(error))

    def note(self, run: Run, final: bool) -> Any:
        progress, fields = run.progress, self._fields if final else ()
        if (history := self.history) is not None and (final or history is not self._told):
            fields, self._told = (*fields, "history", history), history
        if progress is not None and (final or progress != self._noted):
            fields = (*fields, "progress", msgspec.json.encode(progress).decode())
        elif progress == self._noted and not fields:
            return None
        self._noted = progress
        return {"keep": self._keep, "fields": fields or False}


def _state(keys: Keys, jid: str) -> Plan[str]:
    state = yield from results.read(keys, jid, "state")
    return state.decode(errors="replace") if state else "unknown"


def status(keys: Keys, jid: str) -> Plan[Status]:
    return status_of((yield from _state(keys, jid)))


def progress(keys: Keys, jid: str) -> Plan[Progress | None]:
    raw = yield from results.read(keys, jid, "progress")
    return Progress(*msgspec.json.decode(raw)) if raw else None


def record(keys: Keys, jid: str) -> Plan[dict[str, bytes]]:
    """All that is kept. For a job with the tie "described", that includes the payload as it was enqueued."""
    return results.read_all(keys, jid)


def result(
    keys: Keys, jid: str, timeout: float | None, look_up: Callable[[str], Definition | None]
) -> Plan[Any]:
    if (record := (yield from results.wait(keys, jid, timeout))) is None:
        raise TimeoutError(
            f"The job {jid} has not ended after {timeout:g} s. It goes on: ask again, or cancel it."
        )
    if not record:
        raise Error(
            f"No result is kept for the job {jid}. Give the job keep_result=SECONDS; if it has that, "
            "the time has passed or the id is wrong."
        )
    text = {
        name: value.decode(errors="replace") for name, value in record.items() if name != "result"
    }
    if text["state"] != "succeeded":
        state = status_of(text["state"])
        if state != "dead":
            raise JobFailed(state)
        trace = "\n".join(f"  {line}" for line in unpack(record.get("error_backtrace", b"")))
        raise JobFailed(state, text.get("error_class", ""), text.get("error_message", ""), trace)
    return value_in(record, jid, look_up(text.get("name", "")))


def value_in(record: dict[str, bytes], jid: str, definition: Definition | None) -> Any:
    """What a job that has succeeded returned."""
    if why := record.get("unstorable"):
        raise Error(
            f"The job succeeded, but its result could not be kept. {why.decode(errors='replace')}"
        )
    try:
        codec = result_codec(definition) if definition else ValueCodec("The result")
        return codec.load(record.get("result", _NONE), record.get("zones"))
    except MISFITS as error:
        raise Error(
            f"The result of the job {jid} does not fit its return annotation here: {error}."
        ) from None


def cancel_anywhere(store: Store, jid: str) -> Plan[Cancellation]:
    """A job can only move to the first shard, so that one is asked last."""
    missed, last_first = None, (yield from store.shards())[::-1]
    for keys in sorted(last_first, key=store.topology.is_unavailable):
        try:
            if (
                not (missed and store.topology.is_unavailable(keys))
                and (outcome := (yield from cancel(keys, jid))) != "unknown"
            ):
                return outcome
        except Unavailable as error:
            if not error.is_unreachable:
                raise
            missed = error
    if missed:
        raise missed
    return "unknown"


def cancel(keys: Keys, jid: str) -> Plan[Cancellation]:
    if (yield from _state(keys, jid)) not in GONE:
        if outcome := (yield from cancelling.cancel(keys, jid)):
            return outcome
        if (yield from _state(keys, jid)) not in ENDED:
            return "unknown"
    return "finished"
