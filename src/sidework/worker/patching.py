"""Refuses to run a worker under gevent's or eventlet's monkey patching."""

import sys

from ..core.errors import Error, shown_as


@shown_as(Error)
class Patched(Error):
    """The standard library's threads or sockets have been replaced by green ones."""


def refuse_monkey_patching() -> None:
    """A worker needs real threads, and shares its sockets among them."""
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if gevent and any(map(gevent.is_module_patched, ("threading", "socket", "select", "queue"))):
        patch = "gevent's monkey.patch_all()"
    elif eventlet and any(map(eventlet.is_monkey_patched, ("thread", "socket", "select"))):
        patch = "eventlet.monkey_patch()"
    else:
        return
    raise Patched(
        f"A worker cannot run after {patch}, because it needs real threads and sockets. "
        "Move the patch to your web server's entry point, and run workers in a process without it. "
        "For many jobs at once, raise -c or write them as async def."
    )
