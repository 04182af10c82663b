"""The events that an app can register hooks for, and the checks on those hooks."""

from collections.abc import Callable
from typing import Any

from . import callables
from .errors import ArgumentError, suggest
from .options import function

Hook = Callable[..., Any]

# The arguments that each event passes to its hooks.
EVENTS = {
    "startup": (),
    "quiet": (),
    "shutdown": (),
    "error": ("context", "error"),
    "dead": ("context", "error"),
}


def checked_event(event: object) -> str:
    """Return `event`, or raise ArgumentError if there is no such event."""
    if not isinstance(event, str):
        raise ArgumentError('Name the event: write @app.on("startup"), for example.')
    if event not in EVENTS:
        raise ArgumentError(f"There is no event {event!r}. {suggest(event, EVENTS)}")
    return event


def checked_hook(event: str, hook: Hook) -> Hook:
    """Return `hook`, or raise ArgumentError if the event could not call it."""
    function("A hook", hook)
    if callables.is_generator(hook):
        raise _generator_error(hook)
    if not callables.accepts(hook, len(EVENTS[event])):
        parameters = ", ".join(EVENTS[event])
        raise ArgumentError(
            f"A hook for {event!r} is called as hook({parameters}). Give it those parameters."
        )
    return hook


def check_result(hook: Hook, result: object) -> None:
    """Raise ArgumentError if the hook has turned out to be a generator behind a decorator."""
    if isinstance(result, callables.UNSTARTED):
        raise _generator_error(hook)


def _generator_error(hook: Hook) -> ArgumentError:
    return ArgumentError(
        f"The hook {callables.name_of(hook)} is a generator, so calling it does no work. "
        'Remove the yield: set things up in a "startup" hook, and close them in a "shutdown" hook.'
    )
