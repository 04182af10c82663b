"""Makes `asyncio.all_tasks()` return only a job's own tasks when the job calls it.

Code that was written for `asyncio.run` often cancels or awaits all tasks when it ends. On a shared
loop, that would hit other jobs and the app's background tasks.
"""

import gc
import sys
from contextvars import Context
from functools import cache, wraps
from typing import Any
from weakref import WeakSet

from ...core.run import CURRENT, Run

_shared_loops: WeakSet[Any] = WeakSet()


def hide_other_tasks(loop: Any) -> None:
    """Hide from each job the tasks on this loop that it has not started."""
    _shared_loops.add(loop)
    _replace_all_tasks()


@cache
def _replace_all_tasks() -> None:
    asyncio: Any = sys.modules["asyncio"]
    all_tasks = asyncio.all_tasks

    @wraps(all_tasks)
    def own_tasks(loop: Any = None) -> set[Any]:
        tasks: set[Any] = all_tasks(loop)
        if (run := CURRENT.get()) is None:
            return tasks
        return {task for task in tasks if _is_visible_to(run, task)}

    asyncio.all_tasks = asyncio.tasks.all_tasks = own_tasks


def _is_visible_to(run: Run, task: Any) -> bool:
    """Return whether a task is the job's own, or is on a loop that the job has made itself."""
    if task.get_loop() not in _shared_loops:
        return True
    return _context_of(task).get(CURRENT) is run


def _context_of(task: Any) -> Context:
    if sys.version_info >= (3, 12):
        return task.get_context()
    # The task's own context comes before those of its callbacks.
    contexts = (each for each in gc.get_referents(task) if type(each) is Context)
    return next(contexts, None) or getattr(task, "_context", Context())
