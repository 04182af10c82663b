"""Injects faults into hosts, connections and servers at the same time, in a seeded order."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random

from tests.chaos import faults


class FaultInjector:
    """Injects faults during its `with` block. `only` names the functions that it may call."""

    def __init__(self, seed, history, only=None, pause=1.0):
        self._seed, self._history, self._only, self._pause = seed, history, only, pause
        self._over, self._lock = threading.Event(), threading.Lock()
        self._threads, self._loops = ThreadPoolExecutor(8), []

    def __enter__(self):
        return self

    def __exit__(self, kind, *exc_info):
        self._over.set()
        self._threads.shutdown(wait=kind is None)
        if kind is None:
            self.check()

    def check(self):
        """Raise what has gone wrong in injecting a fault, such as a pool that did not come back."""
        for loop in self._loops:
            if loop.done():
                loop.result()

    def hit_hosts(self, hosts, spared=()):
        """Hit all hosts but one at a time. The `spared` hosts keep their processes."""
        upcoming, calm = self._shuffled("hosts", faults.ALL), list(hosts)

        def inject(random):
            with self._lock:
                if (fault := next(upcoming, None)) is None:
                    return
                host = random.choice(
                    [host for host in calm if host not in spared or fault in faults.SURVIVABLE]
                )
                calm.remove(host)
            fault(host, self._history, random)
            self._over.wait(1)  # Two stalls in a row would add up to one long enough for recovery.
            calm.append(host)

        for loop in range(len(hosts) - 1):
            self._start(f"hosts {loop}", inject, 0.5)

    def hit_links(self, host):
        self._inject_from(host.name, faults.LINK, lambda fault: partial(fault, host), 8)

    def hit_servers(self, servers):
        self._inject_from("servers", servers.faults, lambda fault: fault, 10)

    def _inject_from(self, name, kinds, bind, pause):
        upcoming = self._shuffled(name, kinds)
        self._start(
            name,
            lambda random: (fault := next(upcoming, None)) and bind(fault)(self._history, random),
            pause,
        )

    def _shuffled(self, name, kinds):
        """Yields the faults for ever, each once before any comes again."""
        kinds = [kind for kind in kinds if not self._only or kind.__name__ in self._only]
        random = Random(f"{self._seed} {name} deck")
        while kinds:
            yield from random.sample(kinds, len(kinds))

    def _start(self, name, inject, pause):
        def loop(random):
            while not self._over.wait(random.uniform(0.2, 1) * pause * self._pause):
                inject(random)

        self._loops.append(self._threads.submit(loop, Random(f"{self._seed} {name}")))
