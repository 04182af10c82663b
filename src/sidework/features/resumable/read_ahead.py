"""Detects whether a loop's items are taken one at a time.

Only then does a request for the next item mean that the previous one is done. That is certain if
a `for` statement loops over the call of `each` itself. With a wrapper between the two, such as
`enumerate`, it holds as long as the statement's variables receive each item before the next
request. Any other consumer may be reading ahead: `list`, `batched`, a comprehension or a pool.
"""

import dis
import inspect
import sys
from functools import lru_cache
from itertools import pairwise
from operator import is_not
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .bytecode import (
    instructions_of,
    is_assignment,
    is_standard_library,
    loop_variables,
    module_of,
)

_GENERATOR_FLAGS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_DIRECT_CONSUMER = 2  # The depth of the frame that resumes the generator, seen from `is_done`.
_NOTHING = object()


class _ForStatements(NamedTuple):
    """The `for` statements of a function, by offsets in its bytecode."""

    # The offsets within each instruction that produces what a statement loops over.
    source_offsets: set[int]
    # By the offsets at which a statement asks for its next item, the names that it binds.
    variables_at: dict[int, list[str]]


def is_looped_over(caller: FrameType) -> bool:
    """Return whether the result of the frame's current call goes straight to a `for` statement.

    A statement in a generator does not count, as it may pass the items on.
    """
    if caller.f_code.co_flags & _GENERATOR_FLAGS:
        return False
    return caller.f_lasti in _for_statements(caller.f_code).source_offsets


class ReadAheadDetector:
    """Watches the consumer of a generator. Create it in the generator, before the first `yield`.

    It keeps no frame, because that would keep the generator alive after a `break`.
    """

    def __init__(self) -> None:
        # The consumer is the first frame that is neither a generator nor an iterator's method.
        frame = sys._getframe(1)
        self._consumer_depth = 1
        while frame.f_back and _is_iterator(frame.f_code):
            frame = frame.f_back
            self._consumer_depth += 1
        self._code = frame.f_code
        self._variables_at = _for_statements(frame.f_code).variables_at
        self._variables = self._variables_at.get(frame.f_lasti)
        if is_standard_library(module_of(frame)):
            # Where it loops over a job's items, it hands them to other threads or tasks.
            self._variables = None
        self._values = [frame.f_locals.get(name, _NOTHING) for name in self._variables or ()]
        self._last_done: Any = _NOTHING

    def is_done(self, item: Any) -> bool:
        """Return whether the statement has certainly run its body for the item just yielded."""
        try:
            frame = sys._getframe(self._consumer_depth)
        except ValueError:
            return False
        if not self._variables or frame.f_code is not self._code:
            return False
        if self._variables_at.get(frame.f_lasti) is not self._variables:
            return False  # It is not the same statement that asks.
        previous_values = self._values
        local_values = frame.f_locals
        values = self._values = [local_values.get(name, _NOTHING) for name in self._variables]
        if any(map(is_not, values, previous_values)):
            # A wrapper written in Python may have passed on something else, and kept the item.
            is_done = self._consumer_depth == _DIRECT_CONSUMER or _contain_item(values, item)
        else:
            # The same item twice in a row changes no variable, and neither does reading ahead.
            # This uses `map`, because a comprehension may have a frame of its own.
            wrappers = list(map(sys._getframe, range(_DIRECT_CONSUMER, self._consumer_depth)))
            is_done = item is self._last_done and all(
                _never_reads_ahead(wrapper.f_code, wrapper.f_lasti) for wrapper in wrappers
            )
        self._last_done = item if is_done else _NOTHING
        return is_done


def _is_iterator(code: CodeType) -> bool:
    return bool(code.co_flags & _GENERATOR_FLAGS) or code.co_name in ("__next__", "__anext__")


def _contain_item(values: list[Any], item: Any) -> bool:
    """Return whether the values have the item: by itself, in a tuple from `zip`, or unpacked."""
    for value in values:
        if value is item or (type(value) is tuple and any(part is item for part in value)):
            return True
    if isinstance(item, tuple | list) and item:
        return all(_contain_item(values, part) for part in item)
    return False


@lru_cache(256)
def _never_reads_ahead(code: CodeType, offset: int) -> bool:
    """Return whether a wrapper that asks for an item at `offset` passes it on before the next."""
    instructions = list(dis.get_instructions(code))
    if not code.co_flags & _GENERATOR_FLAGS:
        # A `__next__` method must make one call, and have no loop.
        names = [instruction.opname for instruction in instructions]
        calls = sum(name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX") for name in names)
        return calls == 1 and not any("BACKWARD" in name for name in names)
    if offset not in _for_statements(code).variables_at:
        return False
    # A generator's loop must reach a `yield` before any jump.
    is_in_body = False
    for instruction in instructions:
        if instruction.offset > offset and instruction.opname.startswith("STORE"):
            is_in_body = True
        if is_in_body and instruction.opname == "YIELD_VALUE":
            return True
        if is_in_body and instruction.opcode in dis.hasjrel:
            return False
    return False


@lru_cache(256)
def _for_statements(code: CodeType) -> _ForStatements:
    instructions = instructions_of(code)
    # An instruction covers all the offsets up to the next one.
    boundaries = [*(instruction.offset for instruction in instructions), len(code.co_code)]
    offsets = [range(start, end) for start, end in pairwise(boundaries)]
    statements = _ForStatements(source_offsets=set(), variables_at={})
    for head in _statement_heads(instructions):
        if instructions[head - 1].opname in ("GET_ITER", "GET_AITER"):
            statements.source_offsets.update(offsets[head - 2])
        variables = loop_variables(instructions[head:])
        index = head
        while not is_assignment(instructions[index]):
            statements.variables_at.update(dict.fromkeys(offsets[index], variables))
            index += 1
    return statements


def _statement_heads(instructions: list[dis.Instruction]) -> list[int]:
    """Return the index at which each `for` statement asks for an item. Skips comprehensions."""
    heads: list[int] = []
    for index, instruction in enumerate(instructions):
        if instruction.opname in ("FOR_ITER", "GET_ANEXT"):
            heads.append(index)
        elif instruction.opname in ("LIST_APPEND", "SET_ADD", "MAP_ADD"):
            # This ends a comprehension. On the stack, the iterators of its clauses lie above its
            # result, so the result's depth tells how many of the latest loops are its own.
            entries_above = instruction.argval - 1
            while entries_above > 0 and heads:
                before_head = instructions[heads.pop() - 1]
                entries_above -= 1
                if before_head.opname == "GET_ITER":  # It may push more than the iterator.
                    entries_above -= dis.stack_effect(before_head.opcode, before_head.arg)
    return heads
