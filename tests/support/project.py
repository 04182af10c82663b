"""A user's project in a temporary directory, and the commands that run in it."""

import importlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.support.servers import connect
from tests.support.waiting import TIMEOUT, wait_until

SIDEWORK = Path(sys.executable).with_name("sidework")

PRELUDE = """\
import asyncio, os, signal, sys, time
import sidework
from recorder import ahold, hold, record

app = sidework.App()
"""


class Project:
    """A directory with a module of jobs, in which a test runs real `sidework` commands.

    Use it as a context manager. Jobs report back with `record`, and wait with `hold`.
    """

    def __init__(self, path, url):
        self.path = path
        self.url = url
        self._commands = []
        self._modules = {"recorder"}
        self._events_file = path / "events.jsonl"
        self._events_file.touch()
        shutil.copy(Path(__file__).with_name("recorder.py"), path)

    def __enter__(self):
        sys.path.insert(0, str(self.path))
        return self

    def __exit__(self, *exc_info):
        """Kills the commands that still run, and fails if any process is left behind."""
        sys.path.remove(str(self.path))
        for name in self._modules:
            sys.modules.pop(name, None)
        for command in self._commands:
            command.kill()
            # pytest shows this if the test has failed.
            print(f"--- {command}\n{command.output[-20_000:]}")
        try:
            wait_until(lambda: not self._survivors(), timeout=5)
        except AssertionError:
            survivors = self._survivors()
            _kill(survivors)
            raise AssertionError(f"Processes were left behind: {survivors}") from None

    def write(self, source, *, name="jobs", prelude=PRELUDE, load=True):
        """Writes a module and returns it imported, to enqueue with. Write it again for a deploy."""
        (self.path / f"{name}.py").write_text(prelude + textwrap.dedent(source))
        # Python checks bytecode by size and whole seconds, which a quick rewrite may not change.
        shutil.rmtree(self.path / "__pycache__", ignore_errors=True)
        self._modules.add(name)
        sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module(name) if load else None

    def spawn(self, *argv, env=None, stderr=subprocess.STDOUT):
        """Starts any program in the project's directory, and returns its `Command`."""
        log = self.path / f"command-{len(self._commands)}.out"
        command = Command([str(arg) for arg in argv], self, env or {}, log, stderr)
        self._commands.append(command)
        return command

    def start(self, *flags, app="jobs:app", env=None):
        """Starts `sidework run`, and returns its `Command` without waiting."""
        return self.spawn(SIDEWORK, "run", app, *flags, env=env)

    def burst(self, *flags, app="jobs:app", env=None, timeout=TIMEOUT):
        """Runs `sidework run --burst` until the queues are empty. It must exit with 0."""
        __tracebackhide__ = True
        command = self.start("--burst", *flags, app=app, env=env)
        status = command.wait(timeout)
        assert status == 0, f"{command} exited with {status}:\n{command.output}"
        return command

    def cli(self, *args, env=None, timeout=TIMEOUT):
        """Runs a `sidework` command to its end, and returns a `subprocess.CompletedProcess`."""
        __tracebackhide__ = True
        errors = self.path / f"command-{len(self._commands)}.err"
        with errors.open("wb") as stderr:
            command = self.spawn(SIDEWORK, *args, env=env, stderr=stderr)
        return subprocess.CompletedProcess(
            args, command.wait(timeout), command.output, errors.read_text()
        )

    def events(self, event=None):
        """Returns what jobs have recorded, oldest first.

        Each entry has `event`, `value`, `pid`, `time` and the fields that the job added.
        """
        whole_lines = self._events_file.read_bytes().split(b"\n")[:-1]
        entries = (SimpleNamespace(**json.loads(line)) for line in whole_lines)
        return [entry for entry in entries if event in (None, entry.event)]

    def values(self, event=None):
        """Returns the values of the recorded events, oldest first."""
        return [entry.value for entry in self.events(event)]

    def wait_for(self, event, count=1, timeout=TIMEOUT):
        """Waits until `event` has been recorded `count` times, and returns its entries."""
        __tracebackhide__ = True
        try:
            wait_until(lambda: len(self.events(event)) >= count, timeout)
        except AssertionError:
            raise AssertionError(
                f"Waited {timeout} s for {count} of {event!r} and saw {len(self.events(event))}. "
                f"The last events: {self.events()[-10:]}"
            ) from None
        return self.events(event)

    def release(self, gate="gate"):
        """Unblocks the jobs that call `hold(gate)`, now and from now on."""
        (self.path / f"{gate}.open").touch()

    def _survivors(self):
        # A daemon leaves its session and its parent, but not the environment that it was given.
        def is_ours(process):
            with suppress(psutil.Error):
                return process.environ().get("TEST_PROJECT") == str(self.path)

        if not self._commands:
            return []
        return [process for process in psutil.process_iter() if is_ours(process)]


class Command:
    """A program that runs in a session of its own, with its output in a file."""

    def __init__(self, argv, project, env, log, stderr):
        self._project = project
        self._log = log
        defaults = {
            "REDIS_URL": project.url,
            "PYTHONUNBUFFERED": "1",
            "TEST_PROJECT": str(project.path),
            "SPT_NOENV": "1",  # or setproctitle overwrites the environment that others can read
        }
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                argv,
                cwd=project.path,
                env=os.environ | defaults | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=stderr,
                start_new_session=True,
            )
        self.pid = self.process.pid

    def __repr__(self):
        return f"`{shlex.join(self.process.args)}` (pid {self.pid})"

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def running(self):
        return self.process.poll() is None

    def workers(self):
        """Returns its live children, as psutil processes."""
        return [child for child in self._children(recursive=False) if _is_alive(child)]

    def signal(self, number, *, group=False):
        """Sends a signal to the program, or to its whole process group."""
        if group:
            os.killpg(self.pid, number)
        else:
            self.process.send_signal(number)

    def wait(self, timeout=TIMEOUT):
        """Waits for the program to exit, and returns its status."""
        __tracebackhide__ = True
        wait_until(lambda: not self.running, timeout, what=f"{self} to exit")
        return self.process.returncode

    def stop(self, timeout=TIMEOUT):
        """Sends TERM, and returns the exit status."""
        __tracebackhide__ = True
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        """Kills the program and all its descendants at once, as the loss of a container does."""
        if self.running:
            # Stop them first, so that none forks or reacts to another's death.
            self.signal(signal.SIGSTOP, group=True)
            descendants = self._children(recursive=True)
            self.signal(signal.SIGKILL, group=True)
            _kill(descendants)
            self.process.wait()

    def wait_for_log(self, text, count=1, timeout=TIMEOUT):
        """Waits until the output has `text` at least `count` times, and returns the command."""
        __tracebackhide__ = True
        return self._wait_for(
            lambda: self.output.count(text) >= count, f"{count} of {text!r}", timeout
        )

    def wait_ready(self, workers=1, timeout=TIMEOUT):
        """Waits until `workers` of its processes are registered, and returns the command."""
        __tracebackhide__ = True
        return self._wait_for(
            lambda: len(self.identities()) >= workers, f"{workers} ready", timeout
        )

    def identities(self):
        """Returns its own members of the `processes` set, each of the form `host:pid:nonce`."""
        pids = {str(self.pid), *(str(worker.pid) for worker in self.workers())}
        with connect(self._project.url) as redis:
            return sorted(
                each for each in redis.smembers("processes") if each.split(":")[-2] in pids
            )

    def _wait_for(self, condition, what, timeout):
        __tracebackhide__ = True
        wait_until(lambda: condition() or not self.running, timeout, what=f"{what} from {self}")
        if not self.running and not condition():
            raise AssertionError(f"{self} exited with {self.wait()} before {what}:\n{self.output}")
        return self

    def _children(self, recursive):
        return psutil.Process(self.pid).children(recursive) if self.running else []


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def _kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
