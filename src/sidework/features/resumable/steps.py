"""Steps, `job.step` and `job.astep`: work whose result is stored, so that it is not repeated."""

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

# The field for the time zones in a step's result is its name plus this. A name has no tab.
_ZONES_SUFFIX = "\tzones"
_codecs: WeakKeyDictionary[Any, ValueCodec] = WeakKeyDictionary()


def step_key(jid: str, name: str) -> str:
    """Return an idempotency key that is the same for this step on every attempt of the job."""
    return hashlib.sha256(ascii((jid, name)).encode()).hexdigest()[:32]


def run_step(
    progress: SavedProgress, name: str, fn: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """Return the step's stored result, or else call `fn` and store what it returns."""
    step = _Step(progress, name, fn)
    with step:
        if step.is_finished:
            return step.stored_result()
        result = fn(*args, **kwargs)
        if isinstance(result, Awaitable):
            if inspect.iscoroutine(result):
                result.close()
            raise ArgumentError(f"The step {name!r} is async. Write: await job.astep(...).")
    progress.run.worker.store.run(step.save(result))
    return result


async def run_async_step(
    progress: SavedProgress, name: str, fn: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """Like `run_step`, but awaits what `fn` returns if that is awaitable."""
    step = _Step(progress, name, fn)
    with step:
        if step.is_finished:
            return step.stored_result()
        result = fn(*args, **kwargs)
        while isinstance(result, Awaitable):
            result = await result
    await progress.run.worker.store.arun(step.save(result))
    return result


class _Step:
    """One step of a job, and a context manager around the call of its function."""

    def __init__(self, progress: SavedProgress, name: str, fn: Callable[..., Any]) -> None:
        if not (isinstance(name, str) and name and name.isprintable() and callable(fn)):
            raise ArgumentError(
                "A step takes a name and a function, not its result: "
                'job.step("charge", charge, id).'
            )
        progress.apply_transaction_outcomes()
        if name in progress.begun_steps:
            raise Error(
                f"The step name {name!r} is used twice in one run. "
                "In a loop, add the item's key to it."
            )
        self._progress = progress
        self._name = name
        self._codec = _codec_for(fn)
        self._scope = Scope(f"step {name!r}")
        self.is_finished = name in progress.step_fields

    def __enter__(self) -> None:
        self._progress.run.stop_if_asked(at_checkpoint=False)
        self._progress.begun_steps.add(self._name)
        self._scope.enter()

    def __exit__(self, error_type: object, *rest: object) -> None:
        self._scope.close()
        if error_type is not None:
            # The job may catch the error and try the step again.
            self._progress.begun_steps.discard(self._name)

    def stored_result(self) -> Any:
        """Return the result that an earlier attempt has stored."""
        fields = self._progress.step_fields
        try:
            return self._codec.load(fields[self._name], fields.get(self._name + _ZONES_SUFFIX))
        except Exception as error:  # The user's validators may raise anything.
            raise Error(
                f"The stored result of the step {self._name!r} no longer fits its function: "
                f"{error}."
            ) from None

    def save(self, result: Any) -> Plan[None]:
        """Store the step's result, and raise Interrupted if the job turns out to be stopped."""
        progress, name = self._progress, self._name
        if isinstance(result, UNSTARTED):
            progress.begun_steps.discard(name)
            raise ArgumentError(
                f"The step {name!r} returned a generator, whose work is not done yet. "
                "Give it a function that does the work and returns, such as lambda: list(rows())."
            )
        try:
            raw, zones = self._codec.dump_within(result, progress.run.worker.producer.max_payload)
        except ArgumentError as error:
            raise GiveUp(
                f"The step {name!r} has run and cannot be saved, so a retry would repeat it. "
                f"{error}"
            ) from None
        fields = {name: raw}
        if zones:
            fields[name + _ZONES_SUFFIX] = zones
        progress.forget(self._scope.path)
        can_save_now = progress.record_step(name, fields)
        if can_save_now:
            may_continue = yield from progress.save_steps({name: fields})
            if not may_continue:
                progress.run.stop_if_asked(at_checkpoint=False)


def _codec_for(fn: Callable[..., Any]) -> ValueCodec:
    """Return the codec for a function's result. It is cached if `fn` allows a weak reference."""
    function = getattr(fn, "__func__", fn)  # A bound method is a new object each time.
    with suppress(KeyError, TypeError):
        return _codecs[function]
    codec = ValueCodec.returned_by(fn, f"The result of {getattr(fn, '__qualname__', 'the step')}")
    with suppress(TypeError):
        _codecs[function] = codec
    return codec
