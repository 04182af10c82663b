"""What every measure works with: the server, the chosen systems, and interleaved rounds."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import redis

from benchmarks import against, environments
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
    other_checkout: Path | None = None  # from --against
    checkout: Path = environments.ROOT  # where the programs that start now get sidework from
    failed: bool = False
    no_op_rates: dict[str, float] = field(default_factory=dict)  # for the chart
    _fills: dict[tuple[Path, str, str, int], dict[bytes, bytes]] = field(default_factory=dict)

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

    def bin_folder(self, system: System) -> Path:
        """Return the folder that holds the programs of a Python system."""
        return environments.ensure(system.name, self.python, system.requirements, self.checkout)

    def launch(self, system: System, command: str, core: int, jobs: int = 1, url: str = "") -> Program:
        env = self._environment(jobs, url)
        if system.requirements:
            folder = self.bin_folder(system)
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
        if dumps := self._fills.get((self.checkout, system.name, job, count)):
            for key, dump in dumps.items():
                self.redis.restore(key, 0, dump)
            return
        with self.producer(system, "fill", job, count, WORKER_CORE) as producer:
            producer.finish()
        keys = self.redis.keys()
        self._fills[self.checkout, system.name, job, count] = {key: self.redis.dump(key) for key in keys}

    def compare(self, trials: dict[str, Callable[[], Figures]], rounds: int = 3) -> Table:
        """Run the trials in turn, round after round, so that a slow spell of the machine hits them all."""
        if self.other_checkout:
            against.show_heading()
            return self.compare_checkouts(trials, rounds)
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

    def compare_checkouts(self, trials: dict[str, Callable[[], Figures]], rounds: int) -> Table:
        """Run each trial with this checkout and with the other one, and print the ratios."""
        this, other = Table(has_targets=False), Table(has_targets=False)
        sides = [(environments.ROOT, this), (self.other_checkout, other)]
        trials = dict(trials)
        for _ in self.each_round(rounds):
            for label, trial in list(trials.items()):
                try:
                    results = [(table, self._run_with(path, trial)) for path, table in sides]
                except Failed as error:
                    self.fail(error)
                    del trials[label]
                    continue
                for table, figures in results:
                    table.add(label, figures)
            sides.reverse()  # Neither checkout always runs first.
        against.show(this, other)
        return this

    def _run_with(self, checkout: Path, trial: Callable[[], Figures]) -> Figures:
        self.checkout = checkout
        try:
            return trial()
        except Failed as error:
            raise Failed(f"with sidework from {checkout}: {error}") from None
        finally:
            self.checkout = environments.ROOT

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
