"""What every measure works with: the server, the chosen systems, and interleaved rounds."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import redis

from benchmarks import environments
from benchmarks.processes import SPARE_CORE, WORKER_CORE, Failed, Program
from benchmarks.systems import System
from benchmarks.table import Figures, Table


@dataclass
class Bench:
    port: int
    python: str
    peers: list[System]
    rounds: int | None  # None: each measure's own number
    quick: bool
    cases: list[str]  # of the wide measure
    failed: bool = False
    no_op_rates: dict[str, float] = field(default_factory=dict)  # for the chart
    _fills: dict[tuple[str, str, int], dict[bytes, bytes]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.redis = redis.Redis.from_url(self.url())

    @property
    def seconds(self) -> float:
        """How long a timed run should last."""
        return 0.5 if self.quick else 1.5

    @property
    def python_peers(self) -> list[System]:
        return [peer for peer in self.peers if peer.requirements]

    def among(self, *systems: System) -> list[System]:
        return [peer for peer in self.peers if peer in systems]

    def url(self, port: int | None = None, db: int = 0) -> str:
        return f"redis://127.0.0.1:{port or self.port}/{db}"

    def launch(self, system: System, command: str, core: int, jobs: int = 1, url: str = "") -> Program:
        env = self._environment(jobs, url)
        if system.requirements:
            folder = environments.ensure(system.name, self.python, system.requirements)
            env["PATH"] = f"{folder}{os.pathsep}{env['PATH']}"
        return Program(command.split(), env, core)

    def worker(self, system: System, jobs: int = 1, situation: str = "plain", url: str = "") -> Program:
        return self.launch(system, system.command(situation), WORKER_CORE, jobs, url)

    def producer(
        self, system: System, action: str, job: str, amount: float, core: int = SPARE_CORE, url: str = ""
    ) -> Program:
        return self.launch(system, system.producer(action, job, amount), core, url=url)

    def proxy(self, delay: float) -> Program:
        command = [sys.executable, "-m", "benchmarks.proxy", str(self.port), str(delay)]
        return Program(command, self._environment(), SPARE_CORE)

    def fill(self, system: System, job: str, count: int) -> None:
        """Leave just these jobs on the server. Later rounds restore the keys, which is much quicker."""
        self.redis.flushall()
        if dumps := self._fills.get((system.name, job, count)):
            for key, dump in dumps.items():
                self.redis.restore(key, 0, dump)
            return
        with self.producer(system, "fill", job, count, WORKER_CORE) as producer:
            producer.finish()
        keys = self.redis.keys()
        self._fills[system.name, job, count] = {key: self.redis.dump(key) for key in keys}

    def compare(self, trials: dict[str, Callable[[], Figures]], rounds: int = 3) -> Table:
        """Run the trials in turn, round after round, so that a slow spell of the machine hits them all."""
        table = Table()
        trials = dict(trials)
        for _ in self.each_round(rounds):
            for label, trial in list(trials.items()):
                try:
                    table.add(label, trial())
                except Failed as error:
                    self.fail(error)
                    del trials[label]
        table.show()
        return table

    def each_round(self, usual: int) -> range:
        return range(self.rounds or (1 if self.quick else usual))

    def fail(self, error: Failed) -> None:
        print(f"FAILED: {error}", file=sys.stderr)
        self.failed = True

    def _environment(self, jobs: int = 1, url: str = "") -> dict[str, str]:
        # Defaults for all. PYTHONDONTWRITEBYTECODE, for one, would slow the boot of sidework alone.
        settings = ("PYTHON", "SIDEWORK_", "BLITZQ_", "CELERY_", "REDIS_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
        return {**env, "REDIS_URL": url or self.url(), "BENCH_JOBS": str(jobs)}
