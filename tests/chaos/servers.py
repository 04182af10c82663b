"""Redis in each topology, with the faults that are done to it."""

import os
import signal
import time

from sidework.storage.client.shards import MIN_SHARDS, shard
from tests.support.topologies import ClusterGroup, Group, SentinelGroup

# Redis writes to its log before it replies, so only a crash of the machine could lose a write.
_APPEND_ONLY = ("--appendonly", "yes", "--appendfsync", "no")
_DOWN_AFTER = 3.0  # Seconds of silence that start a failover.
_FOLLOW = 3.0  # Clients follow a promotion within this time.
_SHARDS = [shard(index).prefix for index in range(MIN_SHARDS)]


class Servers:
    """Each fault returns once the servers are whole again."""

    longest_freeze = _DOWN_AFTER / 3

    def __init__(self, group):
        self.group, self._logs = group, []

    def __enter__(self):
        self.url = self.group.__enter__().url
        self.ports = [
            node.port for node in [*self.group.nodes, *getattr(self.group, "sentinels", ())]
        ]
        return self

    def __exit__(self, *exc_info):
        self.group.__exit__(*exc_info)

    @property
    def faults(self):
        return [self.flush_scripts, self.kill_clients, self.freeze]

    def log(self):
        return "".join([*self._logs, *map(_log_of, self.group.nodes)])

    def flush_scripts(self, history, random):
        with history.during("flush scripts", "stall"):
            self.group.execute(self._any_primary(random), "SCRIPT", "FLUSH")

    def kill_clients(self, history, random):
        with history.during("kill Redis's clients", "stall"):
            self.group.execute(
                self._any_primary(random),
                "CLIENT",
                "KILL",
                "TYPE",
                random.choice(["normal", "pubsub"]),
            )

    def freeze(self, history, random):
        with history.during("freeze Redis", "stall"):
            self.group.freeze(node := self._any_primary(random))
            time.sleep(random.uniform(0.2, self.longest_freeze))
            self.group.thaw(node)

    def _any_primary(self, random):
        return random.choice(self.group.primaries())

    def _kill(self, node):
        os.killpg(node.process.pid, signal.SIGKILL)  # With the child that may be rewriting its log.
        self.group.stop(node)
        self._logs.append(_log_of(node))


class Single(Servers):
    longest_freeze = 6

    def __init__(self):
        super().__init__(Group(*_APPEND_ONLY))

    @property
    def faults(self):
        return [*super().faults, self.restart, self.restart]

    def restart(self, history, random):
        with history.during("kill Redis", "stall"):
            self._kill(node := self.group.primary())
            time.sleep(random.choice([0, 0, 1, 6]))
            self.group.start(node)


class Replicated(Servers):
    @property
    def faults(self):
        return [*super().faults, self.fail_over, self.crash_primary, self.freeze_primary]

    def fail_over(self, history, random):
        self._replace_primary("fail over by hand", self._hand_over, history, random)

    def crash_primary(self, history, random):
        self._replace_primary("kill a primary", self._kill, history, random)

    def freeze_primary(self, history, random):
        """It wakes up as a primary that has been replaced, with requests to answer."""
        self._replace_primary(
            "freeze a primary until it is replaced", self.group.freeze, history, random
        )

    def _replace_primary(self, name, take_down, history, random):
        old = self._any_primary(random)
        replicas, shards = self.group.replicas(old), self._shards_on(old)
        with history.during(name, "failover", shards=shards):
            take_down(old)
            self.group._wait(lambda: set(replicas) & set(self.group.primaries()), "a new primary")
            if old.running:
                self.group.thaw(old)
            time.sleep(_FOLLOW)
        # A write waits for a replica that has connected, which first has to load its copy.
        with history.during("bring a replica back", "stall"):
            self.group.heal()


class Sentinel(Replicated):
    def __init__(self):
        super().__init__(SentinelGroup(*_APPEND_ONLY, down_after=_DOWN_AFTER))

    def _hand_over(self, old):
        self.group.fail_over()

    def _shards_on(self, node):
        return {""}


class Cluster(Replicated):
    def __init__(self):
        super().__init__(ClusterGroup(*_APPEND_ONLY, replicas=1, down_after=_DOWN_AFTER))

    @property
    def faults(self):
        return [*super().faults, self.reshard, self.reshard]

    def reshard(self, history, random):
        """From the fullest node, since one with no slot left would turn into a replica."""
        shards = max(map(self._shards_on, self.group.primaries()), key=len)
        prefix = (
            _SHARDS[0] if _SHARDS[0] in shards else random.choice(sorted(shards))
        )  # The first has the most.
        with history.during("move a shard", "stall"):
            self.group.move_slot(prefix, halfway=lambda: time.sleep(random.uniform(0, 1)))
            self.group.wait_until_stable()

    def _hand_over(self, old):
        self.group.fail_over(old)

    def _shards_on(self, node):
        return {prefix for prefix in _SHARDS if self.group.primary(prefix) is node}


TOPOLOGIES = {"single": Single, "sentinel": Sentinel, "cluster": Cluster}


def _log_of(node):
    return (node.directory / "server.log").read_text(errors="replace")
