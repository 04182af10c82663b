"""`job.step` and `job.astep`: work whose result is stored, so that a later attempt does not repeat it."""

import hashlib
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from ...core.callables import UNSTARTED
from ...core.errors import ArgumentError, Error, GiveUp
from ...serialization.values import ValueCodec
from ...storage.plans import Plan
from .progress import SavedProgress
from .scopes import Scope

_ZONES = "\tzones"  # After a step's name, which has no tab: where the zones of the times in its result are.
_codecs: WeakKeyDictionary[Any, ValueCodec] = WeakKeyDictionary()


def step_key(jid: str, name: str) -> str:
    return hashlib.sha256(ascii((jid, name)).encode()).hexdigest()[:32]


class Step:
    """A context manager around the step's function. Unless `finished`, call that, then run `save`."""

    def __init__(self, journal: SavedProgress, name: str, fn: Callable[..., Any]) -> None:
        if not isinstance(name, str) or not name.isprintable() or not name or not callable(fn):
            raise ArgumentError(
                'A step takes a name and a function, not its result: job.step("charge", charge, id).'
            )
        journal.follow_transactions()
        if name in journal.begun_steps:
            raise Error(
                f"The step name {name!r} is used twice in one run. In a loop, add the item's key to it."
            )
        self._journal, self._name, self._codec = journal, name, _codec_of(fn)
        self._scope = Scope(f"step {name!r}")
        self.finished = name in journal.steps

    def __enter__(self) -> None:
        self._journal.run.stop_if_asked(at_checkpoint=False)
        self._journal.begun_steps.add(self._name)
        self._scope.enter()

    def __exit__(self, kind: object, *rest: object) -> None:
        self._scope.close()
        if kind is not None:
            self._journal.begun_steps.discard(
                self._name
            )  # The job may catch the error and try again.

    def stored(self) -> Any:
        steps = self._journal.steps
        try:
            return self._codec.load(steps[self._name], steps.get(self._name + _ZONES))
        except Exception as error:
            raise Error(
                f"The stored result of the step {self._name!r} no longer fits its function: {error}."
            ) from None

    def save(self, result: Any) -> Plan[None]:
        journal, name = self._journal, self._name
        if isinstance(result, UNSTARTED):
            journal.begun_steps.discard(name)
            raise ArgumentError(
                f"The step {name!r} returned a generator, whose work is not done yet. "
                "Give it a function that does the work and returns, such as lambda: list(rows())."
            )
        try:
            raw, zones = self._codec.dump_within(result, journal.run.worker.producer.max_payload)
        except ArgumentError as error:
            raise GiveUp(
                f"The step {name!r} has run and cannot be saved, so a retry would repeat it. {error}"
            ) from None
        entries = {name: raw, name + _ZONES: zones} if zones else {name: raw}
        journal.forget(self._scope.path)
        can_save = journal.finish_step(name, entries)
        if can_save and not (yield from journal.save_steps({name: entries})):
            journal.run.stop_if_asked(at_checkpoint=False)


def run_step(
    journal: SavedProgress, name: str, fn: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    step = Step(journal, name, fn)
    with step:
        if step.finished:
            return step.stored()
        if isinstance(result := fn(*args, **kwargs), Awaitable):
            if inspect.iscoroutine(result):
                result.close()
            raise ArgumentError(f"The step {name!r} is async. Write: await job.astep(...).")
    journal.run.worker.store.run(step.save(result))
    return result


async def run_async_step(
    journal: SavedProgress, name: str, fn: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    step = Step(journal, name, fn)
    with step:
        if step.finished:
            return step.stored()
        result = fn(*args, **kwargs)
        while isinstance(result, Awaitable):
            result = await result
    await journal.run.worker.store.arun(step.save(result))
    return result


def _codec_of(fn: Callable[..., Any]) -> ValueCodec:
    owner = getattr(fn, "__func__", fn)  # A bound method is a new object each time.
    with suppress(KeyError, TypeError):
        return _codecs[owner]
    codec = ValueCodec.returned_by(fn, f"The result of {getattr(fn, '__qualname__', 'the step')}")
    with suppress(TypeError):
        _codecs[owner] = codec
    return codec
