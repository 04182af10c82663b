"""A loopback TCP proxy in front of a server, which breaks on request."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass

HOST = "127.0.0.1"


@dataclass(eq=False)
class Link:
    client: asyncio.StreamWriter
    silent: bool
    server: asyncio.StreamWriter | None = None
    request: bytes = b""  # what the client has sent since the last reply
    answered: bytes = b""  # the request before that, whose reply may come in parts

    def cut(self):
        for end in filter(None, (self.client, self.server)):
            end.transport.abort()


class Proxy:
    """Use it as a context manager, and give `url` to the client under test."""

    def __init__(self, server_port):
        self.port = 0
        self.delay = 0  # seconds added to each round trip
        self.round_trips = 0  # a pipeline counts once; reset it at will
        self.connections = 0  # accepted so far
        self._server_port = server_port
        self._links = set()
        self._silence_new_links = False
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
        """Close every open link. New ones work."""
        self._run(self._cut())

    def refuse(self):
        """Close every open link and refuse new ones, until `restore()`."""
        self._run(self._refuse())

    def black_hole(self, *, new_links=False):
        """Drop all that open links carry from now on, with no FIN or RST; new ones too if asked."""
        self._silence_new_links = new_links
        for link in self._links.copy():
            link.silent = True

    def restore(self):
        """Let new links work again."""
        self._silence_new_links = False
        if not self._listener.is_serving():
            self._run(self._listen())

    def swallow_reply(self, request=b"", *, reply=b""):
        """Once, let the server run a matching request, then drop its reply and cut that link.

        Each pattern is bytes to look for, or a predicate on the bytes. NOSCRIPT never matches, as
        nothing ran. Returns a `threading.Event` that is set when the reply has been swallowed.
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
        for link in self._links:
            link.cut()
        self._links.clear()

    async def _refuse(self):
        self._listener.close()
        await self._cut()

    async def _close(self):
        await self._refuse()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(tasks, timeout=0.05)
            await self._cut()  # a link that was being accepted meanwhile

    async def _serve(self, from_client, client):
        link = Link(client, silent=self._silence_new_links)
        self.connections += 1
        self._links.add(link)
        with suppress(OSError):
            from_server, link.server = await asyncio.open_connection(
                HOST, self._server_port, limit=1 << 20
            )
            await asyncio.gather(
                self._pump(link, from_client, link.server, self._on_request),
                self._pump(link, from_server, link.client, self._on_reply),
            )
        link.cut()
        self._links.discard(link)

    async def _pump(self, link, source, sink, should_pass):
        with suppress(OSError):
            while data := await source.read(1 << 20):
                if not link.silent and await should_pass(link, data) and not sink.is_closing():
                    sink.write(data)
                    await sink.drain()
        if not link.silent:
            sink.close()

    async def _on_request(self, link, data):
        starts_round_trip = not link.request
        link.request += data
        if starts_round_trip:
            self.round_trips += 1
            await asyncio.sleep(self.delay)
        return True

    async def _on_reply(self, link, data):
        link.answered, link.request = link.request or link.answered, b""
        if self._trap and (sent := link.answered) and not data.startswith(b"-NOSCRIPT"):
            request, reply, swallowed = self._trap
            if _matches(request, sent) and _matches(reply, data):
                self._trap = None
                swallowed.set()
                link.cut()
                return False
        return True


def _matches(pattern, data):
    return pattern(data) if callable(pattern) else pattern in data
