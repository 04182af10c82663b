"""Deals faults to hosts, links and servers at once, each from a seeded deck."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random

from tests.chaos import faults


class Storm:
    """Rages for as long as its `with` block. `only` names the functions that it may call."""

    def __init__(self, seed, history, only=None, pause=1.0):
        self._seed, self._history, self._only, self._pause = seed, history, only, pause
        self._over, self._lock = threading.Event(), threading.Lock()
        self._threads, self._lanes = ThreadPoolExecutor(8), []

    def __enter__(self):
        return self

    def __exit__(self, kind, *exc_info):
        self._over.set()
        self._threads.shutdown(wait=kind is None)
        if kind is None:
            self.check()

    def check(self):
        """Raise what has gone wrong in dealing a fault, such as a pool that did not come back."""
        for lane in self._lanes:
            if lane.done():
                lane.result()

    def hit_hosts(self, hosts, spared=()):
        """One host is always left in peace, so the fleet has no excuse for a gap. The spared keep their processes."""
        deck, calm = self._deck("hosts", faults.ALL), list(hosts)

        def deal(random):
            with self._lock:
                if (fault := next(deck, None)) is None:
                    return
                host = random.choice(
                    [host for host in calm if host not in spared or fault in faults.SURVIVABLE]
                )
                calm.remove(host)
            fault(host, self._history, random)
            self._over.wait(1)  # Two stalls in a row would add up to one long enough for recovery.
            calm.append(host)

        for lane in range(len(hosts) - 1):
            self._start(f"hosts {lane}", deal, 0.5)

    def hit_links(self, host):
        self._play(host.name, faults.LINK, lambda fault: partial(fault, host), 8)

    def hit_servers(self, servers):
        self._play("servers", servers.faults, lambda fault: fault, 10)

    def _play(self, name, cards, aim, pause):
        deck = self._deck(name, cards)
        self._start(
            name,
            lambda random: (fault := next(deck, None)) and aim(fault)(self._history, random),
            pause,
        )

    def _deck(self, name, cards):
        """Every card comes once before any comes again."""
        cards = [card for card in cards if not self._only or card.__name__ in self._only]
        random = Random(f"{self._seed} {name} deck")
        while cards:
            yield from random.sample(cards, len(cards))

    def _start(self, name, deal, pause):
        def lane(random):
            while not self._over.wait(random.uniform(0.2, 1) * pause * self._pause):
                deal(random)

        self._lanes.append(self._threads.submit(lane, Random(f"{self._seed} {name}")))
