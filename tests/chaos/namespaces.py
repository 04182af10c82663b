"""Cuts off a host that has a network namespace of its own. It needs Linux, `unshare` and `ip`.

All of it happens within a further namespace, so the machine's own network is not touched.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack

from tests.chaos import keyspace, records
from tests.chaos.hosts import PATIENCE, PROCESSES, Host, open_project
from tests.chaos.servers import TOPOLOGIES
from tests.support import wait_until

RECOVERY = 45
_INSIDE = "CHAOS_IN_NAMESPACE"


def enter():
    """Start this program again in a namespace, unless it is in one."""
    if not os.environ.get(_INSIDE):
        os.execvpe(
            "unshare",
            ["unshare", "--map-root-user", "--net", *sys.orig_argv],
            os.environ | {_INSIDE: "1"},
        )
    _run("ip link set lo up")


def _run(command):
    subprocess.run(command.split(), check=True)


def _plug_in(name, subnet, project):
    """Make a namespace that reaches our 127.0.0.1, the address that the servers announce."""
    holder = project.spawn("unshare", "--net", "sleep", "infinity")
    wait_until(
        lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net")
    )
    inside = f"nsenter --target {holder.pid} --net"
    _run(f"ip link add {name} type veth peer name {name} netns {holder.pid}")
    for prefix, address in (("", 1), (inside, 2)):
        _run(f"{prefix} ip address add 10.0.{subnet}.{address}/24 dev {name}")
        _run(f"{prefix} ip link set {name} up")
        allow = f"echo 1 > /proc/sys/net/ipv4/conf/{name}/route_localnet"
        subprocess.run([*prefix.split(), "sh", "-c", allow], check=True)
    _run(f"{inside} ip route add 127.0.0.1 via 10.0.{subnet}.1")
    return inside.split()


def cut_one_off(topology, directory):
    """Returns the seconds until its jobs had started elsewhere."""

    def runs(host, name="held"):
        return [
            run
            for run in records.read(directory)[1]
            if run.name.endswith(name) and host in (None, run.host)
        ]

    with ExitStack() as stack:
        servers = stack.enter_context(TOPOLOGIES[topology]())
        for node in servers.group.nodes:  # The hosts call from addresses of their own.
            servers.group.execute(node, "CONFIG", "SET", "protected-mode", "no")
        project = stack.enter_context(open_project(directory, servers.url))
        ash, birch = (
            stack.enter_context(
                Host(name, project, servers.url, prefix=_plug_in(name, subnet, project))
            )
            for subnet, name in enumerate(["ash", "birch"])
        )
        os.environ["CHAOS_URL"] = servers.url
        from tests.chaos import jobs

        ash.start(CHAOS_NO_TICKS="1")
        jobs.held.enqueue(1)
        unique = jobs.unique_held.enqueue(2)
        with jobs.app.batch(on_success=jobs.callback.bind(4)) as batch:
            batch.add(jobs.held.bind(3))
        wait_until(lambda: len(runs("ash")) == 3, PATIENCE)
        ash.wait_ready()
        birch.start(CHAOS_NO_TICKS="1")
        birch.wait_ready()

        cut_at = time.time()
        _run("ip link set ash down")
        project.release("ash")  # Its jobs end, and it cannot say so.
        wait_until(lambda: len(runs("birch")) == 3, RECOVERY)
        took = runs("birch")[-1].start - cut_at

        _run("ip link set ash up")
        wait_until(lambda: len(keyspace.workers(servers)) == 2 * PROCESSES, PATIENCE)
        assert ash.command.stop() == 0  # It sends all that it owes before it leaves.
        wait_until(lambda: "Redis is back" in ash.output)
        assert [run.outcome for run in runs("ash")] == ["ok"] * 3
        assert keyspace.unfinished(servers) == 3
        assert jobs.unique_held.enqueue(2).id == unique.id
        assert (batch.status().pending, runs(None, "callback")) == (1, [])

        project.release("birch")
        wait_until(lambda: runs(None, "callback") and not keyspace.unfinished(servers))
        assert birch.command.stop() == 0
        assert (len(runs(None)), len(runs(None, "callback")), keyspace.left_over(servers)) == (
            6,
            1,
            [],
        )
    return took
