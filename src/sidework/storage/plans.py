"""Plans say what to send and how to read the reply, with no I/O: a sync and an async driver run them.

A driver sends a command again if its connection fails, so every command must be harmless twice.
Reads are, moves that prove a claim are, and `Script.once` makes any other write so.
"""

import fnmatch
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Generator, Iterator
from functools import cache, cached_property
from pathlib import Path
from time import monotonic
from typing import Any, TypeAlias, TypeVar

import msgspec
from hiredis import ReplyError

from ..core.errors import Unavailable, shown_as
from .client.shortage import is_shortage
from .client.url import Node
from .keys import NAMES, Keys

T = TypeVar("T")

_LUA = Path(__file__).with_name("lua")
_LANE_LIFE = 300.0  # Seconds for which a lane is used. lib/once.lua keeps it ten minutes longer.


class Command(msgspec.Struct, gc=False):
    """One command to the server that holds a shard. An error reply is raised in the plan, as Unavailable."""

    keys: Keys
    words: tuple[Any, ...]
    blocks: float = 0.0  # The seconds for which the server may hold the reply back.
    durable: bool = (
        False  # Whether replicas must have the write before it counts, where there are any.
    )
    movable: bool = (
        False  # Whether to fail at once if the shard is away, as the caller can do without it.
    )
    before: tuple[tuple[Any, ...], ...] = ()  # The start of a transaction that `words` ends.
    adds_jobs: bool = False  # Whether to refuse a server that may evict them. It must be durable.
    # Set by a topology, and then the command is tried once.
    node: Node | None = None
    then: tuple[
        tuple[Any, ...], ...
    ] = ()  # Sent with it on the same connection. The reply is a list of all.
    keeps_errors: bool = False  # The reply is such a list, and even the first may be an error.


class Pause(msgspec.Struct, gc=False):
    """Do nothing for a while."""

    seconds: float


class Shared(msgspec.Struct, gc=False):
    """One item of work that the async driver may do in the same round trip as others for that `plan`."""

    plan: "Callable[[list[Any]], Plan[list[Any]]]"  # Gives a result for each item.
    item: Any


class Expect(msgspec.Struct, gc=False):
    """Wait up to `seconds` for a script to put `token` into an inbox. The reply is what `sign_up` gave.

    `sign_up` is passed the inbox's name. If it gives anything but None, there is no wait.
    """

    keys: Keys
    token: bytes
    sign_up: "Callable[[str], Plan[Any]]"
    seconds: float


class ExternalCall(msgspec.Struct, gc=False):
    """I/O with something other than Redis. The reply is what the function for the driver's colour gives."""

    run: Callable[[], Any]
    arun: Callable[[], Awaitable[Any]]


Plan: TypeAlias = Generator[Command | Shared | Expect | Pause | ExternalCall, Any, T]


class Refused(Exception):
    """An error reply. Drivers turn it into one of the public errors."""


@shown_as(Unavailable)
class ScriptMissing(Unavailable):
    """The server has not seen the script yet, or has been restarted or flushed since."""


@shown_as(Unavailable)
class Unreachable(Unavailable):
    """The server did not answer, or is not the one to ask just now."""

    landed = False  # Whether the command may have been carried out all the same.
    timed_out = False
    redirected = False  # The node is well, but the shard has left it or is leaving.
    local = False  # This process has run out of something, and the server may be well.


def shortage_error(error: OSError) -> Unreachable:
    """The public error for a lack of descriptors, memory or threads."""
    fault = Unreachable(
        f"This process lacks the resources to call Redis: {error.strerror}. Try again when it "
        "holds fewer files, sockets or threads, or raise its limits (ulimit)."
    )
    fault.local = True
    return fault


def send(keys: Keys, *words: Any, blocks: float = 0.0, movable: bool = False) -> Plan[Any]:
    """The reply to one command."""
    return (yield Command(keys, words, blocks, movable=movable))


def pairs(reply: list[bytes]) -> dict[str, bytes]:
    """A hash, from the reply of HGETALL."""
    return {
        name.decode(errors="replace"): value
        for name, value in zip(reply[::2], reply[1::2], strict=True)
    }


def checked(reply: Any) -> Any:
    """The reply, unless it is an error."""
    if type(reply) is ReplyError:
        raise Refused(str(reply))
    return reply


@cache
def sources() -> dict[str, str]:
    """All the Lua, by name. It is read at one time, since another release may be installed over a running process."""
    try:
        files = sorted(_lua_files(_LUA))
        return {file.relative_to(_LUA).as_posix()[:-4]: file.read_text() for file in files}
    except OSError as error:
        if is_shortage(error):
            raise shortage_error(error) from None
        raise


def _lua_files(folder: Path) -> Iterator[Path]:
    """Unlike `rglob`, this raises if a folder cannot be read."""
    for path in folder.iterdir():
        if path.suffix == ".lua":
            yield path
        elif path.is_dir():
            yield from _lua_files(path)


class Script:
    """A file in lua/, joined with the files that it names in `--include` lines, less comments and indents.

    A file is included once, where it is first named. `--paste` puts it there in any case.
    """

    def __init__(self, name: str, adds_jobs: bool = False) -> None:
        self.name, self._adds_jobs = name, adds_jobs

    @cached_property
    def text(self) -> str:
        unread = dict(sources())

        def read(pattern: str) -> str:
            text = "\n".join([unread.pop(name) for name in fnmatch.filter(unread, pattern)])
            return re.sub(r"(?m)^ *--include (\S+)$", lambda found: read(found[1]), text)

        code = re.sub(r"(?m)^ *--paste (\S+)$", lambda found: sources()[found[1]], read(self.name))
        code = re.sub(r"(?m)^ *(--.*)?", "", code)
        return re.sub(r"\bkey\.(\w+)", lambda found: f'(prefix .. "{NAMES[found[1]]}")', code)

    @cached_property
    def sha(self) -> bytes:
        return hashlib.sha1(self.text.encode(), usedforsecurity=False).hexdigest().encode()

    def words(self, keys: Keys, *args: Any) -> tuple[Any, ...]:
        """The command that calls the script, if the server has it."""
        return (b"EVALSHA", self.sha, *keys.declared, *args)

    def call(
        self,
        keys: Keys,
        *args: Any,
        once: bool = False,
        durable: bool = False,
        movable: bool = False,
        after: tuple[Any, ...] = (),
    ) -> Plan[Any]:
        """The script's reply; or if it comes `after` a plain command, in one transaction with that, both replies."""
        if once:
            lanes = _lanes[os.getpid()]
            try:
                lane, serial, ends_at = lanes.pop()
            except IndexError:
                ends_at = 0.0
            if ends_at <= (now := monotonic()):
                lane, serial, ends_at = os.urandom(9).hex().encode(), 0, now + _LANE_LIFE
            args = (lane, serial + 1, *args)
        try:
            if after:  # By its text: once the transaction has begun, it would be too late to find it missing.
                before = ((b"MULTI",), after, (b"EVAL", self.text, *keys.declared, *args))
                return (
                    yield Command(keys, (b"EXEC",), 0.0, durable, movable, before, self._adds_jobs)
                )
            words = (b"EVALSHA", self.sha, *keys.declared, *args)
            command = Command(keys, words, 0.0, durable, movable, (), self._adds_jobs)
            try:
                return (yield command)
            except ScriptMissing:
                command.words = (b"EVAL", self.text, *command.words[2:])
            return (yield command)
        finally:
            if once:
                lanes.append((lane, serial + 1, ends_at))

    def once(
        self, keys: Keys, *args: Any, durable: bool = False, movable: bool = False
    ) -> Plan[Any]:
        """The reply of a script that wraps its work in lib/once.lua: a resend only repeats the reply."""
        return self.call(keys, *args, once=True, durable=durable, movable=movable)


# A lane carries one write at a time, each with a higher serial, so Redis need remember only its last.
# They are kept by process id, since uWSGI forks without running Python's hooks.
_lanes: defaultdict[int, list[tuple[bytes, int, float]]] = defaultdict(list)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lanes.clear)
