"""The state that all measures share: the server, the selected systems and the rounds."""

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


def server_cpu_seconds(client: redis.Redis) -> float:
    """Return the CPU time that a server has used since it started."""
    info = client.info("cpu")
    return info["used_cpu_user"] + info["used_cpu_sys"]


@dataclass
class Bench:
    """One run of the benchmarks. Each measure is a function that takes it."""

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
    _saved_keys: dict[tuple[Path, str, str, int], dict[bytes, bytes]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.redis = redis.Redis.from_url(self.url())

    @property
    def seconds(self) -> float:
        """The length of a timed run."""
        return 0.5 if self.quick else 1.5

    @property
    def python_peers(self) -> list[System]:
        return [peer for peer in self.peers if peer.requirements]

    def selected_peers(self, *systems: System) -> list[System]:
        """Return those of `systems` that the command line selected."""
        return [peer for peer in self.peers if peer in systems]

    def server_requests(self) -> int:
        """Return how many requests the server has read. A pipeline or a script counts as one."""
        return self.redis.info("stats")["total_reads_processed"]

    def url(self, port: int | None = None, db: int = 0) -> str:
        return f"redis://127.0.0.1:{port or self.port}/{db}"

    def bin_folder(self, system: System) -> Path:
        """Return the folder that holds the programs of a Python system."""
        return environments.ensure(system.name, self.python, system.requirements, self.checkout)

    def launch(
        self, system: System, command: str, core: int, jobs: int = 1, url: str = ""
    ) -> Program:
        """Start a command in a system's environment. `jobs` is how many jobs it should expect."""
        env = self._environment(jobs, url)
        if system.requirements:
            folder = self.bin_folder(system)
            env["PATH"] = f"{folder}{os.pathsep}{env['PATH']}"
        return Program(command.split(), env, core)

    def start_worker(
        self, system: System, jobs: int = 1, scenario: str = "plain", url: str = ""
    ) -> Program:
        """Start a system's worker, which reports after each tenth of `jobs`."""
        return self.launch(system, system.worker_command(scenario), WORKER_CORE, jobs, url)

    def start_producer(
        self,
        system: System,
        action: str,
        job: str,
        amount: float,
        core: int = SPARE_CORE,
        url: str = "",
    ) -> Program:
        """Start an action of adapters/producer.py. `amount` is a number of jobs or of seconds."""
        return self.launch(system, system.producer_command(action, job, amount), core, url=url)

    def start_proxy(self, delay: float) -> Program:
        """Start a proxy to the server that delays each request by `delay` seconds."""
        command = [sys.executable, "-m", "benchmarks.proxy", str(self.port), str(delay)]
        return Program(command, self._environment(), SPARE_CORE)

    def fill(self, system: System, job: str, count: int) -> None:
        """Empty the server and enqueue `count` jobs.

        Later rounds restore the saved keys, which is much faster than enqueueing again.
        """
        self.redis.flushall()
        if dumps := self._saved_keys.get((self.checkout, system.name, job, count)):
            for key, dump in dumps.items():
                self.redis.restore(key, 0, dump)
            return
        with self.start_producer(system, "fill", job, count, WORKER_CORE) as producer:
            producer.wait_for_exit()
        keys = self.redis.keys()
        self._saved_keys[self.checkout, system.name, job, count] = {
            key: self.redis.dump(key) for key in keys
        }

    def compare(self, trials: dict[str, Callable[[], Figures]], rounds: int = 3) -> Table:
        """Run the trials, print their figures and return them.

        The rounds are interleaved, so that a slow period of the machine affects every trial.
        """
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

    def each_round(self, default: int) -> range:
        """Return the rounds to run: `default` of them, unless the command line overrides it."""
        return range(self.rounds or (1 if self.quick else default))

    def fail(self, error: Failed) -> None:
        """Report a failed trial, and make the run exit with an error."""
        print(f"FAILED: {error}", file=sys.stderr)
        self.failed = True

    def _environment(self, jobs: int = 1, url: str = "") -> dict[str, str]:
        # Every system runs with its defaults. An inherited PYTHONDONTWRITEBYTECODE, for example,
        # would slow down only sidework's boot.
        prefixes = ("PYTHON", "SIDEWORK_", "BLITZQ_", "CELERY_", "REDIS_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
        return {**env, "REDIS_URL": url or self.url(), "BENCH_JOBS": str(jobs)}
