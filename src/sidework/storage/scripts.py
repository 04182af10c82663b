"""Loads the Lua scripts in lua/ and calls them."""

import fnmatch
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from time import monotonic
from typing import Any

from ..core.errors import Unavailable
from .client.errors import shortage_error
from .client.shortage import is_shortage
from .keys import NAMES, Keys
from .plans import Command, Plan

_LUA = Path(__file__).with_name("lua")
_LANE_LIFE = 300.0  # Seconds for which a lane is used. lib/once.lua keeps it ten minutes longer.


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
        fail_fast: bool = False,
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
                    yield Command(
                        keys, (b"EXEC",), 0.0, durable, fail_fast, before, self._adds_jobs
                    )
                )
            words = (b"EVALSHA", self.sha, *keys.declared, *args)
            command = Command(keys, words, 0.0, durable, fail_fast, (), self._adds_jobs)
            try:
                return (yield command)
            except Unavailable as error:
                if error.reason != "script_missing":
                    raise
                command.words = (b"EVAL", self.text, *command.words[2:])
            return (yield command)
        finally:
            if once:
                lanes.append((lane, serial + 1, ends_at))

    def once(
        self, keys: Keys, *args: Any, durable: bool = False, fail_fast: bool = False
    ) -> Plan[Any]:
        """The reply of a script that wraps its work in lib/once.lua: a resend only repeats the reply."""
        return self.call(keys, *args, once=True, durable=durable, fail_fast=fail_fast)


# A lane carries one write at a time, each with a higher serial, so Redis need remember only its last.
# They are kept by process id, since uWSGI forks without running Python's hooks.
_lanes: defaultdict[int, list[tuple[bytes, int, float]]] = defaultdict(list)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lanes.clear)
