"""The events that an app can hook into."""

from collections.abc import Callable
from typing import Any

from . import callables
from .errors import ArgumentError, suggest
from .options import function

Hook = Callable[..., Any]

# What each event's hooks are called with.
EVENTS = {
    "startup": (),
    "quiet": (),
    "shutdown": (),
    "error": ("context", "error"),
    "dead": ("context", "error"),
}


def checked_event(event: object) -> str:
    """`event`, if there is such a one."""
    if not isinstance(event, str):
        raise ArgumentError('Name the event: write @app.on("startup"), for example.')
    if event not in EVENTS:
        raise ArgumentError(f"There is no event {event!r}. {suggest(event, EVENTS)}")
    return event


def checked_hook(event: str, hook: Hook) -> Hook:
    """`hook`, if it can be called as the event will call it."""
    if callables.is_generator(function("A hook", hook)):
        raise _generator_error(hook)
    if not callables.accepts(hook, len(EVENTS[event])):
        wanted = ", ".join(EVENTS[event])
        raise ArgumentError(
            f"A hook for {event!r} is called as hook({wanted}). Give it those parameters."
        )
    return hook


def check_result(hook: Hook, result: object) -> None:
    """Raise ArgumentError if the hook has turned out to be a generator behind a decorator."""
    if isinstance(result, callables.UNSTARTED):
        raise _generator_error(hook)


def _generator_error(hook: Hook) -> ArgumentError:
    return ArgumentError(
        f"The hook {callables.name_of(hook)} is a generator, so calling it does no work. Remove the yield: "
        'set things up in a "startup" hook, and close them in a "shutdown" hook.'
    )
