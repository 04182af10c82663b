"""Where each of a worker's threads and tasks is, and which job it runs."""

import sys
import threading
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

from ..core.logs import log
from ..core.run import Run
from ..core.tracebacks import frame_line, is_users
from ..ipc.shared_state import SharedState
from .pool import SlotPool

# A job's stack may go into its payload, where lib/payload.lua cannot see past a large value.
_MAX_FRAMES = 100


def log_stacks(slots: SlotPool, shared: SharedState) -> None:
    """Log every thread and task."""
    runs = slots.running()
    by_thread = {shared.threads[run.slot]: run for run in runs if not run.job.is_async}
    by_task = {slots.tasks[run.slot]: run for run in runs if run.job.is_async}
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    for ident, frame in sys._current_frames().items():
        _log(f"Thread {names.get(ident, ident)}", by_thread.get(ident), _callers(frame))
    for loop in {task.get_loop() for task in by_task if task is not None}:
        for task in sys.modules["asyncio"].all_tasks(loop):
            _log(f"Task {task.get_name()}", by_task.get(task), _awaiting(task.get_coro()))


def stack_of(run: Run, slots: SlotPool, shared: SharedState) -> list[str]:
    """The user's frames of a job that has a timeout, innermost first."""
    task = slots.tasks[run.slot]
    if task is not None and task is not sys.modules["asyncio"].current_task(task.get_loop()):
        frames = _awaiting(task.get_coro())
    else:
        frames = _callers(sys._current_frames().get(shared.threads[run.slot]))
    return _lines([frame for frame in frames if is_users(frame.f_code.co_filename)][:_MAX_FRAMES])


def _callers(frame: FrameType | None) -> list[FrameType]:
    return [each for each, _ in traceback.walk_stack(frame)] if frame else []


def _awaiting(coroutine: Any) -> list[FrameType]:
    frames = []
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "gi_frame", None):
        frames.append(frame)
        coroutine = getattr(coroutine, "cr_await", None) or getattr(coroutine, "gi_yieldfrom", None)
    return frames[::-1]


def _lines(frames: Iterable[FrameType]) -> list[str]:
    return [
        frame_line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_qualname)
        for frame in frames
    ]


def _log(what: str, run: Run | None, frames: list[FrameType]) -> None:
    log.warning("%s%s\n%s", what, f" {run.label}" if run else "", "\n".join(_lines(frames)))
