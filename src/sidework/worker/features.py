"""The executor's calls to the features, for a job that has a tie or some feature's option."""

from ..core.errors import Unavailable
from ..core.run import Move, Run, Skipped
from ..feature import FeatureSet, RunHooks
from ..storage.plans import Plan


def attach(run: Run) -> RunHooks:
    """Let each feature that the job uses add its state to the run, and return their hooks."""
    ties = run.payload.ties
    if ties is not None:
        # Even with no state, this makes the run end with a move, which the Lua features see.
        run.feature_states = {}
    tie_kinds = ties if type(ties) is dict else ()
    hooks: RunHooks = run.worker.producer.features.hooks_for(run.job, *tie_kinds)
    for hook in hooks.attach:
        hook(run)
    return hooks


def has_begun(run: Run) -> bool:
    """Return whether an earlier attempt has saved progress that this one must continue."""
    features: FeatureSet = run.worker.producer.features
    return features.has_begun(run)


def before_start(run: Run, hooks: RunHooks) -> Plan[None] | None:
    """Return what the features must do before the job starts, if anything.

    Raises `Skipped`, and so may the plan, if the job must not start.
    """
    plans = []
    for hook in hooks.before_start:
        plan = hook(run)
        if plan is not None:
            plans.append(plan)
    return _run_all(plans) if plans else None


def _run_all(plans: list[Plan[None]]) -> Plan[None]:
    try:
        for plan in plans:
            yield from plan
    except Unavailable:
        # The job has not started, so this does not count as an attempt.
        raise Skipped(Move("scheduled", delay=1.0)) from None
