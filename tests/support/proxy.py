"""A loopback TCP proxy in front of a server, which breaks on request."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass

HOST = "127.0.0.1"


@dataclass(eq=False)
class ProxiedConnection:
    """A client's connection to the proxy, and the proxy's connection to the server for it."""

    client: asyncio.StreamWriter
    silent: bool
    server: asyncio.StreamWriter | None = None
    request: bytes = b""  # what the client has sent since the last reply
    answered: bytes = b""  # the request before that, whose reply may come in parts

    def cut(self):
        for end in filter(None, (self.client, self.server)):
            end.transport.abort()


class Proxy:
    """A proxy that counts round trips and injects faults.

    Use it as a context manager, and pass its `url` to the client under test.
    """

    def __init__(self, server_port):
        self.port = 0
        self.delay = 0  # seconds added to each round trip
        self.round_trips = 0  # a pipeline counts once; reset it at will
        self.connections = 0  # accepted so far
        self._server_port = server_port
        self._open = set()
        self._silence_new_connections = False
        self._trap = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)

    def __enter__(self):
        self._thread.start()
        self._run(self._listen())
        return self

    def __exit__(self, *exc_info):
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def cut(self):
        """Closes every open connection. New ones work."""
        self._run(self._cut())

    def refuse(self):
        """Closes every open connection, and refuses new ones until `restore()`."""
        self._run(self._refuse())

    def black_hole(self, *, new_connections=False):
        """Silently drops all data on the open connections from now on, with no FIN or RST.

        With `new_connections`, it does the same to later ones, until `restore()`.
        """
        self._silence_new_connections = new_connections
        for connection in self._open.copy():
            connection.silent = True

    def restore(self):
        """Lets new connections work again."""
        self._silence_new_connections = False
        if not self._listener.is_serving():
            self._run(self._listen())

    def swallow_reply(self, request=b"", *, reply=b""):
        """Lets the server run the next matching request, drops its reply and cuts the connection.

        Each pattern is bytes to look for, or a predicate on the bytes. NOSCRIPT never matches,
        since nothing ran. Returns a `threading.Event` that is set when the reply has been dropped.
        """
        swallowed = threading.Event()
        self._trap = (request, reply, swallowed)
        return swallowed

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(10)

    async def _listen(self):
        self._listener = await asyncio.start_server(self._serve, HOST, self.port, limit=1 << 20)
        self.port = self._listener.sockets[0].getsockname()[1]

    async def _cut(self):
        for connection in self._open:
            connection.cut()
        self._open.clear()

    async def _refuse(self):
        self._listener.close()
        await self._cut()

    async def _close(self):
        await self._refuse()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(tasks, timeout=0.05)
            await self._cut()  # a connection that was being accepted meanwhile

    async def _serve(self, from_client, client):
        connection = ProxiedConnection(client, silent=self._silence_new_connections)
        self.connections += 1
        self._open.add(connection)
        with suppress(OSError):
            from_server, connection.server = await asyncio.open_connection(
                HOST, self._server_port, limit=1 << 20
            )
            await asyncio.gather(
                self._pump(connection, from_client, connection.server, self._on_request),
                self._pump(connection, from_server, connection.client, self._on_reply),
            )
        connection.cut()
        self._open.discard(connection)

    async def _pump(self, connection, source, sink, should_pass):
        with suppress(OSError):
            while data := await source.read(1 << 20):
                if (
                    not connection.silent
                    and await should_pass(connection, data)
                    and not sink.is_closing()
                ):
                    sink.write(data)
                    await sink.drain()
        if not connection.silent:
            sink.close()

    async def _on_request(self, connection, data):
        starts_round_trip = not connection.request
        connection.request += data
        if starts_round_trip:
            self.round_trips += 1
            await asyncio.sleep(self.delay)
        return True

    async def _on_reply(self, connection, data):
        connection.answered, connection.request = connection.request or connection.answered, b""
        if self._trap and (sent := connection.answered) and not data.startswith(b"-NOSCRIPT"):
            request, reply, swallowed = self._trap
            if _matches(request, sent) and _matches(reply, data):
                self._trap = None
                swallowed.set()
                connection.cut()
                return False
        return True


def _matches(pattern, data):
    return pattern(data) if callable(pattern) else pattern in data
