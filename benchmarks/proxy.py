"""A loopback proxy that holds requests back: `python -m benchmarks.proxy PORT SECONDS`.

It waits in select(), whose time-out counts microseconds; event loops round theirs to milliseconds.
"""

import contextlib
import select
import socket
import sys
import time
from collections import deque

from benchmarks.adapters.jobs import report


def serve(listener: socket.socket, port: int, delay: float) -> None:
    partner: dict[socket.socket, socket.socket] = {}
    clients: set[socket.socket] = set()
    held: deque[tuple[float, socket.socket, bytes]] = deque()

    def accept() -> None:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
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
            held.append((time.perf_counter() + delay, partner[source], data))
        else:
            send(partner[source], data)

    while True:
        timeout = max(0, held[0][0] - time.perf_counter()) if held else None
        for source in select.select([listener, *partner], [], [], timeout)[0]:
            if source is listener:
                accept()
            elif source in partner:
                relay(source)
        while held and held[0][0] <= time.perf_counter():
            send(*held.popleft()[1:])


def send(end: socket.socket, data: bytes) -> None:
    with contextlib.suppress(OSError):  # a closed end is noticed when it is read
        end.sendall(data)


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        report(port=listener.getsockname()[1])
        serve(listener, int(sys.argv[1]), float(sys.argv[2]))
