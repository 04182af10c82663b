"""Inspects the callables that users pass in: their names, their kinds and their parameters."""

import contextlib
import inspect
from collections.abc import Callable
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from .errors import ArgumentError

# The types that a call returns if the function's body has not started yet.
UNSTARTED = (GeneratorType, AsyncGeneratorType, contextlib._GeneratorContextManagerBase)


def name_of(fn: object) -> str:
    """Return the name by which messages refer to a callable."""
    return getattr(_function_of(fn), "__qualname__", type(fn).__name__)


def is_async(fn: object) -> bool:
    """Return whether calling `fn` returns a coroutine."""
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(_function_of(fn))


def is_generator(fn: object) -> bool:
    """Return whether `fn` is written with `yield`, so that calling it does not run its body."""
    function = _function_of(fn)
    if getattr(function, "__globals__", None) is vars(contextlib):  # Made by @contextmanager.
        function = inspect.unwrap(function)
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def is_unbound_method(fn: object) -> bool:
    """Return whether `fn` is defined in a class body, and expects `self` or `cls` first."""
    if not inspect.isfunction(fn):
        return False
    owner = fn.__qualname__.rpartition(".")[0]
    if not owner or owner.endswith("<locals>"):
        return False
    first_parameter = next(iter(inspect.signature(fn).parameters), None)
    return first_parameter in ("self", "cls")


def accepts(fn: Callable[..., Any], count: int) -> bool:
    """Return whether `fn` can be called with `count` positional arguments."""
    try:
        signature = inspect.signature(fn, follow_wrapped=False)
        if any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values()):
            signature = inspect.signature(fn)  # A decorator that passes its arguments on.
        signature.bind(*range(count))
    except TypeError:
        return False
    except ValueError:
        pass  # Some functions written in C do not describe their parameters.
    return True


def plain_function(name: str, value: object) -> Any:
    """Return `value`, or raise ArgumentError unless it is a sync function without `yield`."""
    if not callable(value):
        raise ArgumentError(f"{name} must be a function, not {value!r}.")
    if is_async(value) or is_generator(value):
        raise ArgumentError(
            f"{name} must be a plain function that returns its answer, "
            f"which {name_of(value)} is not. Write it as a def, without async or yield."
        )
    return value


def _function_of(fn: Any) -> Any:
    """Return the function behind a partial, a static method or a callable object."""
    while True:
        if isinstance(fn, partial):
            fn = fn.func
        elif isinstance(fn, staticmethod):
            fn = fn.__func__
        elif callable(fn) and inspect.isfunction(type(fn).__call__):
            return type(fn).__call__
        else:
            return fn
