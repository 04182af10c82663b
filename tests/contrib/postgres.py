"""A PostgreSQL of the tests' own, which listens only on a socket in its directory."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import psycopg


def find_programs():
    """Returns the directory of PostgreSQL's programs, or None if it is not installed."""
    found = [
        shutil.which("pg_ctl"),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), reverse=True),
    ]
    return next((Path(path).resolve().parent for path in found if path), None)


class Postgres:
    """A PostgreSQL server that runs for as long as a `with` block lasts."""

    def __enter__(self):
        self._programs, self._names = find_programs(), count()
        assert self._programs, "PostgreSQL is not installed. On Debian: apt install postgresql"
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        with ExitStack() as stack:
            self.host = stack.enter_context(tempfile.TemporaryDirectory(prefix="sidework-pg-"))
            if self._user:
                shutil.chown(self.host, self._user)
            self._run(
                "initdb",
                "--no-sync",
                "--auth=trust",
                "--username=tester",
                "--encoding=UTF8",
                "--no-locale",
            )
            self._control("start")
            stack.callback(self._control, "stop", "--mode=immediate")
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._exit.close()

    def restart(self):
        self._control("restart", "--mode=fast")

    def create_database(self):
        with self.connect("postgres") as connection:
            connection.execute(f"CREATE DATABASE {(name := f'test{next(self._names)}')}")
        return name

    def connect(self, name):
        return psycopg.connect(host=self.host, user="tester", dbname=name, autocommit=True)

    def _control(self, *words):
        options = (
            f"-c listen_addresses= -c unix_socket_directories={self.host} "
            "-c fsync=off -c shared_buffers=16MB"
        )
        self._run("pg_ctl", *words, "--wait", f"--log={self.host}/log", f"--options={options}")

    def _run(self, program, *args):
        argv = [self._programs / program, *args, f"--pgdata={self.host}/data"]
        done = subprocess.run(argv, user=self._user, cwd=self.host, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
