"""Whether a loop's items are taken one at a time, so that the request for the next one means that the last is done.

That is sure if a `for` statement loops over the call of `each` itself. With a wrapper between the two, such as
`enumerate`, it holds as long as the statement's variables take each item before the next request.
Whatever else takes items may be reading ahead: `list`, `batched`, a comprehension, a pool.
"""

import dis
import inspect
import sys
from functools import lru_cache
from itertools import dropwhile, pairwise
from operator import is_not
from types import CodeType, FrameType
from typing import Any, NamedTuple

_YIELDS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class _Statements(NamedTuple):
    """The `for` statements of a function, by offsets in its bytecode."""

    sources: set[int]  # Within the instruction that gives what one loops over.
    heads: dict[
        int, list[str]
    ]  # Within those that ask for its next item, with the names that it binds.


def is_looped_over(caller: FrameType) -> bool:
    """Whether what this frame is calling goes straight to a `for` statement. A generator's may pass its items on."""
    return (
        not caller.f_code.co_flags & _YIELDS
        and caller.f_lasti in _statements(caller.f_code).sources
    )


class ReadAheadDetector:
    """Watches whoever takes a generator's items. Make it in the generator, before the first `yield`.

    It keeps no frame, which would keep the generator alive after a `break`.
    """

    def __init__(self) -> None:
        frame, self._depth = sys._getframe(1), 1
        while frame.f_back and (
            frame.f_code.co_flags & _YIELDS or frame.f_code.co_name in ("__next__", "__anext__")
        ):
            frame, self._depth = frame.f_back, self._depth + 1
        self._code, self._heads = frame.f_code, _statements(frame.f_code).heads
        # Where the standard library loops over a job's items, it hands them to other threads or tasks.
        foreign = str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names
        self._names = None if foreign else self._heads.get(frame.f_lasti)
        self._values = [frame.f_locals.get(name, self) for name in self._names or ()]
        self._last_done: Any = self

    def has_done(self, item: Any) -> bool:
        """After the `yield` of `item`: whether the statement has surely run its body for it."""
        try:
            frame = sys._getframe(self._depth)
        except ValueError:
            return False
        if (
            not self._names
            or frame.f_code is not self._code
            or self._heads.get(frame.f_lasti) is not self._names
        ):
            return False
        variables, before = frame.f_locals, self._values
        values = self._values = [variables.get(name, self) for name in self._names]
        if any(map(is_not, values, before)):
            # A wrapper written in Python may have handed on something else, and kept the item.
            done = self._depth == 2 or _holds(values, item)
        else:
            # The same item twice in a row changes no variable, and neither does reading ahead.
            wrappers = list(map(sys._getframe, range(2, self._depth)))
            done = item is self._last_done and all(map(_hands_on_each_item, wrappers))
        self._last_done = item if done else self
        return done


def _holds(values: list[Any], item: Any) -> bool:
    """Whether the variables have the item: by itself, in a tuple from `zip`, or unpacked."""
    for value in values:
        if value is item or (type(value) is tuple and any(part is item for part in value)):
            return True
    return (
        isinstance(item, tuple | list) and bool(item) and all(_holds(values, part) for part in item)
    )


def _hands_on_each_item(wrapper: FrameType) -> bool:
    """Whether a wrapper cannot ask for two items without handing one on in between."""
    return _never_reads_ahead(wrapper.f_code, wrapper.f_lasti)


@lru_cache(256)
def _never_reads_ahead(code: CodeType, offset: int) -> bool:
    steps = list(dis.get_instructions(code))
    if not code.co_flags & _YIELDS:  # A `__next__` method must make one call, in no loop.
        calls = sum(step.opname in ("CALL", "CALL_KW", "CALL_FUNCTION_EX") for step in steps)
        return calls == 1 and not any("BACKWARD" in step.opname for step in steps)
    if offset not in _statements(code).heads:
        return False
    body = dropwhile(
        lambda step: step.offset <= offset or not step.opname.startswith("STORE"), steps
    )
    turns = (step for step in body if step.opname == "YIELD_VALUE" or step.opcode in dis.hasjrel)
    return next((step.opname == "YIELD_VALUE" for step in turns), False)


@lru_cache(256)
def _statements(code: CodeType) -> _Statements:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    spans = [
        range(*pair) for pair in pairwise([*(step.offset for step in steps), len(code.co_code)])
    ]
    starts: list[int] = []
    for index, step in enumerate(steps):
        if step.opname in ("FOR_ITER", "GET_ANEXT"):
            starts.append(index)
        elif step.opname in ("LIST_APPEND", "SET_ADD", "MAP_ADD"):
            above = (
                step.argval - 1
            )  # On the stack, the iterators of a comprehension's clauses lie above its result.
            while above > 0 and starts:
                opening = steps[starts.pop() - 1]
                above -= 1 + (
                    dis.stack_effect(opening.opcode, opening.arg)
                    if opening.opname == "GET_ITER"
                    else 0
                )
    found = _Statements(set(), {})
    for start in starts:
        if steps[start - 1].opname in ("GET_ITER", "GET_AITER"):
            found.sources.update(spans[start - 2])
        end = next(
            index
            for index in range(start, len(steps))
            if steps[index].opname.startswith(("STORE", "UNPACK"))
        )
        names = bound_by(steps[end:])
        found.heads.update({offset: names for span in spans[start:end] for offset in span})
    return found


def bound_by(steps: list[dis.Instruction]) -> list[str]:
    """The names of a `for` statement's target, from the instructions that follow its head."""
    names: list[str] = []
    for step in steps:
        if step.opname.startswith("STORE"):  # Some do two things, and have two names.
            names += (
                step.argval[: step.opname.count("STORE")]
                if isinstance(step.argval, tuple)
                else [step.argval]
            )
        elif not step.opname.startswith("UNPACK"):
            break
    return names
