"""Identifies the place in the code where a loop begins, in a way that survives most edits.

A call is described by the names and constants in its bytecode, so comments, formatting and the
code around it make no difference. The source text is not used, because a deploy may already have
replaced it. The digests made here are stored with each cursor, so their inputs must not change.
"""

import dis
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple
from uuid import UUID

from .bytecode import instructions_of, is_standard_library, loop_variables, module_of

_NONLOCAL_OPCODES = frozenset({*dis.hasname, *dis.hasfree})
_NAME_OPCODES = _NONLOCAL_OPCODES | frozenset(dis.haslocal)
_OWN_PACKAGE = __name__.partition(".")[0] + "."
# A site's details are "<digest of the body> <bit set of the names in it>", or use these.
# They are stored with cursors, so their values cannot change.
_AMBIGUOUS = "?"  # In place of both parts: after an edit, the loop cannot be recognised.
_DUPLICATED = "twin"  # In place of the bit set: only an identical body identifies the loop.


class CallSite(NamedTuple):
    """The place in the code where a loop begins."""

    name: str  # A digest of the calls that lead to it, and of the items of plain loops around them.
    version: str  # A digest that changes when any of those functions does.
    details: str  # What `is_same_loop` compares once the version has changed.
    is_only_loop: bool  # Whether its function has no other resumable loop.


class _Variable(NamedTuple):
    """A variable of a plain `for` statement around a call."""

    name: str
    is_used: bool  # Whether the call may depend on it.


class _CallFingerprint(NamedTuple):
    """What identifies one call in one function, even after the code is edited."""

    name: str  # A digest of the call's own names and constants.
    version: str  # A digest of the whole function.
    body: str  # A digest of the body of the `for` statement that loops over it, if any.
    body_names: int  # A bit for each global and attribute in that body.
    has_duplicate: bool  # Whether the function makes the same call elsewhere.
    is_ambiguous: bool  # Whether such a duplicate has the same body too.
    is_only_loop: bool
    variables: tuple[_Variable, ...]


class _SourceRange(NamedTuple):
    """The line and column at which an instruction's source starts, and those at which it ends."""

    start: tuple[int, int]
    end: tuple[int, int]


def site_of(frame: FrameType, job_code: CodeType | None, label: str) -> CallSite:
    """Return the site of the loop that `frame` begins, from the calls between it and the job."""
    calls: list[_CallFingerprint] = []
    labels = [label]
    has_reached_job = False
    caller: FrameType | None = frame
    while caller is not None and not has_reached_job:
        module = module_of(caller)
        if calls and module.startswith(_OWN_PACKAGE):
            # These two modules call a job's function and a step's function.
            has_reached_job = module.endswith((".executor", ".steps"))
            break
        if not calls or not is_standard_library(module):
            call = _call_at(caller.f_code, caller.f_lasti)
            calls.append(call)
            if caller.f_code is not job_code:  # A job's function may be renamed.
                labels.append(caller.f_code.co_qualname.rpartition("<locals>.")[2])
            if call.variables:
                values = caller.f_locals
                for name, is_used in call.variables:
                    labels.append(_item_label(values.get(name), is_used))
        has_reached_job = caller.f_code is job_code
        caller = caller.f_back
    return _site(tuple(calls), tuple(labels), None if has_reached_job else job_code)


@lru_cache(256)
def _site(
    calls: tuple[_CallFingerprint, ...], labels: tuple[str, ...], unreached_job: CodeType | None
) -> CallSite:
    """Combine the calls that lead to a loop, innermost first, into its site.

    `unreached_job` is given for a loop in a task or thread, where the call that started it is
    not on the stack. Then any edit to the job changes the site's version.
    """
    loop, *callers = calls
    versions = [call.version for call in calls]
    if unreached_job:
        versions += _code_tokens(unreached_job)
    if unreached_job or loop.is_ambiguous or any(call.has_duplicate for call in callers):
        details = _AMBIGUOUS
    elif loop.has_duplicate:
        details = f"{loop.body} {_DUPLICATED}"
    else:
        details = f"{loop.body} {loop.body_names:x}"
    return CallSite(
        name=_digest([*(call.name for call in calls), *labels]),
        version=_digest(versions),
        details=details,
        is_only_loop=loop.is_only_loop,
    )


def is_same_loop(old_details: str, new_details: str) -> bool:
    """Return whether two sites of one name, in two versions of the code, are the same loop."""
    if _AMBIGUOUS in (old_details, new_details):
        return False
    old_body, old_names = old_details.split()
    new_body, new_names = new_details.split()
    if old_body == new_body:
        return True
    if _DUPLICATED in (old_names, new_names):
        return False
    # The body may have gained calls or lost calls. If it has done both, it may be another loop.
    old_bits, new_bits = int(old_names, 16), int(new_names, 16)
    return (old_bits | new_bits) in (old_bits, new_bits)


def _item_label(item: Any, is_used: bool) -> str:
    """Return text for the item of a plain loop that is the same in any process, or "".

    A number or a row that the call does not use, such as a retry counter, is left out.
    """
    if isinstance(item, type | FunctionType):
        return item.__qualname__
    if isinstance(item, str):
        return item
    if not is_used:
        return ""
    if type(item) in (int, UUID):
        return ascii(item)
    for name in ("pk", "id"):
        with suppress(Exception):  # The item is the user's, and its attributes may raise anything.
            key = getattr(item, name)
            if type(key) in (int, str, UUID):
                return ascii(key)
    return ""


@lru_cache(1024)
def _call_at(code: CodeType, offset: int) -> _CallFingerprint:
    """Describe the call that a function makes at this offset in its bytecode."""
    instructions = instructions_of(code)
    loops = list(_for_statements(instructions))

    def tokens(chosen: Iterable[dis.Instruction]) -> list[str]:
        return [token for instruction in chosen for token in _tokens(code, instruction)]

    def expression_of(call: dis.Instruction) -> list[str]:
        outer = _source_range(call)
        return tokens(each for each in instructions if _contains(outer, _source_range(each)))

    def body_of(call: dis.Instruction) -> list[dis.Instruction]:
        last_line, _ = _source_range(call).end
        for loop in loops:
            first_line, _ = _source_range(loop[0]).start
            if loop[0].offset > call.offset and first_line <= last_line:
                return loop
        return []

    call = [each for each in instructions if each.offset <= offset][-1]
    expression = expression_of(call)
    body = body_of(call)
    # By source range, because the compiler may emit one call several times.
    all_calls = {_source_range(each): each for each in instructions if each.opname == call.opname}
    same_calls = [place for place, each in all_calls.items() if expression_of(each) == expression]
    same_loops = [
        place for place in same_calls if tokens(body_of(all_calls[place])) == tokens(body)
    ]
    occurrence = same_calls.index(_source_range(call))

    variables = []
    for loop in loops:
        if loop[0].offset < call.offset <= loop[-1].offset:
            for name in loop_variables(loop):
                variables.append(_Variable(name, name in expression or name in code.co_cellvars))

    return _CallFingerprint(
        name=_digest(expression),
        version=_digest([*_code_tokens(code), str(occurrence)]),
        body=_digest(tokens(body)),
        body_names=_name_bits(body),
        has_duplicate=len(same_calls) > 1,
        is_ambiguous=len(same_loops) > 1,
        is_only_loop=sum(token in ("each", "aeach") for token in tokens(instructions)) <= 1,
        variables=tuple(variables),
    )


def _for_statements(instructions: list[dis.Instruction]) -> Iterator[list[dis.Instruction]]:
    """Yield the instructions of each `for` statement, from its request for the next item."""
    for start, head in enumerate(instructions):
        if head.opname == "FOR_ITER":
            yield [each for each in instructions[start:] if each.offset < head.argval]
        elif head.opname == "GET_ANEXT":
            jumps_back = [
                each
                for each in instructions
                if each.opcode in dis.hasjrel and each.argval == head.offset
            ]
            last = jumps_back[-1] if jumps_back else instructions[-1]
            yield [each for each in instructions[start:] if each.offset <= last.offset]


def _name_bits(instructions: list[dis.Instruction]) -> int:
    """Return a set of 128 bits, with one set for each global or attribute that is used."""
    bits = 0
    for instruction in instructions:
        if instruction.opcode in _NONLOCAL_OPCODES:
            bits |= 1 << (int(_digest([instruction.argval]), 16) % 128)
    return bits


def _source_range(instruction: dis.Instruction) -> _SourceRange:
    source = instruction.positions or dis.Positions()
    return _SourceRange(
        start=(source.lineno or 0, source.col_offset or 0),
        end=(source.end_lineno or 0, source.end_col_offset or 0),
    )


def _contains(outer: _SourceRange, inner: _SourceRange) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end


def _code_tokens(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        yield from _tokens(code, instruction)


def _tokens(code: CodeType, instruction: dis.Instruction) -> Iterator[str]:
    """Yield the names and constants that an instruction refers to."""
    if instruction.opcode in _NAME_OPCODES:
        if isinstance(instruction.argval, tuple):
            yield from instruction.argval
        else:
            yield instruction.argval
    elif instruction.opname == "LOAD_SMALL_INT":
        yield str(instruction.arg)
    elif instruction.opcode in dis.hasconst:
        constant = code.co_consts[instruction.arg or 0]
        if isinstance(constant, CodeType):
            yield from _code_tokens(constant)
        elif isinstance(constant, frozenset):  # Its order differs between processes.
            yield ascii(sorted(map(ascii, constant)))
        elif constant is not None:
            yield ascii(constant)


def _digest(tokens: list[str]) -> str:
    return blake2b(ascii(tokens).encode(), digest_size=6).hexdigest()
