"""Reads and waits for the job records that lua/features/results.lua stores."""

import math
from collections.abc import Mapping
from time import monotonic
from typing import Any, NamedTuple

import msgspec

from ...core.definition import Definition
from ...core.errors import Error, JobFailed, Unavailable
from ...core.states import ENDED, Status, status_of
from ...core.tracebacks import unpack
from ...serialization.values import ValueCodec, result_codec
from ..keys import Keys
from ..plans import Expect, Plan, pairs, send
from ..scripts import Script
from ..store import Store

_RESULT = Script("result")
# Seconds after which to read the record again, in case a notification was lost with a connection.
_POLL_INTERVAL = 5.0
# Returned in place of a record, to end a wait that might outlast the job's expiry.
_EXPIRY_FOUND: dict[str, bytes] = {}
NO_RESULT = b"null"  # A record has no "result" field if the job returned None.


class Progress(NamedTuple):
    """How far a job has reported that it has got. `total` is None if it did not report one."""

    done: float
    total: float | None


def shard_with_record(store: Store, jid: str) -> Plan[Keys]:
    """Return the shard that has the job's record, or else the first shard."""
    first, *others = yield from store.shards()
    failures: dict[Keys, Unavailable] = {}
    for keys in sorted(others, key=store.topology.is_unavailable):
        try:
            if (yield from _has_record(keys, jid, fail_fast=True)):
                return keys
        except Unavailable as error:
            if not error.is_unreachable:
                raise
            failures[keys] = error
    if not failures or (yield from _has_record(first, jid)):
        return first
    # A slot that is moving will be back in a moment, so it is worth waiting for.
    for keys in [keys for keys, error in failures.items() if error.reason == "redirected"]:
        if (yield from _has_record(keys, jid)):
            return keys
        del failures[keys]
    if failures:
        raise failures.popitem()[1]
    return first


def _has_record(keys: Keys, jid: str, fail_fast: bool = False) -> Plan[int]:
    return send(keys, "EXISTS", keys("result", jid), fail_fast=fail_fast)


def read(keys: Keys, jid: str, field: str) -> Plan[bytes | None]:
    """Return one field of a job's record."""
    value: bytes | None = yield from send(keys, "HGET", keys("result", jid), field)
    return value


def read_all(keys: Keys, jid: str) -> Plan[dict[str, bytes]]:
    """Return a job's record, which is empty if none is kept."""
    return pairs((yield from send(keys, "HGETALL", keys("result", jid))))


def has_ended(record: dict[str, bytes]) -> bool:
    """Return whether a record shows that its job has ended."""
    return record.get("state", b"").decode(errors="replace") in ENDED


def wait(keys: Keys, jid: str, timeout: float | None) -> Plan[dict[str, bytes] | None]:
    """Wait until a job has ended, and return its record, which is empty if none is kept.

    Returns None if `timeout` passes first.
    """
    deadline = math.inf if timeout is None else monotonic() + timeout
    expires_at = math.inf

    def register(inbox: str) -> Plan[dict[str, bytes] | None]:
        nonlocal expires_at
        record = pairs((yield from _RESULT.call(keys, jid, inbox)))
        if not record or has_ended(record):
            return record
        was_unknown = expires_at == math.inf
        expires_at = monotonic() + float(record.get("expires_in", "inf"))
        return _EXPIRY_FOUND if was_unknown and expires_at < math.inf else None

    while (time_left := deadline - monotonic()) > 0:
        seconds = min(time_left, _POLL_INTERVAL, max(expires_at - monotonic(), 0.01))
        record: dict[str, bytes] | None = yield Expect(keys, jid.encode(), register, seconds)
        if record is not None and record is not _EXPIRY_FOUND:
            return record
    record = yield from register("")
    return None if record is _EXPIRY_FOUND else record


def state(keys: Keys, jid: str) -> Plan[str]:
    """Return the state in a job's record, or "unknown" if none is kept."""
    raw = yield from read(keys, jid, "state")
    return raw.decode(errors="replace") if raw else "unknown"


def status(keys: Keys, jid: str) -> Plan[Status]:
    """Return a job's state as `Handle.status` shows it."""
    return status_of((yield from state(keys, jid)))


def progress(keys: Keys, jid: str) -> Plan[Progress | None]:
    """Return the progress that a job last reported, if it has."""
    raw = yield from read(keys, jid, "progress")
    return Progress(*msgspec.json.decode(raw)) if raw else None


def result(
    keys: Keys, jid: str, timeout: float | None, definitions: Mapping[str, Definition]
) -> Plan[Any]:
    """Wait for a job to end, and return what it returned. Raises as `Handle.result` does."""
    record = yield from wait(keys, jid, timeout)
    if record is None:
        raise TimeoutError(
            f"The job {jid} has not ended after {timeout:g} s. It goes on: ask again, or cancel it."
        )
    if not record:
        raise Error(
            f"No result is kept for the job {jid}. Give the job keep_result=SECONDS; "
            "if it has that, the time has passed or the id is wrong."
        )

    def text(field: str) -> str:
        return record.get(field, b"").decode(errors="replace")

    ended_as = status_of(text("state"))
    if ended_as == "succeeded":
        return decode_result(record, jid, definitions.get(text("name")))
    if ended_as != "dead":
        raise JobFailed(ended_as)
    trace = "\n".join(f"  {line}" for line in unpack(record.get("error_backtrace", b"")))
    raise JobFailed(ended_as, text("error_class"), text("error_message"), trace)


def decode_result(record: dict[str, bytes], jid: str, definition: Definition | None) -> Any:
    """Return what a job that has succeeded returned. Without a definition, it is plain JSON."""
    if reason := record.get("unstorable"):
        raise Error(
            "The job succeeded, but its result could not be kept. "
            + reason.decode(errors="replace")
        )
    try:
        codec = result_codec(definition) if definition else ValueCodec("The result")
        return codec.load(record.get("result", NO_RESULT), record.get("zones"))
    except Exception as error:
        raise Error(
            f"The result of the job {jid} does not fit its return annotation here: {error}."
        ) from None
