"""Runs a chain of middleware around a block. It does no I/O, so one chain serves sync and async code."""

import inspect
from collections.abc import Callable, Generator, Sequence
from types import TracebackType
from typing import Any, Self

from .errors import ArgumentError, Error

Middleware = Callable[[Any], Generator[None, Any, Any]]


def checked(fn: Callable[..., Any]) -> Middleware:
    """`fn`, if it can serve as middleware."""
    if not inspect.isgeneratorfunction(fn):
        raise ArgumentError(
            f"{getattr(fn, '__name__', fn)} cannot be middleware: write it as a plain def with one argument "
            "and a yield where the rest should run. That form serves async jobs too."
        )
    try:
        inspect.signature(fn).bind("job")
    except TypeError:
        raise ArgumentError(
            "Middleware is called with one argument, the job. Give it that parameter."
        ) from None
    return fn


class MiddlewareChain:
    """`with Chain(...) as chain:` runs each middleware up to its `yield`, and on leaving, the rest.

    The block should do its work only if `chain.open`. It may set `chain.result`, which `yield` gives.
    """

    __slots__ = ("_entered", "_middleware", "_subject", "open", "result")

    def __init__(self, middleware: Sequence[Middleware], subject: Any) -> None:
        self._middleware, self._subject = middleware, subject
        self._entered: list[Generator[None, Any, Any]] = []
        self.open = False
        self.result: Any = None

    def __enter__(self) -> Self:
        try:
            for fn in self._middleware:
                generator = fn(self._subject)
                if next(generator, self) is self:
                    return self
                self._entered.append(generator)
        except BaseException as error:
            if not self.__exit__(type(error), error, None):
                raise
        else:
            self.open = True
        return self

    def __exit__(
        self, kind: object, original: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        error = original
        while self._entered:
            generator = self._entered.pop()
            try:
                if error is not None:
                    generator.throw(error)
                elif self.result is not None:
                    generator.send(self.result)
                elif next(generator, self) is self:  # Spares the common case an exception.
                    continue
                generator.close()
                name = generator.__name__  # type: ignore[attr-defined]
                raise Error(f"The middleware {name} yielded twice. It must yield once.")
            except StopIteration:
                error = None
            except BaseException as raised:
                # A StopIteration that passes through a generator comes out wrapped.
                if not (issubclass(type(error), StopIteration) and raised.__cause__ is error):
                    error = raised
        if error is not None and error is not original:
            raise error
        return error is None
