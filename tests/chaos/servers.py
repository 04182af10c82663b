"""Redis in each topology, with the faults that are done to it. The rest of the harness sees only this interface."""

import os
import signal
import time
from contextlib import ExitStack

from sidework.storage.local import LocalServer
from tests.support import connect

# Redis writes to its log before it replies. Only a crash of the machine could lose what has not been synced.
APPEND_ONLY = ("--appendonly", "yes", "--appendfsync", "no")


class Servers:
    url: str
    nodes: list[LocalServer]  # Those with data.
    ports: list[int]  # All that a client may connect to.

    def __init__(self):
        self._stack, self._logs = ExitStack(), []

    def __enter__(self):
        with self._stack as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    @property
    def faults(self):
        return [self.flush_scripts, self.kill_clients, self.freeze]

    def primaries(self):
        return [node for node in self.nodes if node.running and ask(node, "ROLE")[0] == "master"]

    def log(self):
        return "".join([*self._logs, *map(_log_of, self.nodes)])

    def flush_scripts(self, history, random):
        with history.during("flush scripts", "stall"):
            ask(random.choice(self.primaries()), "SCRIPT", "FLUSH")

    def kill_clients(self, history, random):
        with history.during("kill Redis's clients", "stall"):
            ask(random.choice(self.primaries()), "CLIENT", "KILL", "TYPE", random.choice(["normal", "pubsub"]))

    def freeze(self, history, random):
        node = random.choice(self.primaries())
        with history.during("freeze Redis", "stall"):
            node.process.send_signal(signal.SIGSTOP)
            time.sleep(random.uniform(0.2, self.LONGEST_FREEZE))
            node.process.send_signal(signal.SIGCONT)

    def _kill(self, node):
        os.killpg(node.process.pid, signal.SIGKILL)  # With the child that may be rewriting its log.
        node.process.wait()
        self._logs.append(_log_of(node))


class Single(Servers):
    LONGEST_FREEZE = 6

    def _start(self, stack):
        node = stack.enter_context(LocalServer(*APPEND_ONLY))
        self.url, self.nodes, self.ports = node.url, [node], [node.port]

    @property
    def faults(self):
        return [*super().faults, self.restart, self.restart]

    def restart(self, history, random):
        with history.during("kill Redis", "stall"):
            self._kill(self.nodes[0])
            time.sleep(random.choice([0, 0, 1, 6]))
            self.nodes[0].start()


TOPOLOGIES = {"single": Single}


def ask(node, *words):
    with connect(node.url) as redis:
        return redis.execute_command(*words)


def _log_of(node):
    return (node.directory / "server.log").read_text(errors="replace")
