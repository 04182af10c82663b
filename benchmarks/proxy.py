"""A loopback proxy that delays requests: `python -m benchmarks.proxy PORT SECONDS`.

It uses select(), whose timeout is in microseconds. Event loops round theirs to milliseconds.
"""

import contextlib
import select
import socket
import sys
import time
from collections import deque

from benchmarks.adapters.jobs import report


def serve(listener: socket.socket, port: int, delay: float) -> None:
    """Relay connections to `port` forever. Requests wait `delay` seconds, and replies do not."""
    partner: dict[socket.socket, socket.socket] = {}
    clients: set[socket.socket] = set()
    delayed: deque[tuple[float, socket.socket, bytes]] = deque()

    def accept() -> None:
        client, _ = listener.accept()
        server = socket.create_connection(("127.0.0.1", port))
        for end in client, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        partner.update({client: server, server: client})
        clients.add(client)

    def relay(source: socket.socket) -> None:
        data = b""
        with contextlib.suppress(OSError):
            data = source.recv(65536)
        if not data:
            for end in source, partner[source]:
                del partner[end]
                clients.discard(end)
                end.close()
        elif source in clients:
            delayed.append((time.perf_counter() + delay, partner[source], data))
        else:
            send(partner[source], data)

    while True:
        timeout = max(0, delayed[0][0] - time.perf_counter()) if delayed else None
        for source in select.select([listener, *partner], [], [], timeout)[0]:
            if source is listener:
                accept()
            elif source in partner:
                relay(source)
        while delayed and delayed[0][0] <= time.perf_counter():
            _, destination, data = delayed.popleft()
            send(destination, data)


def send(end: socket.socket, data: bytes) -> None:
    with contextlib.suppress(OSError):  # a closed end is noticed when it is read
        end.sendall(data)


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        report(port=listener.getsockname()[1])
        serve(listener, int(sys.argv[1]), float(sys.argv[2]))
