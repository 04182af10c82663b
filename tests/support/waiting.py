"""Waiting for a condition, in place of a sleep."""

import inspect
import time

TIMEOUT = 15  # generous, for a loaded machine: a test of speed passes its own


def wait_until(condition, timeout=TIMEOUT, *, what=None):
    """Polls `condition` until it returns something true, and returns that.

    After `timeout` seconds it fails the test, and names `what` or the condition's source.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            what = what or _describe(condition)
            raise AssertionError(f"Waited {timeout} s for: {what}\nLast value: {value!r}")
        time.sleep(0.01)
    return value


def _describe(condition):
    if inspect.isfunction(condition):
        return inspect.getsource(condition).strip()
    return repr(condition)
