"""The executor's calls to the features, for a job that has a tie or some feature's option."""

from ..core.errors import Unavailable
from ..core.run import Move, Run, Skipped
from ..feature import FeatureSet
from ..storage.plans import Plan


def attach(run: Run) -> None:
    """Let each feature add its state to the run."""
    if run.payload.ties is not None:
        # Even with no state, this makes the run end with a move, which the Lua features see.
        run.feature_states = {}
    for hook in run.worker.producer.features.attach_hooks:
        hook(run)


def has_begun(run: Run) -> bool:
    """Return whether an earlier attempt has saved progress that this one must continue."""
    features: FeatureSet = run.worker.producer.features
    return features.has_begun(run)


def before_start(run: Run) -> Plan[None] | None:
    """Return what the features must do before the job starts, if anything.

    Raises `Skipped`, and so may the plan, if the job must not start.
    """
    plans = []
    for hook in run.worker.producer.features.before_start_hooks:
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
