"""Starts Redis, the service and its workers, then shows results, a retry, a crash and a stop."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode

from sidework.devserver.server import LocalServer

T = TypeVar("T")

HERE = Path(__file__).absolute().parent
SLOW_NUMBER = 39_999_983 * 40_000_003
STARTED = time.monotonic()


def say(text: str) -> None:
    """Print a line with the time since the start."""
    print(f"{time.monotonic() - STARTED:5.1f} s  {text}", flush=True)


def wait_for(condition: Callable[[], T | None], what: str) -> T:
    """Call `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.01)
    return value


class Client(HTTPServer):
    """Asks the service for factors, and listens for the results."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Receiver)
        self.host = f"127.0.0.1:{self.server_port}"
        self.results: dict[int, list[int]] = {}
        self.fail_next_post = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def ask(self, service: str, number: int) -> None:
        query = urlencode({"number": number, "post_back_url": f"http://{self.host}/result"})
        with closing(HTTPConnection(service, timeout=10)) as connection:
            connection.request("GET", f"/compute_factors?{query}")
            response = connection.getresponse()
            say(f"GET  number={number} -> {response.status} {response.read().decode().strip()}")

    def wait_for_results(self, *numbers: int) -> None:
        wait_for(lambda: self.results.keys() >= set(numbers), f"the factors of {numbers}")


class Receiver(BaseHTTPRequestHandler):
    """Handles the POST of a result."""

    server: Client

    def do_POST(self) -> None:
        result = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        number, factors = result["number"], result["factors"]
        if self.server.fail_next_post:
            self.server.fail_next_post = False
            say(f"POST for {number} refused with 503")
            self.send_response_only(503)
        else:
            say(f"POST {number} = {' * '.join(map(str, factors))}")
            self.server.results[number] = factors
            self.send_response_only(204)
        self.end_headers()


@contextmanager
def running(command: list[str | Path], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Run a command during the block. If the block fails, print the command's log."""
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            yield process
        except Exception:
            print(f"\n{log.name}:\n{log.read_text()}", file=sys.stderr)
            raise
        finally:
            process.terminate()


def show_results(client: Client, service: str) -> None:
    print("\nThe service answers at once, and the results follow.")
    numbers = (360, 600_851_475_143, 2**32 + 1)
    for number in numbers:
        client.ask(service, number)
    client.wait_for_results(*numbers)


def show_retry(client: Client, service: str) -> None:
    print("\nA POST fails, and is retried.")
    client.fail_next_post = True
    client.ask(service, 1001)
    client.wait_for_results(1001)


def show_crash(client: Client, service: str, workers_log: Path) -> None:
    def pids() -> list[str]:
        return re.findall(rf"Process (\d+) is factoring {SLOW_NUMBER}", workers_log.read_text())

    print("\nA worker is killed in mid-job, and another finishes it.")
    client.ask(service, SLOW_NUMBER)
    killed_pid = wait_for(pids, "the job to start")[0]
    os.kill(int(killed_pid), signal.SIGKILL)
    say(f"kill -9 {killed_pid}, the worker that is running the job")
    next_pid = wait_for(lambda: pids()[1:], "the job to start again")[0]
    say(f"worker {next_pid} has started the job again")
    client.wait_for_results(SLOW_NUMBER)


def show_drain(workers: subprocess.Popen[bytes]) -> None:
    print("\nThe workers drain their queue and stop.")
    command = 'kill -QUIT $(cat "$PIDFILE")'
    say(command)
    subprocess.run(command, shell=True, check=True)
    if status := workers.wait(60):
        raise RuntimeError(f"the workers exited with status {status}")
    say("the workers exited with status 0")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up, as on Ctrl-C
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(LocalServer())
        client = stack.enter_context(Client())
        stack.callback(client.shutdown)
        os.environ.update(
            REDIS_URL=server.url,
            ALLOWED_HOSTS=client.host,
            PORT="0",
            PIDFILE=str(scratch / "workers.pid"),
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        )
        service_log, workers_log = scratch / "service.log", scratch / "workers.log"
        stack.enter_context(running([sys.executable, HERE / "service.py"], service_log))
        workers = stack.enter_context(running([HERE / "start-workers"], workers_log))
        listening = wait_for(
            lambda: re.search(r"Listening on (.+)\n", service_log.read_text()), "the service"
        )
        service = listening[1]
        say(f"the service is at http://{service}, its queue at {server.url}")

        show_results(client, service)
        show_retry(client, service)
        show_crash(client, service, workers_log)
        show_drain(workers)


if __name__ == "__main__":
    main()
