"""A throwaway Redis or Valkey server on the loopback interface, for development and tests."""

import hashlib
import ipaddress
import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from ..core.errors import Error
from ..storage.client.url import Address, Node
from .binary import find_server

HOST = "127.0.0.1"
_START_SECONDS = 30
_STOP_SECONDS = 5
_PORT_ATTEMPTS = 10


def free_port() -> int:
    """Return a free loopback port. Another process may take it before the caller does."""
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def stand_in_for(address: Address) -> "LocalServer | None":
    """Return a server, not yet started, that would answer at `address` and accept its login.

    Returns None unless the address is plain TCP on loopback and nothing listens there.
    """
    try:
        host = ipaddress.ip_address(HOST if address.host == "localhost" else address.host)
    except ValueError:
        return None
    if not (host.is_loopback and address.url.lower().startswith(("redis://", "valkey://"))):
        return None
    try:
        socket.create_connection((address.host, address.port), timeout=1).close()
    except TimeoutError:
        return None
    except OSError:
        return LocalServer(host=str(host), port=address.port, config=_config_for(address))
    return None


def _config_for(address: Address) -> str:
    """Return a configuration that has the address's database and user."""
    lines = [f"databases {max(16, address.db + 1)}"]
    for command, *args in address.handshake(address.seeds[0]):
        if command == "AUTH":
            user = args[0] if len(args) == 2 else b"default"
            escaped_user = "".join(f"\\x{byte:02x}" for byte in user)
            password_hash = hashlib.sha256(args[-1]).hexdigest()
            lines.append(f'user "{escaped_user}" on #{password_hash} ~* &* +@all')
    return "\n".join(lines)


class LocalServer:
    """A Redis or Valkey server that runs for the duration of a `with` block.

        with LocalServer("--appendonly", "yes") as server:
            app = App(server.url)

    Positional arguments are added to the server's command line, and `config` is the text of its
    configuration file. Without `port`, it uses a free one. Inside the block, `stop()` and `start()`
    restart it with the same port and data directory. Raises `Error` if it cannot start.
    """

    port: int
    process: subprocess.Popen[bytes]
    directory: Path

    def __init__(
        self, *extra_server_args: str, port: int | None = None, host: str = HOST, config: str = ""
    ) -> None:
        self.host, self.port = host, port or free_port()
        self._may_change_port = not port
        self._extra_args = extra_server_args
        self._binary = find_server()
        self._data = tempfile.TemporaryDirectory(prefix="sidework-server-")
        self.directory = Path(self._data.name)
        # Sentinel and CONFIG REWRITE need a file to write to, even an empty one.
        (self.directory / "server.conf").write_text(config)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def url(self) -> str:
        """The server's URL."""
        return f"redis://{Node(self.host, self.port)}/0"

    @property
    def running(self) -> bool:
        """Whether the server's process is running."""
        return hasattr(self, "process") and self.process.poll() is None

    def start(self) -> None:
        """Start the server, unless it is running, and return once it has loaded its data."""
        if self.running:
            return
        log = self.directory / "server.log"
        for _ in range(_PORT_ATTEMPTS):
            self._spawn(log)
            if self._wait_until_ready():
                self._may_change_port = False  # Clients hold the URL from now on.
                return
            self.stop()
            if b"already in use" not in log.read_bytes():
                break
            if self._may_change_port:
                self.port = free_port()
            else:
                time.sleep(0.1)  # An outgoing connection may hold the port for a moment.
        last_lines = "\n".join(log.read_text(errors="replace").strip().splitlines()[-5:])
        raise Error(f"{self._binary} did not start on port {self.port}:\n{last_lines}")

    def stop(self) -> None:
        """Shut the server down and keep its data directory."""
        if not self.running:
            return
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)  # A frozen server would not see the request.
        try:
            self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def close(self) -> None:
        """Shut the server down and delete its data, as the end of a `with` block does."""
        self.stop()
        self._data.cleanup()

    def _spawn(self, log: Path) -> None:
        options = ["--bind", self.host, "--port", str(self.port), "--save", "", *self._extra_args]
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [self._binary, self.directory / "server.conf", *options],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # Ctrl-C must not reach it, since workers still need it to requeue their jobs.
                start_new_session=True,
            )

    def _wait_until_ready(self) -> bool:
        deadline = time.monotonic() + _START_SECONDS
        while self.running and time.monotonic() < deadline:
            with suppress(OSError, psutil.Error):
                if self._owns_port() and self._has_loaded():
                    return True
            time.sleep(0.003)
        return False

    def _owns_port(self) -> bool:
        # An answer alone proves nothing: it may come from another server that won the port.
        return any(
            connection.status == psutil.CONN_LISTEN and connection.laddr == (self.host, self.port)
            for connection in psutil.Process(self.process.pid).net_connections("tcp")
        )

    def _has_loaded(self) -> bool:
        with socket.create_connection((self.host, self.port), timeout=1) as connection:
            connection.sendall(b"PING\r\n")
            try:
                return not connection.recv(64).startswith(b"-LOADING")
            except ConnectionResetError:  # How a TLS port answers plain text.
                return self.running
