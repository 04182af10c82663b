"""Batches and chains: groups of jobs whose end starts callbacks or the next stage."""

from typing import Any

from msgspec.structs import replace

from ...core.payload import Route
from ...core.run import Run
from ...feature import Feature, StoredJob
from ...storage.plans import Plan
from ...storage.store import Store
from .chain_results import ChainState


class BatchesAndChains(Feature):
    """Keeps members on the first shard, and passes results from one stage of a chain to the next.

    A member has the tie "batch". A member of a chain also has "chain", and a callback "callback".
    """

    kind = "batch"

    def route(self, tie: Any, route: Route) -> Route:
        return replace(route, shard=0)

    def attach(self, run: Run) -> None:
        tie = run.tie("chain")
        if type(tie) is dict:
            run.attach("chain", ChainState(run, tie))

    def before_start(self, run: Run) -> Plan[None] | None:
        # An async job cannot wait for Redis when it reads `current().previous`.
        if run.job.is_async and (chain := ChainState.of(run)):
            return chain.load()
        return None

    def explain(self, job: StoredJob) -> Plan[str | None] | None:
        batch_id = job.ties.get(self.kind)
        if job.state == "dead" or not isinstance(batch_id, str):
            return None
        from .explain import explain_member  # Only the admin tools need it.

        return explain_member(job.keys, batch_id)

    def explain_missing(self, store: Store, id: str) -> Plan[str | None]:
        from .explain import explain_batch

        return explain_batch(store.keys, id)
