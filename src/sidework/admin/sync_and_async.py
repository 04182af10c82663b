"""Makes a sync method and an async method from one plan."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec

from ..storage.plans import Plan, T
from ..storage.store import Store

P = ParamSpec("P")


class PlanMethods:
    """The base of a class that uses `method_pair`. Its plans get `subject` in place of `self`."""

    def __init__(self, store: Store, subject: object) -> None:
        self._store = store
        self._subject = subject


def method_pair(
    plan: Callable[Concatenate[Any, P], Plan[T]],
) -> tuple[Callable[Concatenate[Any, P], T], Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]]:
    """Return a sync and an async method that run the plan, with its parameters and docstring."""

    @wraps(plan)
    def sync_method(self: PlanMethods, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._store.run(plan(self._subject, *args, **kwargs))

    @wraps(plan)
    async def async_method(self: PlanMethods, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._store.arun(plan(self._subject, *args, **kwargs))

    return sync_method, async_method
