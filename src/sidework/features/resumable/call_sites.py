"""Where in the code a loop begins, described so that a later version of the code can recognise it.

A call is described by the names and constants in its bytecode, so comments, layout and the code
around it make no difference. The source text is not used: a deploy may already have replaced it.
"""

import dis
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple
from uuid import UUID

from .read_ahead import bound_by

_NONLOCAL = frozenset({*dis.hasname, *dis.hasfree})
_NAMED = _NONLOCAL | frozenset(dis.haslocal)
_OURS = __name__.partition(".")[0] + "."


class CallSite(NamedTuple):
    """The place of a loop."""

    name: str  # The calls that lead to it, and the items of the plain loops around those.
    version: str  # The same only while all those functions are unchanged.
    details: str  # What `is_same_loop` compares once they have changed.
    is_only_loop: bool  # In its function.


class _Call(NamedTuple):
    """One call in one function."""

    name: str
    version: str
    body: str  # Of the `for` statement that loops over it, if any.
    uses: int  # A bit for each global and attribute in that body.
    has_twin: bool  # Whether the function makes the same call elsewhere.
    is_ambiguous: bool  # Whether such a twin has the same body too.
    is_only_loop: bool
    variables: tuple[tuple[str, bool], ...]  # Of the loops around it, and whether it may use each.


def site_of(frame: FrameType, job: CodeType | None, label: str) -> CallSite:
    """The site of the loop that this frame begins, in the job whose function has that code."""
    calls: list[_Call] = []
    items, is_detached = [label], True
    caller: FrameType | None = frame
    while caller is not None and is_detached:
        module = str(caller.f_globals.get("__name__"))
        if calls and module.startswith(_OURS):  # The job or the step was called from here.
            is_detached = not module.endswith((".executor", ".steps"))
            break
        if not calls or module.partition(".")[0] not in sys.stdlib_module_names:
            calls.append(call := _call_at(caller.f_code, caller.f_lasti))
            if caller.f_code is not job:  # A job's function may be renamed.
                items.append(caller.f_code.co_qualname.rpartition("<locals>.")[2])
            if call.variables:
                values = caller.f_locals
                items += [_label(values.get(name), is_used) for name, is_used in call.variables]
        is_detached, caller = caller.f_code is not job, caller.f_back
    return _site(tuple(calls), tuple(items), job if is_detached else None)


@lru_cache(256)
def _site(calls: tuple[_Call, ...], items: tuple[str, ...], job: CodeType | None) -> CallSite:
    """With `job`, the loop is in a task or thread, and the call that started that is unknown."""
    loop, *callers = calls
    is_ambiguous = job or loop.is_ambiguous or any(call.has_twin for call in callers)
    versions = [call.version for call in calls] + list(_words_of(job) if job else ())
    return CallSite(
        _digest([*(call.name for call in calls), *items]),
        _digest(versions),
        "?"
        if is_ambiguous
        else f"{loop.body} {'twin' if loop.has_twin else format(loop.uses, 'x')}",
        loop.is_only_loop,
    )


def is_same_loop(details: str, other: str) -> bool:
    """Whether two sites of one name, in two versions of the code, have the same body or nearly."""
    if "?" in (details, other):
        return False
    (body, uses), (other_body, other_uses) = details.split(), other.split()
    if body == other_body:
        return True
    if "twin" in (uses, other_uses):
        return False
    # The body may have gained or lost calls. With both, it may be another loop.
    old, new = int(uses, 16), int(other_uses, 16)
    return old | new in (old, new)


def _label(value: Any, is_used: bool) -> str:
    """The item of a plain loop, if it is the same in any process. Unused counters are left out."""
    if isinstance(value, type | FunctionType):
        return value.__qualname__
    if isinstance(value, str):
        return value
    if not is_used:
        return ""
    if type(value) in (int, UUID):
        return ascii(value)
    for name in ("pk", "id"):
        with suppress(Exception):  # The item is the user's, and its attributes may raise anything.
            if type(key := getattr(value, name)) in (int, str, UUID):
                return ascii(key)
    return ""


@lru_cache(1024)
def _call_at(code: CodeType, offset: int) -> _Call:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    own = [step for step in steps if step.offset <= offset][-1]
    loops = list(_loops(steps))

    def words(chosen: Iterable[dis.Instruction]) -> list[str]:
        return [word for step in chosen for word in _words(code, step)]

    def text(call: dis.Instruction) -> list[str]:
        first, last = _span(call)
        return words(step for step in steps if first <= _span(step)[0] and _span(step)[1] <= last)

    def body(call: dis.Instruction) -> list[dis.Instruction]:
        later = (loop for loop in loops if loop[0].offset > call.offset)
        return next((loop for loop in later if _span(loop[0])[0][0] <= _span(call)[1][0]), [])

    own_text, own_body = text(own), body(own)
    calls = {_span(step): step for step in steps if step.opname == own.opname}
    twins = [span for span, step in calls.items() if text(step) == own_text]
    same_bodies = [span for span in twins if words(body(calls[span])) == words(own_body)]
    used = {int(_digest([step.argval]), 16) % 128 for step in own_body if step.opcode in _NONLOCAL}
    around = [loop for loop in loops if loop[0].offset < own.offset <= loop[-1].offset]
    variables = [name for loop in around for name in _variables(loop)]
    return _Call(
        name=_digest(own_text),
        version=_digest([*_words_of(code), str(twins.index(_span(own)))]),
        body=_digest(words(own_body)),
        uses=sum(1 << bit for bit in used),
        has_twin=len(twins) > 1,
        is_ambiguous=len(same_bodies) > 1,
        is_only_loop=sum(word in ("each", "aeach") for word in words(steps)) <= 1,
        variables=tuple((name, name in own_text or name in code.co_cellvars) for name in variables),
    )


def _loops(steps: list[dis.Instruction]) -> Iterator[list[dis.Instruction]]:
    """The instructions of each `for` statement, from its request for the next item."""
    for start, head in enumerate(steps):
        if head.opname == "FOR_ITER":
            yield [step for step in steps[start:] if step.offset < head.argval]
        elif head.opname == "GET_ANEXT":
            jumps = [
                step for step in steps if step.opcode in dis.hasjrel and step.argval == head.offset
            ]
            end = jumps[-1].offset if jumps else steps[-1].offset
            yield [step for step in steps[start:] if step.offset <= end]


def _variables(loop: list[dis.Instruction]) -> list[str]:
    stores = (
        index for index, step in enumerate(loop) if step.opname.startswith(("STORE", "UNPACK"))
    )
    return bound_by(loop[next(stores, len(loop)) :])


def _span(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    """The line and column at which an instruction's source starts and ends."""
    line, end_line, column, end_column = step.positions or (None,) * 4
    return (line or 0, column or 0), (end_line or 0, end_column or 0)


def _words_of(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        yield from _words(code, step)


def _words(code: CodeType, step: dis.Instruction) -> Iterator[str]:
    """The names and constants that an instruction refers to."""
    if step.opcode in _NAMED:
        yield from step.argval if isinstance(step.argval, tuple) else [step.argval]
    elif step.opname == "LOAD_SMALL_INT":
        yield str(step.arg)
    elif step.opcode in dis.hasconst and (value := code.co_consts[step.arg or 0]) is not None:
        if isinstance(value, CodeType):
            yield from _words_of(value)
        else:
            yield ascii(sorted(map(ascii, value)) if isinstance(value, frozenset) else value)


def _digest(words: list[str]) -> str:
    return blake2b(ascii(words).encode(), digest_size=6).hexdigest()
