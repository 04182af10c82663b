"""Reads and formats the stacks of threads and tasks, for stack dumps and for stuck jobs."""

import sys
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

from ..core.logs import log
from ..core.run import Run
from ..core.tracebacks import frame_line, is_users

# A job's stack may go into its payload, where lib/payload.lua cannot see past a large value.
_MAX_FRAMES = 100


class Stack(NamedTuple):
    """The stack of one thread or task, innermost frame first, and the job that it runs."""

    name: str
    run: Run | None
    frames: list[FrameType]


def thread_frames(ident: int) -> list[FrameType]:
    """Return the frames of a thread, innermost first. A thread that has ended has none."""
    innermost = sys._current_frames().get(ident)
    if innermost is None:
        return []
    return [frame for frame, _ in traceback.walk_stack(innermost)]


def task_frames(task: Any) -> list[FrameType]:
    """Return the frames of a suspended task, innermost first."""
    frames = []
    coroutine = task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "gi_frame", None):
        frames.append(frame)
        coroutine = getattr(coroutine, "cr_await", None) or getattr(coroutine, "gi_yieldfrom", None)
    return frames[::-1]


def log_stacks(stacks: Iterable[Stack]) -> None:
    """Log one record for each stack."""
    for stack in list(stacks):  # Logging can block, so read them all first.
        title = f"{stack.name} {stack.run.label}" if stack.run else stack.name
        log.warning("%s\n%s", title, "\n".join(_lines(stack.frames)))


def user_lines(frames: list[FrameType]) -> list[str]:
    """Return a line of text for each frame of the user's code."""
    own = [frame for frame in frames if is_users(frame.f_code.co_filename)]
    return _lines(own[:_MAX_FRAMES])


def _lines(frames: list[FrameType]) -> list[str]:
    return [
        frame_line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_qualname)
        for frame in frames
    ]
