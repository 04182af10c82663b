"""The programs under test: pinned to a core, heard through their reports, and killed with their children."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.environments import ROOT

Report = dict[str, Any]

CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
SERVER_CORE, WORKER_CORE, SPARE_CORE = range(3)


class Failed(Exception):
    """A program ended, or did not report in time."""


def pin(core: int) -> None:
    """Pin a process where the platform allows it. On two cores, the spare one is the server's."""
    if CORES:
        os.sched_setaffinity(0, {CORES[core % len(CORES)]})


class Program:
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
                preexec_fn=lambda: pin(core),
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._folder.cleanup()

    def reports(self) -> list[Report]:
        return [json.loads(line) for line in self._report.read_text().split("\n")[:-1]]

    def wait_for(self, wanted: Callable[[Report], Any], timeout: float = 30) -> Report:
        deadline = time.monotonic() + timeout
        while True:
            ended = self.process.poll() is not None
            if report := next(filter(wanted, self.reports()), None):
                return report
            if ended or time.monotonic() > deadline:
                raise self.failure("ended" if ended else f"gave no result in {timeout} s")
            time.sleep(0.02)

    def wait_until_done(self, count: int) -> Report:
        return self.wait_for(lambda report: report.get("done") == count)

    def wait_until_idle(self) -> None:
        """Wait until it has booted, which shows in its using next to no CPU."""
        before = -1.0
        while (used := sum(sum(process.cpu_times()[:2]) for process in self.family())) - before > 0.015:
            before = used
            time.sleep(0.3)

    def finish(self) -> None:
        try:
            code = self.process.wait(60)
        except psutil.TimeoutExpired:
            raise self.failure("did not end in 60 s") from None
        if code:
            raise self.failure("failed")

    def failure(self, what: str) -> Failed:
        return Failed(f"`{' '.join(self._command)}` {what}:\n{self._log.read_text()[-2000:]}")

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def megabytes(self) -> float:
        return sum(process.memory_info().rss for process in self.family()) / 2**20

    def kill(self) -> None:
        family = self.family() if self.process.poll() is None else []
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        for process in family:  # a child may lead a group of its own
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
                while process.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.002)
        self.process.wait()
