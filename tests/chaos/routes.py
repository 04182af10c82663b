"""Sends a process's connections through its host's proxies, whatever address a server names.

As a program, it is the `sidework` command with those routes, logging to its host's pipe.
"""

import json
import os
import socket

import uvloop


def install():
    """CHAOS_ROUTES has the port of a proxy for the port of each server."""
    routes = {
        int(server): proxy
        for server, proxy in json.loads(os.environ.get("CHAOS_ROUTES", "{}")).items()
    }
    connect, aconnect = socket.create_connection, uvloop.Loop.create_connection

    def create_connection(address, *args, **kwargs):
        host, port = address
        return connect((host, routes.get(port, port)), *args, **kwargs)

    def acreate_connection(loop, protocol, host, port, **kwargs):
        return aconnect(loop, protocol, host, routes.get(port, port), **kwargs)

    socket.create_connection, uvloop.Loop.create_connection = create_connection, acreate_connection


if __name__ == "__main__":
    from sidework.__main__ import main

    install()
    log = os.open(os.environ["CHAOS_LOG_PIPE"], os.O_WRONLY)
    os.dup2(log, 1)
    os.dup2(log, 2)
    main()
