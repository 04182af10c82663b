"""What happens before a job's function is called, and the reasons why it may not be."""

from functools import lru_cache
from time import monotonic

import msgspec

from ..app import App
from ..core.definition import Definition
from ..core.errors import UnknownJob, WorkerLost, suggest
from ..core.ids import new_id
from ..core.options import Options
from ..core.payload import UNREADABLE, Guess, Payload, parse
from ..core.run import CURRENT, Move, Run, Skipped
from ..core.tracebacks import with_stack
from ..storage.plans import Plan
from . import features
from .timeouts import timed_out

# Stand-ins, so that every claim can take the same path through a slot.
NO_JOB = Definition(lambda: None, Options())
NO_PAYLOAD = Payload("", msgspec.Raw(), jid="none")


def begin(app: App, run: Run) -> Plan[None] | None:
    """Decode the arguments, or raise why the job is not to start. Gives what must be loaded first, if anything."""
    CURRENT.set(run)
    run.started = monotonic()
    payload, job = run.payload, run.job
    if not payload.jid:
        payload.jid = new_id()
    uses_features = payload.ties is not None or job.uses_features
    if uses_features:
        features.attach(run)
    if payload.expires_at is not None and payload.verdict is None:
        _check_expiry(run)
    try:
        if job is NO_JOB:
            raise UnknownJob(_no_such_job(payload.name, tuple(app.definitions)))
        run.args, run.kwargs = job.signature.load(payload.args, payload.kwargs, payload.zones)
    except UnknownJob:
        if type(payload) is Guess:
            return _begin_anew(app, run)
        if not _is_job(run):
            raise Skipped(Move("dead")) from None
        _check_expiry(run)
        raise
    if payload.verdict is not None:
        raise _from_verdict(run)
    if run.stop_reason is not None:
        run.stop_if_asked(at_checkpoint=False)
    return features.before_start(run) if uses_features else None


def _begin_anew(app: App, run: Run) -> Plan[None] | None:
    try:
        run.payload = parse(run.raw)
    except UNREADABLE:
        raise Skipped(Move("dead")) from None
    return begin(app, run)


@lru_cache(256)
def _no_such_job(name: str, known: tuple[str, ...]) -> str:
    nearest = suggest(name, known)
    hint = (
        nearest if nearest.startswith("Did") else "Deploy it, or add the name to a job's aliases."
    )
    return f"This worker has no job named {name!r}. {hint}"


def _check_expiry(run: Run) -> None:
    if features.has_begun(run):
        return  # It started in time, and must not be left half done.
    if (
        isinstance(run.payload.expires_at, int | float)
        and run.payload.expires_at < run.worker.now()
    ):
        raise Skipped(Move("expired"))


def _is_job(run: Run) -> bool:
    try:
        return bool(run.raw.decode() and run.payload.name) and bytes(run.payload.args).startswith(
            b"["
        )
    except UnicodeDecodeError:
        return False


def _from_verdict(run: Run) -> BaseException:
    verdict = run.payload.verdict if isinstance(run.payload.verdict, dict) else {}
    if verdict.get("kind") == "timeout":
        return with_stack(timed_out(run.job.options.timeout), verdict.get("stack", []))
    return WorkerLost("killed its worker again and again, the last time while it ran alone")
