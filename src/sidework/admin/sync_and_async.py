"""Makes a sync and an async method out of one plan."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec

from ..storage.plans import Plan, T
from ..storage.store import Store

P = ParamSpec("P")


class Twinned:
    """Its twins pass `subject` to their plans, in place of `self`."""

    def __init__(self, store: Store, subject: object) -> None:
        self._store, self._subject = store, subject


def twins(
    plan: Callable[Concatenate[Any, P], Plan[T]],
) -> tuple[Callable[Concatenate[Any, P], T], Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]]:
    """Both have the plan's parameters and docstring."""

    @wraps(plan)
    def blocking(self: Twinned, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._store.run(plan(self._subject, *args, **kwargs))

    @wraps(plan)
    async def awaitable(self: Twinned, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._store.arun(plan(self._subject, *args, **kwargs))

    return blocking, awaitable
