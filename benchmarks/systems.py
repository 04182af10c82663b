"""The job systems under test: their requirements, and the commands that start them."""

from dataclasses import dataclass, field

DRIVERS = ("redis==8.2.1", "hiredis==3.5.0", "uvloop==0.24.0")


@dataclass(frozen=True)
class System:
    """A job system under test."""

    name: str
    requirements: tuple[str, ...]  # Empty if it is not a Python system.
    worker: str = ""
    # Commands by scenario, where they differ from `worker`.
    worker_by_scenario: dict[str, str] = field(default_factory=dict)
    # Rough jobs a second, by scenario. They only decide how many jobs a run has.
    expected_rate: dict[str, int] = field(default_factory=dict)
    prefers_async: bool = False

    def worker_command(self, scenario: str) -> str:
        return self.worker_by_scenario.get(scenario, self.worker)

    def producer_command(self, action: str, job: str, amount: float) -> str:
        if self.requirements:
            return f"python -m benchmarks.adapters.producer {self.name} {action} {job} {amount}"
        return f"ruby {RUBY_APP} {action} {job} {amount}"

    def best_variant(self, job: str) -> str:
        """Return the name of the job's variant, def or async def, that this system runs fastest."""
        return f"a{job}" if self.prefers_async else job


RUBY_APP = "./benchmarks/adapters/sidekiq.rb"

_sidework = "sidework run benchmarks.adapters.sidework:app"
_blitzq = "blitzq worker benchmarks.adapters.blitzq:app --log-level WARNING"
_dramatiq = "env dramatiq_queue_prefetch=1000 dramatiq benchmarks.adapters.dramatiq --processes 1"
_celery = (
    "celery -A benchmarks.adapters.celery worker -l WARNING"
    " --without-gossip --without-mingle --without-heartbeat"
)
_sidekiq = f"sidekiq -r {RUBY_APP} -e production"

SIDEWORK = System(
    "sidework",
    ("--editable", "."),
    worker=f"{_sidework} --log-level warning",
    worker_by_scenario={
        "logging": _sidework,
        "1 slot": f"{_sidework} --log-level warning -c 1",
        "100 slots": f"{_sidework} --log-level warning -c 100",
    },
    expected_rate={"plain": 300_000, "distant": 150_000, "logging": 60_000, "100 slots": 9_000},
)
BLITZQ = System(
    "blitzq",
    ("blitzq==1.1.0", *DRIVERS),
    worker=f"{_blitzq} --concurrency 500 --batch-size 500",
    worker_by_scenario={"100 slots": f"{_blitzq} --concurrency 100 --batch-size 100"},
    expected_rate={"plain": 22_000, "distant": 20_000, "100 slots": 7_000},
    prefers_async=True,
)
DRAMATIQ = System(
    "dramatiq",
    ("dramatiq==2.2.1", *DRIVERS),
    worker=f"{_dramatiq} --threads 8",
    worker_by_scenario={
        "distant": f"{_dramatiq} --threads 30",
        "100 slots": f"{_dramatiq} --threads 100",  # faster than under gevent, at any prefetch
    },
    expected_rate={"plain": 7_000, "distant": 7_000, "100 slots": 5_000},
)
CELERY = System(
    "celery",
    ("celery==5.7.0", "kombu==5.7.0", "packaging==26.3", *DRIVERS),
    worker=f"{_celery} --pool solo --concurrency 1",
    worker_by_scenario={"100 slots": f"{_celery} --pool threads --concurrency 100"},
    expected_rate={"plain": 1_500, "distant": 250, "100 slots": 900},
)
SIDEKIQ = System(
    "sidekiq",
    (),
    worker=f"{_sidekiq} -c 10",
    worker_by_scenario={"distant": f"{_sidekiq} -c 30", "100 slots": f"{_sidekiq} -c 100"},
    expected_rate={"plain": 10_000, "distant": 10_000, "100 slots": 7_000},
)
LPUSH = System("lpush", ("msgspec==0.23.0", *DRIVERS))

PEERS = (BLITZQ, DRAMATIQ, CELERY, SIDEKIQ)
