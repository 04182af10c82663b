"""The executor's calls to the features, for a job that has a tie or some feature's option."""

from ..core.errors import Unavailable
from ..core.run import Move, Run, Skipped
from ..feature import has_begun as has_begun
from ..features import ALL
from ..storage.plans import Plan


def attach(run: Run) -> None:
    """Let each feature add its state to the run."""
    if run.payload.ties is not None:
        # Even with no state, this makes the run end with a move, which the Lua features see.
        run.feature_states = {}
    for feature in ALL:
        feature.attach(run)


def before_start(run: Run) -> Plan[None] | None:
    """Return what the features must do before the job starts, if anything.

    Raises `Skipped`, and so may the plan, if the job must not start.
    """
    plans = []
    for feature in ALL:
        plan = feature.before_start(run)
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
