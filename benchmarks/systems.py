"""What each system needs, and how its worker is started and tuned."""

from dataclasses import dataclass, field

DRIVERS = ("redis==8.2.1", "hiredis==3.5.0", "uvloop==0.24.0")


@dataclass(frozen=True)
class System:
    name: str
    requirements: tuple[str, ...]  # none: not a Python system
    worker: str = ""
    # Commands by situation, where they differ from `worker`.
    tuned: dict[str, str] = field(default_factory=dict)
    # Rough jobs a second, by situation. They only size the runs.
    pace: dict[str, int] = field(default_factory=dict)
    prefers_async: bool = False

    def command(self, situation: str) -> str:
        return self.tuned.get(situation, self.worker)

    def producer(self, action: str, job: str, amount: float) -> str:
        python = f"python -m benchmarks.adapters.producer {self.name}"
        return f"{python if self.requirements else f'ruby {RUBY_APP}'} {action} {job} {amount}"

    def fastest(self, job: str) -> str:
        """Name the form of a job, def or async def, that this system runs best."""
        return f"a{job}" if self.prefers_async else job


RUBY_APP = "./benchmarks/adapters/sidekiq.rb"

_sidework = "sidework run benchmarks.adapters.sidework:app"
_blitzq = "blitzq worker benchmarks.adapters.blitzq:app --log-level WARNING"
_dramatiq = "env dramatiq_queue_prefetch=1000 dramatiq benchmarks.adapters.dramatiq --processes 1"
_celery = "celery -A benchmarks.adapters.celery worker -l WARNING --without-gossip --without-mingle --without-heartbeat"
_sidekiq = f"sidekiq -r {RUBY_APP} -e production"

SIDEWORK = System(
    "sidework",
    ("--editable", "."),
    worker=f"{_sidework} --log-level warning",
    tuned={
        "logging": _sidework,
        "1 slot": f"{_sidework} --log-level warning -c 1",
        "100 slots": f"{_sidework} --log-level warning -c 100",
    },
    pace={"plain": 300_000, "distant": 150_000, "logging": 60_000, "100 slots": 9_000},
)
BLITZQ = System(
    "blitzq",
    ("blitzq==1.1.0", *DRIVERS),
    worker=f"{_blitzq} --concurrency 500 --batch-size 500",
    tuned={"100 slots": f"{_blitzq} --concurrency 100 --batch-size 100"},
    pace={"plain": 22_000, "distant": 20_000, "100 slots": 7_000},
    prefers_async=True,
)
DRAMATIQ = System(
    "dramatiq",
    ("dramatiq==2.2.1", *DRIVERS),
    worker=f"{_dramatiq} --threads 8",
    tuned={
        "distant": f"{_dramatiq} --threads 30",
        "100 slots": f"{_dramatiq} --threads 100",  # faster than under gevent, at any prefetch
    },
    pace={"plain": 7_000, "distant": 7_000, "100 slots": 5_000},
)
CELERY = System(
    "celery",
    ("celery==5.7.0", "kombu==5.7.0", "packaging==26.3", *DRIVERS),
    worker=f"{_celery} --pool solo --concurrency 1",
    tuned={"100 slots": f"{_celery} --pool threads --concurrency 100"},
    pace={"plain": 1_500, "distant": 250, "100 slots": 900},
)
SIDEKIQ = System(
    "sidekiq",
    (),
    worker=f"{_sidekiq} -c 10",
    tuned={"distant": f"{_sidekiq} -c 30", "100 slots": f"{_sidekiq} -c 100"},
    pace={"plain": 10_000, "distant": 10_000, "100 slots": 7_000},
)
LPUSH = System("lpush", ("msgspec==0.23.0", *DRIVERS))

PEERS = (BLITZQ, DRAMATIQ, CELERY, SIDEKIQ)
