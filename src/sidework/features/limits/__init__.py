"""The `limit=` option: how many jobs may run at once, or start in a period, over all workers.

Python names a job's limits in its tie, and workers publish the limits' sizes with their
heartbeats. The Lua counts: when a job is claimed, it either admits the job or makes it wait.
"""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from ...core.definition import Definition, TieMaker
from ...core.errors import ArgumentError
from ...core.options import FeatureOption
from ...core.payload import Fields, Route
from ...core.run import Move, Run, Skipped
from ...core.states import ListedState
from ...feature import Feature, Registry, Service, ServiceSession, StoredJob
from ...storage.features.limits import waiting_jobs
from ...storage.keys import Keys
from ...storage.locations import Location
from ...storage.plans import Plan
from .definition import KIND, JobLimits, check_option, limits_of, sizes_of


class Limits(Feature):
    """Sends limited jobs to the first shard, and checks that each has passed its limits."""

    kind = KIND
    options = (FeatureOption("limit", check_option),)

    def define(self, definition: Definition, others: Iterable[Definition]) -> TieMaker | None:
        declared = definition.options.features.get("limit")
        if declared is None:
            return None
        limits = JobLimits(definition, declared)
        for name, size in sizes_of(others).items():
            if limits.sizes.get(name, size) != size:
                raise ArgumentError(
                    f"Two different limits go by the name {name!r}. Define it once, and share that."
                )
        return limits

    def route(self, tie: Any, route: Route) -> Route:
        return replace(route, shard=0)

    def before_start(self, run: Run) -> Plan[None] | None:
        """Send the job back to wait, unless it has passed the limits that this worker knows.

        Its tie may be missing or out of date, if it was enqueued by name or by older code.
        """
        limits = limits_of(run.job)
        if limits is None:
            return None
        passed = run.tie(KIND)
        tie = limits(run.args, run.kwargs)
        if passed == tie:
            return None
        # A key function that returns a new key each time must not send the job back for ever.
        names = list(limits.sizes)
        if isinstance(passed, dict) and passed.get("by_worker") == names:
            return None

        tie = {**tie, "by_worker": names}
        # A job with saved progress has to stay on the shard that holds the progress.
        worker = run.worker
        if run.shard is worker.store.keys or worker.producer.features.has_begun(run):
            raise Skipped(Move("waiting", updates={KIND: tie, "jid": str(run.payload.jid)}))
        return _move_to_first_shard(run, tie)

    def services(self, app: Registry, session: ServiceSession, identity: str) -> Iterable[Service]:
        from .registrar import LimitRegistrar  # Only workers need it.

        return [LimitRegistrar(app, session)]

    def locations(self, keys: Keys, state: ListedState) -> Iterable[Location]:
        return [waiting_jobs(keys)] if state == "waiting" else []

    def explain(self, job: StoredJob) -> Plan[str | None] | None:
        if job.state != "waiting" or job.is_expired:
            return None
        from .explain import explain_wait  # Only the admin tools need it.

        return explain_wait(job, job.ties.get(KIND))


def _move_to_first_shard(run: Run, tie: dict[str, Any]) -> Plan[None]:
    """Enqueue the job again on the first shard, where limits are counted, and skip this run.

    This takes two calls, so a crash between the push and the end of the claim repeats the job.
    """
    ties = {**(run.payload.ties or {}), KIND: tie}
    raw = Fields(run.raw).rewrite({"jid": run.payload.jid, "ties": ties, "queue": run.queue})
    route = msgspec.json.encode(Route(run.queue, tied=True, shard=0))
    rejection = yield from run.worker.store.pusher.push_one((route, raw))
    run.feature_states = {}
    if rejection is None or rejection.code == "duplicate":
        raise Skipped(Move("moved"))
    raise Skipped(Move("scheduled", delay=1.0))
