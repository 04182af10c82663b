"""A MariaDB of the tests' own, on a free loopback port."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from sidework.devserver.server import free_port
from tests.support import wait_until


def find_server():
    """Returns the path of MariaDB's server, or None if it is not installed."""
    return shutil.which("mariadbd", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


class Mariadb:
    """A MariaDB server that runs for as long as a `with` block lasts."""

    def __enter__(self):
        import pymysql

        pymysql.install_as_MySQLdb()  # The name by which Django imports its driver.
        self._driver, self._names, self.port = pymysql, count(), free_port()
        assert find_server(), "MariaDB is not installed. On Debian: apt install mariadb-server"
        with ExitStack() as stack:
            home = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="sidework-mariadb-"))
            )
            (home / "data").mkdir()
            argv = [
                find_server(),
                "--no-defaults",
                f"--datadir={home}/data",
                f"--socket={home}/socket",
                f"--log-error={home}/log",
                f"--port={self.port}",
                "--bind-address=127.0.0.1",
                "--skip-grant-tables",
                "--innodb-log-file-size=8M",
                "--innodb-flush-log-at-trx-commit=0",
                "--innodb-lock-wait-timeout=2",
                *["--user=root"] * (os.geteuid() == 0),
            ]
            server = stack.enter_context(subprocess.Popen(argv, stderr=subprocess.DEVNULL))
            stack.callback(server.kill)
            wait_until(lambda: server.poll() is not None or self._answers(), 60)
            assert server.poll() is None, (home / "log").read_text()
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._exit.close()

    def create_database(self):
        with self._connect() as connection:
            connection.query(f"CREATE DATABASE {(name := f'test{next(self._names)}')}")
        return name

    def _connect(self):
        return self._driver.connect(host="127.0.0.1", port=self.port, user="root")

    def _answers(self):
        try:
            self._connect().close()
        except self._driver.OperationalError:
            return False
        return True
