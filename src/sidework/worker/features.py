"""The one place where a worker meets the features. The rest of it knows only ties and riders."""

from collections.abc import Mapping
from typing import Any

import msgspec

from ..core.definition import Definition
from ..core.errors import Unavailable
from ..core.payload import Fields, Route
from ..core.run import Move, Run, Skipped
from ..features.batches.chain_results import ChainState
from ..features.limits import Limits, sources_of
from ..features.results import ResultRecorder
from ..features.resumable.progress import SavedProgress
from ..features.unique import holder_in
from ..storage.plans import Plan

_NO_TIES: dict[str, Any] = {}


def attach(run: Run) -> None:
    """Give the run of a job with ties its riders. With any at all, even none, its end is announced."""
    ties = run.payload.ties if type(run.payload.ties) is dict else _NO_TIES
    keep = ties.get("result")
    if not keep and run.payload.keep_result is not False:
        keep = run.job.options.keep_result
    run.feature_states = (
        {"result": ResultRecorder(keep, "result" in ties)}
        if keep and type(keep) in (float, int)
        else {}
    )
    if "chain" in ties and type(ties["chain"]) is dict:
        run.feature_states["chain"] = ChainState(run, ties["chain"])


def prepare(run: Run) -> Plan[None] | None:
    """Raises Skipped if the job must first pass its limits. Gives what must be done before it starts, if anything."""
    job = run.job
    if (
        job.ties
        and isinstance(limits := job.ties.get("limit"), Limits)
        and (move := limits.regate(run))
    ):
        if run.shard is run.worker.store.keys or has_begun(run):
            raise Skipped(move)
        return _move_to_first_shard(run, move)
    return _load(run) if has_begun(run) or (job.is_async and run.tie("chain")) else None


def has_begun(run: Run) -> bool:
    """Whether an earlier attempt has saved some progress."""
    return bool(run.tie("state"))


def registered(limits: dict[str, str], schedule_set: str | None) -> dict[str, Any] | None:
    """What each feature's Lua is told with a heartbeat."""
    about = {"limit": limits, "periodic": schedule_set}
    return {kind: each for kind, each in about.items() if each} or None


def parameter_names(jobs: Mapping[str, Definition]) -> dict[str, list[str]]:
    """By job, and by limit: operators' tools mask secrets by them. With them goes each job's queue."""
    queues = {f"{name}|queue": [job.options.queue] for name, job in jobs.items()}
    return {name: job.parameters for name, job in jobs.items()} | sources_of(jobs.values()) | queues


def _load(run: Run) -> Plan[None]:
    """What the job can read without waiting, as an async job must."""
    try:
        if has_begun(run):
            yield from SavedProgress.of(run).load()
        if run.job.is_async and (link := (run.feature_states or {}).get("chain")):
            yield from link.load()
    except Unavailable:
        raise Skipped(Move("scheduled", delay=1.0)) from None


def _move_to_first_shard(run: Run, move: Move) -> Plan[None]:
    """Limits are counted there. Like any two steps, a crash between the push and the claim's end repeats the job."""
    assert move.notes is not None
    ties = {**(run.payload.ties or {}), "limit": move.notes["limit"]}
    raw = Fields(run.raw).rewrite({"jid": run.payload.jid, "ties": ties, "queue": run.queue})
    route = msgspec.json.encode(Route(run.queue, tied=True, shard=0))
    refusal = yield from run.worker.store.pusher.push_one((route, raw))
    run.feature_states = {}
    raise Skipped(
        Move("moved")
        if refusal is None or holder_in(str(refusal))
        else Move("scheduled", delay=1.0)
    )
