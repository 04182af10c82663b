"""The interface between the core and the optional features in `sidework.features`.

A feature is a subclass of `Feature` that is listed in `features.ALL`. The core loops over that
list and names no feature. This module is outside `features` because `enqueue` needs it too.

A job's payload lists the features that it uses in its `ties` field, as `{kind: any JSON}`. The
scripts pass each tie to the feature's other half, in `storage/lua/features`.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec

from .core.definition import Definition, TieMaker
from .core.options import FeatureOption, Options
from .core.payload import Route
from .core.run import Run
from .core.states import ListedState
from .storage.keys import Keys
from .storage.locations import Location
from .storage.plans import Plan
from .storage.store import Store

T = TypeVar("T")


class Registry(Protocol):
    """The part of an `App` that services can read."""

    @property
    def definitions(self) -> dict[str, Definition]:
        """The jobs, by name and by alias. A running job may add to them."""

    @property
    def schedules(self) -> Mapping[str, Any]:
        """The periodic calls, by id."""


class ServiceSession(Protocol):
    """The part of a worker's connection to one shard that services can use."""

    @property
    def keys(self) -> Keys:
        """The shard's keys."""

    @property
    def store(self) -> Store:
        """The store that the shard belongs to."""

    def now(self) -> float:
        """Return the time by the shard's clock."""

    def run(self, plan: Plan[T]) -> T:
        """Run a plan on this connection."""

    def write(self, commands: list[tuple[Any, ...]]) -> None:
        """Send writes that no job depends on, and ignore those that Redis rejects."""


class Service:
    """Background work that a worker does on one shard. Every method is optional.

    Services run on the thread that fetches jobs, so each call must be short. All times are
    epoch seconds by the shard's clock.
    """

    due: float = math.inf
    """When to call `step` next. A quiet or isolated worker takes no steps."""

    def step(self, now: float) -> None:
        """Do a bounded amount of work, and update `due`."""

    def restart(self) -> None:
        """Start again after a reconnection, as Redis may have lost what it was told."""

    def before_heartbeat(self) -> Any:
        """Return JSON to send to the feature's Lua with this heartbeat, or None."""

    def after_heartbeat(self, any_ties: bool) -> None:
        """React to a heartbeat's reply. `any_ties` is whether any job on the shard has ties."""


class StoredJob(msgspec.Struct, frozen=True, kw_only=True):
    """A job that is not running, which `admin.why` asks the features about."""

    keys: Keys
    id: str
    state: str
    ties: Mapping[str, Any]
    now: float
    is_expired: bool
    masked: Callable[[str], Plan[tuple[str, str]]]
    """Splits a "name|key" into its parts, and masks the key if it may contain a secret."""


class Feature:
    """An optional behaviour of jobs. A subclass overrides only the methods that it needs."""

    kind: str = ""
    """The feature's key in a job's ties, in heartbeat data and in the Lua `features` table."""

    options: Sequence[FeatureOption] = ()
    """The options that it adds to `@app.job(...)`. Their values are in `Options.features`."""

    # Defining and enqueuing a job.

    def define(self, definition: Definition, others: Iterable[Definition]) -> TieMaker | None:
        """Check a new job, and return a function that makes its tie from a call's arguments.

        Returns None if the job needs no such tie. `others` are the app's earlier jobs.
        """
        return None

    def configure(self, options: Options) -> Any:
        """Check the options of an enqueue, and return a tie that depends only on them, or None.

        It is called only for jobs that have some feature's option.
        """

    def route(self, tie: Any, route: Route) -> Route:
        """Return the route of a new job that has this tie, with any change of shard or delay."""
        return route

    # Running a job. These are called only for jobs that have this feature's tie or option.

    def attach(self, run: Run) -> None:
        """Add the feature's state to a run with `run.attach`, before the arguments are decoded."""

    def has_begun(self, run: Run) -> bool:
        """Return whether an earlier attempt saved progress that this one must continue."""
        return False

    def before_start(self, run: Run) -> Plan[None] | None:
        """Return a plan to run before the job starts, or None. Either may raise `Skipped`."""
        return None

    # Background work and administration.

    def services(self, app: Registry, session: ServiceSession, identity: str) -> Iterable[Service]:
        """Return the services that the worker with this identity runs on the session's shard."""
        return ()

    def locations(self, keys: Keys, state: ListedState) -> Iterable[Location]:
        """Return the feature's own keys that hold jobs in this state.

        Listing, finding, cancelling and the orphan sweep look in them. A hash must have numbers for
        fields and payloads for values.
        """
        return ()

    def explain(self, job: StoredJob) -> Plan[str | None] | None:
        """Return a plan for a sentence on how the feature keeps the job from running, or None."""
        return None

    def explain_missing(self, store: Store, id: str) -> Plan[str | None] | None:
        """Return a plan for a sentence on an id that no stored job has, or None."""
        return None


class RunHooks(NamedTuple):
    """The methods of the features that one job uses, without those that do nothing."""

    attach: list[Callable[[Run], None]]
    before_start: list[Callable[[Run], Plan[None] | None]]


class FeatureSet:
    """The features that an app uses, in order. It is made once, with the app."""

    def __init__(self, features: Iterable[Feature] = ()) -> None:
        self.all = tuple(features)
        # Workers ask for every job with ties. The bound is for ties that other clients write.
        self.hooks_for = lru_cache(4096)(self._hooks_for)

    def has_begun(self, run: Run) -> bool:
        """Return whether any feature has saved progress from an earlier attempt of the job."""
        return any(feature.has_begun(run) for feature in self.all)

    def _hooks_for(self, job: Definition, *tie_kinds: str) -> RunHooks:
        used = [
            feature
            for feature in self.all
            if feature.kind in tie_kinds
            or any(option.name in job.options.features for option in feature.options)
        ]
        return RunHooks(_overrides(used, "attach"), _overrides(used, "before_start"))


def _overrides(features: list[Feature], method: str) -> list[Any]:
    return [
        getattr(feature, method)
        for feature in features
        if getattr(type(feature), method) is not getattr(Feature, method)
    ]
