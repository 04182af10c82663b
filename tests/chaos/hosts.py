"""The machines of the fleet. Each has a link of its own to every server, through a proxy."""

import json
import os
import re
import sys
import time
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path

from tests.chaos import rules
from tests.chaos.log_pipe import LogPipe
from tests.support import Project, Proxy, wait_until

PROCESSES = 2
PATIENCE = 60
QUEUES = ("default", "other", "expiring")


@contextmanager
def open_project(directory, url):
    """Owns the processes. Their logs stay in the directory, and are not printed."""
    project = Project(directory, url).__enter__()
    try:
        yield project
    finally:
        with redirect_stdout(None):
            project.__exit__()


class Host:
    """`ports` are those to put a proxy before, and `prefix` goes before each of its commands."""

    def __init__(
        self, name, project, url, ports=(), sabotage=None, prefix=(), no_limits=False, queues=QUEUES
    ):
        self.name, self._project, self._prefix, self._stack = name, project, prefix, ExitStack()
        self.proxies = {port: self._stack.enter_context(Proxy(port)) for port in ports}
        self.commands, self._queues, self._started_at = [], queues, 0
        self.log = self._stack.enter_context(LogPipe(project.path / f"{name}.pipe"))
        self._environment = {
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "CHAOS_DIRECTORY": str(project.path),
            "CHAOS_HOST": name,
            "CHAOS_NO_LIMITS": "1" if no_limits else "",
            "CHAOS_PARTIAL_URL": re.sub(r",[^/]*", "", url),
            "CHAOS_ROUTES": json.dumps({port: proxy.port for port, proxy in self.proxies.items()}),
            "CHAOS_SABOTAGE": sabotage or "",
            "CHAOS_URL": url,
        }

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    @property
    def command(self):
        """The program that was started last."""
        return self.commands[-1]

    @property
    def output(self):
        """What the pool that was started last has logged."""
        return self.log.text(self._started_at)

    def spawn(self, module, *args, **environment):
        command = self._project.spawn(
            *self._prefix, sys.executable, "-m", module, *args, env=self._environment | environment
        )
        self.commands.append(command)
        return command

    def start(self, *flags, **environment):
        flags = ("-p", PROCESSES, "-c", 10, "-t", rules.STOP_TIMEOUT, *flags)
        flags += tuple(f"--queue={queue},1" for queue in self._queues)
        self._started_at = self.log.size()
        environment["CHAOS_LOG_PIPE"] = str(self.log.path)
        return self.spawn(
            "tests.chaos.routes", "run", "tests.chaos.jobs:app", *flags, **environment
        )

    def wait_ready(self, without=()):
        """Wait for a whole pool with none of those pids in it."""

        def ready():
            time.sleep(0.1)  # Listing processes takes time from those under test.
            assert self.command.running, (
                f"The supervisor of {self.name} has ended:\n{self.output[-3000:]}"
            )
            pids = self.pids()
            said = set(map(int, re.findall(r"pid=(\d+) sidework: Ready: \d", self.output)))
            return len(pids & said) == PROCESSES and pids.isdisjoint(without)

        wait_until(ready, PATIENCE, what=f"the workers of {self.name} to be ready")

    def pids(self):
        return {worker.pid for worker in self.command.workers()}

    def signal_all(self, number):
        os.killpg(self.command.pid, number)
