"""Bundles the Lua files in lua/ into scripts, and calls them.

A file at the top of lua/ is a script. The files in its folders are modules: each returns a value,
which another file gets with `require("lib/queue")`. A module runs when it is first required, so a
call pays only for the modules that it uses. `key.NAME` stands for a key from `keys.NAMES`.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import msgspec

from ..core.errors import Unavailable
from .client.errors import shortage_error
from .client.shortage import is_shortage
from .keys import NAMES, Keys
from .plans import Command, Plan, T

_LUA = Path(__file__).with_name("lua")

# The seconds for which a producer id is used. lib/idempotent.lua keeps it ten minutes longer.
_PRODUCER_ID_LIFETIME = 300.0

_TOP_LEVEL_REQUIRE = re.compile(r'(?m)^local \w+ = require\("(.+)"\)')

# Redis has no `require`, so each script defines it. The modules are the branches of one function,
# because Redis would create a function for each module on every call.
_START_OF_MODULES = """local require
local function run_module(module_name)
if false then"""
_END_OF_MODULES = """end
end
local loaded_modules = {}
function require(name)
local module = loaded_modules[name]
if not module then
module = run_module(name)
loaded_modules[name] = module
end
return module
end"""


@cache
def sources() -> dict[str, str]:
    """Return the text of every Lua file, by its path without ".lua".

    They are all read at once, because a deploy may replace the files while this process runs.
    """
    try:
        files = sorted(_lua_files(_LUA))
        return {
            file.relative_to(_LUA).with_suffix("").as_posix(): file.read_text() for file in files
        }
    except OSError as error:
        if is_shortage(error):
            raise shortage_error(error) from None
        raise


def _lua_files(folder: Path) -> Iterator[Path]:
    """Yield the Lua files under a folder. Unlike `rglob`, this raises if one cannot be read."""
    for path in folder.iterdir():
        if path.suffix == ".lua":
            yield path
        elif path.is_dir():
            yield from _lua_files(path)


class Bundle(NamedTuple):
    """A script together with the modules that it uses."""

    text: str
    first_lines: dict[str, int]  # The line of `text` on which each file starts, in order.

    def with_source_locations(self, message: str) -> str:
        """Return an error message with its line numbers replaced by source files and lines."""

        def location(found: re.Match[str]) -> str:
            line = int(found[1])
            for file, first in reversed(self.first_lines.items()):
                if first <= line:
                    return f"{file}:{line - first + 1}"
            return found[0]

        return re.sub(r"@?user_script:(\d+)", location, message)


def bundle(name: str, files: Mapping[str, str]) -> Bundle:
    """Join a script, the prelude and the modules that it uses into one text."""
    shebang = files[name].partition("\n")[0]
    lines = [shebang]
    first_lines: dict[str, int] = {}

    def add_file(file: str, source: str) -> None:
        first_lines[f"{file}.lua"] = len(lines) + 1
        lines.extend(_compile(source).splitlines())

    # A module that the script always needs, and that needs no other, runs first and is kept in a
    # variable. That is faster than going through `require`, and matters to a plain enqueue.
    variables = {
        module: module.replace("/", "_")
        for module in _TOP_LEVEL_REQUIRE.findall(files[name])
        if not _TOP_LEVEL_REQUIRE.search(files[module])
    }

    add_file("lib/prelude", files["lib/prelude"])
    lines += [f"local {variable}" for variable in variables.values()]
    lines += _START_OF_MODULES.splitlines()
    for module in _modules_used_by(name, files):
        lines.append(f'elseif module_name == "{module}" then')
        if module in variables:
            lines.append(f"return {variables[module]}")
        else:
            add_file(module, files[module])
    source_map_at = len(lines)
    lines += ["", *_END_OF_MODULES.splitlines()]

    source = files[name]
    for module, variable in variables.items():
        lines.append("do")
        add_file(module, re.sub(r"(?m)^return ", f"{variable} = ", files[module]))
        lines.append("end")
        source = source.replace(f'require("{module}")', variable)
    add_file(name, source)

    # With this module, lib/source_location.lua can name source files in Redis's log.
    source_map = " ".join(f"{line} {file}" for file, line in first_lines.items())
    lines[source_map_at] = f'elseif module_name == "source_map" then return "{source_map}"'
    return Bundle("\n".join(lines), first_lines)


def _modules_used_by(name: str, files: Mapping[str, str]) -> list[str]:
    """Return the modules that a file names in strings, then those that they name, and so on."""
    found = [name]
    for file in found:  # The list grows during the loop.
        for module in re.findall(r'"((?:lib|features)/[\w/]+)"', files[file]):
            if module not in found:
                found.append(module)
    return found[1:]


@cache
def _compile(source: str) -> str:
    """Fill in key names, and remove indents and comment lines. Line numbers do not change."""

    def key(found: re.Match[str]) -> str:
        expression = f'prefix .. "{NAMES[found[1]]}"'
        # Without parentheses, Lua joins this and what follows in one step.
        return expression + found[2] if found[2] else f"({expression})"

    code = re.sub(r"(?m)^#!.*|^ +(--.*)?|^--.*", "", source)
    return re.sub(r"\bkey\.(\w+)( \.\.)?", key, code)


def decode_reply(reply: bytes, kind: type[T]) -> T:
    """Decode a reply from lib/json_reply.lua, in which numbers may be text."""
    # It may quote bytes that another client wrote, which need not be UTF-8.
    return msgspec.json.decode(reply.decode(errors="replace"), type=kind, strict=False)


class Script:
    """A script in lua/. With `adds_jobs`, it is not sent to a server that may evict jobs."""

    def __init__(self, name: str, adds_jobs: bool = False) -> None:
        self.name = name
        self._adds_jobs = adds_jobs

    @cached_property
    def bundle(self) -> Bundle:
        """The script with its modules."""
        return bundle(self.name, sources())

    @property
    def text(self) -> str:
        """The Lua that is sent to Redis."""
        return self.bundle.text

    @cached_property
    def sha(self) -> bytes:
        """The digest by which Redis knows the script."""
        return hashlib.sha1(self.text.encode(), usedforsecurity=False).hexdigest().encode()

    def words(self, keys: Keys, *args: Any) -> tuple[Any, ...]:
        """Return the command that calls the script on a server that has it."""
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
        """Call the script and return its reply.

        With `once`, a producer id and a serial number come before `args`, for lib/idempotent.lua.
        `after` is a command to run first, in the same transaction. Then both replies are returned.
        """
        # Every enqueue runs this, so it is one generator that calls no helpers.
        if once:
            idle_ids = _idle_producer_ids[os.getpid()]
            try:
                producer_id, serial, expires_at = idle_ids.pop()
            except IndexError:
                expires_at = 0.0
            now = monotonic()
            if expires_at <= now:
                producer_id, serial = os.urandom(9).hex().encode(), 0
                expires_at = now + _PRODUCER_ID_LIFETIME
            serial += 1
            args = (producer_id, serial, *args)
        try:
            if after:
                # The text is sent, because a transaction is too late to find the script missing.
                before = ((b"MULTI",), after, (b"EVAL", self.text, *keys.declared, *args))
                end = Command(keys, (b"EXEC",), 0.0, durable, fail_fast, before, self._adds_jobs)
                return (yield end)
            words = (b"EVALSHA", self.sha, *keys.declared, *args)
            command = Command(keys, words, 0.0, durable, fail_fast, (), self._adds_jobs)
            try:
                return (yield command)
            except Unavailable as error:
                if error.reason != "script_missing":
                    raise
                command.words = (b"EVAL", self.text, *command.words[2:])
            return (yield command)
        except Unavailable as error:
            if "user_script:" in str(error):
                error.args = (self.bundle.with_source_locations(str(error)),)
            raise
        finally:
            if once:
                idle_ids.append((producer_id, serial, expires_at))

    def once(
        self, keys: Keys, *args: Any, durable: bool = False, fail_fast: bool = False
    ) -> Plan[Any]:
        """Call a script that uses lib/idempotent.lua, so that a resend only repeats the reply."""
        return self.call(keys, *args, once=True, durable=durable, fail_fast=fail_fast)


# Each idle producer id, with its last serial number and when it expires. An id is used for one
# write at a time, so Redis need only remember its last. They are kept by process id, because uWSGI
# forks without running Python's hooks.
_idle_producer_ids: defaultdict[int, list[tuple[bytes, int, float]]] = defaultdict(list)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_producer_ids.clear)
