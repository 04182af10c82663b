"""Runs middleware around a block of code.

A middleware is a generator function that yields once. The chain does no I/O, so the same one
serves sync and async code.
"""

import inspect
from collections.abc import Callable, Generator, Sequence
from types import TracebackType
from typing import Any, Self

from .errors import ArgumentError, Error

Middleware = Callable[[Any], Generator[None, Any, Any]]

_RETURNED = object()  # The default for `next`, which shows that a middleware did not yield.


def checked(fn: Callable[..., Any]) -> Middleware:
    """Return `fn`, or raise ArgumentError if it cannot be used as middleware."""
    if not inspect.isgeneratorfunction(fn):
        raise ArgumentError(
            f"{getattr(fn, '__name__', fn)} cannot be middleware: write it as a plain def with "
            "one argument and a yield where the rest should run. That form serves async jobs too."
        )
    try:
        inspect.signature(fn).bind("job")
    except TypeError:
        raise ArgumentError(
            "Middleware is called with one argument, the job. Give it that parameter."
        ) from None
    return fn


class MiddlewareChain:
    """A context manager that runs each middleware up to its `yield`, and on exit, the rest.

    The block should do its work only if `open` is true, which means that every middleware has
    yielded. The block may set `result`, which becomes the value of each `yield`.
    """

    __slots__ = ("_entered", "_job", "_middleware", "open", "result")

    def __init__(self, middleware: Sequence[Middleware], job: Any) -> None:
        self._middleware = middleware
        self._job = job
        self._entered: list[Generator[None, Any, Any]] = []
        self.open = False
        self.result: Any = None

    def __enter__(self) -> Self:
        try:
            for fn in self._middleware:
                generator = fn(self._job)
                if next(generator, _RETURNED) is _RETURNED:
                    return self
                self._entered.append(generator)
        except BaseException as error:
            is_handled = self.__exit__(type(error), error, None)
            if not is_handled:
                raise
        else:
            self.open = True
        return self

    def __exit__(
        self, error_type: object, original: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        error = original
        while self._entered:
            generator = self._entered.pop()
            try:
                if error is not None:
                    generator.throw(error)
                elif self.result is not None:
                    generator.send(self.result)
                elif next(generator, _RETURNED) is _RETURNED:
                    continue  # The common case avoids the cost of a StopIteration.
                generator.close()
                name = generator.__name__  # type: ignore[attr-defined]
                raise Error(f"The middleware {name} yielded twice. It must yield once.")
            except StopIteration:
                error = None  # The middleware has returned, so it has handled any error.
            except BaseException as raised:
                # A StopIteration that passes through a generator comes out as a RuntimeError.
                is_wrapped = issubclass(type(error), StopIteration) and raised.__cause__ is error
                if not is_wrapped:
                    error = raised
        if error is not None and error is not original:
            raise error
        return error is None
