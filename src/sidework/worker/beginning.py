"""What happens before a job's function is called, and the reasons why it may not be."""

from time import monotonic

import msgspec

from ..app import App
from ..core.definition import Definition
from ..core.errors import Unavailable, UnknownJob, WorkerLost, suggest
from ..core.failures import with_stack
from ..core.ids import new_ids
from ..core.options import Options
from ..core.payload import Fields, Payload, Route
from ..core.run import CURRENT, Move, Run
from ..features.chains import Link
from ..features.limits import Limits
from ..features.results import Keeper
from ..features.resumable.journal import Journal
from ..features.unique import holder_in
from ..storage.plans import Plan
from .alarm import timed_out

# Stand-ins, so that every claim can take the same path through a slot.
NO_JOB = Definition(lambda: None, Options())
NO_PAYLOAD = Payload("", msgspec.Raw(), jid="none")


class Skipped(Exception):
    """The job is not to be started, and its move is decided."""

    def __init__(self, move: Move) -> None:
        self.move = move


def begin(app: App, run: Run) -> Plan[None] | None:
    """Decode the arguments, or raise why the job is not to start. Gives what must be loaded first, if anything."""
    CURRENT.set(run)
    run.started = monotonic()
    payload, job = run.payload, run.job
    if not payload.jid:
        (payload.jid,) = new_ids(1, None)
    tied = payload.ties is not None or job.options.keep_result
    if tied:
        _mount(run)
    try:
        if job is NO_JOB:
            known = suggest(payload.name, app.definitions)
            hint = known if known.startswith("Did") else "Deploy it, or add the name to a job's aliases."
            raise UnknownJob(f"This worker has no job named {payload.name!r}. {hint}")
        run.args, run.kwargs = job.signature.load(payload.args, payload.kwargs)
    except UnknownJob:
        if not _is_job(run):
            raise Skipped(Move("dead")) from None
        _check_expiry(run)
        raise
    if payload.verdict is not None:
        raise _from_verdict(run)
    if payload.expires_at is not None:
        _check_expiry(run)
    if run.halt is not None:
        run.stop_if_asked(at_checkpoint=False)
    if job.ties and isinstance(limits := job.ties.get("limit"), Limits) and (move := limits.regate(run)):
        if run.shard is run.host.store.keys or run.tie("state"):
            raise Skipped(move)
        return _move_to_first_shard(run, move)
    return _load(run) if tied and (run.tie("state") or (job.is_async and run.tie("chain"))) else None


def _mount(run: Run) -> None:
    run.riders = {}
    if isinstance(keep := run.tie("result") or run.job.options.keep_result, int | float):
        run.ride("result", Keeper(run, keep))
    if isinstance(link := run.tie("chain"), dict):
        run.ride("chain", Link(run, link))


def _load(run: Run) -> Plan[None]:
    """What the job can read without waiting, as an async job must."""
    try:
        if run.tie("state"):
            yield from Journal.of(run).load()
        if run.job.is_async and (link := (run.riders or {}).get("chain")):
            yield from link.load()
    except Unavailable:
        raise Skipped(Move("scheduled", delay=1.0)) from None


def _move_to_first_shard(run: Run, move: Move) -> Plan[None]:
    """Limits are counted there. Like any two steps, a crash between the push and the claim's end repeats the job."""
    assert move.notes is not None
    ties = {**(run.payload.ties or {}), "limit": move.notes["limit"]}
    raw = Fields(run.raw).rewrite(jid=run.payload.jid, ties=ties, queue=run.queue)
    route = msgspec.json.encode(Route(run.queue, tied=True, shard=0))
    refusal = yield from run.host.store.pusher.push_one((route, raw))
    run.riders = {}
    raise Skipped(Move("moved") if refusal is None or holder_in(str(refusal)) else Move("scheduled", delay=1.0))


def _check_expiry(run: Run) -> None:
    if run.tie("state"):
        return  # It started in time, and must not be left half done.
    if isinstance(run.payload.expires_at, int | float) and run.payload.expires_at < run.host.now():
        raise Skipped(Move("expired"))


def _is_job(run: Run) -> bool:
    try:
        return bool(run.raw.decode() and run.payload.name) and bytes(run.payload.args).startswith(b"[")
    except UnicodeDecodeError:
        return False


def _from_verdict(run: Run) -> BaseException:
    verdict = run.payload.verdict if isinstance(run.payload.verdict, dict) else {}
    if verdict.get("kind") == "timeout":
        return with_stack(timed_out(run.job.options.timeout), verdict.get("stack", []))
    return WorkerLost("killed its worker again and again, the last time while it ran alone")
