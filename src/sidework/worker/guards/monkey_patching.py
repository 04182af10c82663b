"""Refuses to run a worker under gevent's or eventlet's monkey patching."""

import sys

from ...core.errors import Error


def find_monkey_patch() -> str | None:
    """Return the call that has replaced threads or sockets with green ones, if there was one."""
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if gevent and any(map(gevent.is_module_patched, ("threading", "socket", "select", "queue"))):
        return "gevent's monkey.patch_all()"
    if eventlet and any(map(eventlet.is_monkey_patched, ("thread", "socket", "select"))):
        return "eventlet.monkey_patch()"
    return None


def refuse_monkey_patching() -> None:
    """Raise `Error` after a monkey patch: a worker shares its sockets among real threads."""
    if patch := find_monkey_patch():
        raise Error(
            f"A worker cannot run after {patch}, because it needs real threads and sockets. "
            "Move the patch to your web server's entry point, and run workers in a process "
            "without it. For many jobs at once, raise -c or write them as async def."
        )
