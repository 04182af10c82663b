"""Starts the programs under test, reads their reports, and kills them with their children."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.environments import ROOT

# A line of JSON from a program. It has `time` and `cpu`, in seconds, and fields such as `done`.
Report = dict[str, Any]

CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
SERVER_CORE, WORKER_CORE, SPARE_CORE = range(3)


class Failed(Exception):
    """A trial failed: a program exited, did not report in time, or left a wrong result."""


def pin_to_core(core: int) -> None:
    """Pin this process to a core, if the platform can. On two cores, the spare is the server's."""
    if CORES:
        os.sched_setaffinity(0, {CORES[core % len(CORES)]})


@contextlib.contextmanager
def on_worker_core() -> Iterator[None]:
    """Move this process off the server's core while it is itself being measured."""
    pin_to_core(WORKER_CORE)
    try:
        yield
    finally:
        pin_to_core(SERVER_CORE)


class Program:
    """A worker or producer under test, pinned to a core. It is killed when its block ends."""

    def __init__(self, command: list[str], env: dict[str, str], core: int) -> None:
        self._command = command
        self._folder = tempfile.TemporaryDirectory(prefix="sidework-bench-")
        self._report = Path(self._folder.name, "report")
        self._report.touch()
        self._log = Path(self._folder.name, "log")
        self.launched = time.time()
        with self._log.open("w") as log:
            self.process = psutil.Popen(
                command,
                cwd=ROOT,
                env={**env, "BENCH_REPORT": str(self._report)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: pin_to_core(core),
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._folder.cleanup()

    def reports(self) -> list[Report]:
        """Return the reports that the program has written so far."""
        return [json.loads(line) for line in self._report.read_text().split("\n")[:-1]]

    def wait_for(self, wanted: Callable[[Report], Any], timeout: float = 30) -> Report:
        """Wait for the first report that `wanted` accepts, and return it."""
        deadline = time.monotonic() + timeout
        while True:
            ended = self.process.poll() is not None
            if report := next(filter(wanted, self.reports()), None):
                return report
            if ended or time.monotonic() > deadline:
                raise self.failure("ended" if ended else f"gave no result in {timeout} s")
            time.sleep(0.02)

    def first_report(self, timeout: float = 30) -> Report:
        """Wait for the program's first report, and return it."""
        return self.wait_for(lambda report: True, timeout)

    def wait_for_value(self, field: str) -> Any:
        """Wait for a report that has this field, and return the field's value."""
        return self.wait_for(lambda report: field in report)[field]

    def wait_until_done(self, count: int, timeout: float = 30) -> Report:
        """Wait until `count` jobs have run, and return the report of that moment."""
        return self.wait_for(lambda report: report.get("done") == count, timeout)

    def wait_until_idle(self) -> None:
        """Wait until the program has booted, which is when it uses almost no CPU."""
        before = -1.0
        while (used := self._cpu_seconds()) - before > 0.015:
            before = used
            time.sleep(0.3)

    def _cpu_seconds(self) -> float:
        times = (process.cpu_times() for process in self.process_tree())
        return sum(each.user + each.system for each in times)

    def wait_for_exit(self) -> None:
        """Wait until the program exits, and raise `Failed` unless it succeeded."""
        try:
            code = self.process.wait(60)
        except psutil.TimeoutExpired:
            raise self.failure("did not end in 60 s") from None
        if code:
            raise self.failure("failed")

    def failure(self, what: str) -> Failed:
        """Return an error that has the command and the end of its output."""
        return Failed(f"`{' '.join(self._command)}` {what}:\n{self._log.read_text()[-2000:]}")

    def process_tree(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def rss_megabytes(self) -> float:
        """Return the resident memory of the program and its children."""
        return sum(process.memory_info().rss for process in self.process_tree()) / 2**20

    def kill(self) -> None:
        """Kill the program and its children, and wait until they are gone."""
        processes = self.process_tree() if self.process.poll() is None else []
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        for process in processes:  # a child may lead a group of its own
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
                while process.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.002)
        self.process.wait()
