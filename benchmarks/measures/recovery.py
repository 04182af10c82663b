"""How long a killed worker's job takes to start again."""

import contextlib
import math
import os
import signal
import time
from dataclasses import dataclass

from benchmarks.bench import Bench
from benchmarks.processes import Failed, Program
from benchmarks.systems import SIDEWORK, System
from benchmarks.table import Table

SECONDS = "s"
ONE, ALL = "sidework, one process", "sidework, all processes"


@dataclass
class Scene:
    """A worker that is running a job, and another that stands by."""

    victim: Program
    standby: Program
    holder: int
    killed: float = math.inf

    def kill(self, everything: bool) -> None:
        self.killed = time.time()
        if everything:
            self.victim.kill()
        else:
            os.kill(self.holder, signal.SIGKILL)

    def seconds(self) -> float:
        starts = self.victim.reports()[1:] + self.standby.reports()
        return min((report["time"] - self.killed for report in starts), default=math.inf)


def stage(bench: Bench, stack: contextlib.ExitStack, system: System, url: str) -> Scene:
    with bench.producer(system, "fill", "hold", 1, url=url) as producer:
        producer.finish()
    victim = stack.enter_context(bench.worker(system, url=url))
    holder = victim.wait_for(bool)["holder"]
    return Scene(victim, stack.enter_context(bench.worker(system, url=url)), holder)


def recovery(bench: Bench) -> None:
    """From kill -9 to the job's next start, with a second worker standing by (a peer loses all processes)"""
    cap = 12 if bench.quick else 30
    systems = {ONE: SIDEWORK, ALL: SIDEWORK} | {peer.name: peer for peer in bench.peers}
    table = Table(cap)
    for _ in bench.each_round(1):
        bench.redis.flushall()
        # This is nearly all waiting, so the systems do it together, each in a database of its own.
        with contextlib.ExitStack() as stack:
            scenes = {}
            for db, (label, system) in enumerate(systems.items()):
                try:
                    scenes[label] = stage(bench, stack, system, bench.url(db=db))
                except Failed as error:
                    bench.fail(error)
            time.sleep(3)  # the standbys boot
            for label, scene in scenes.items():
                scene.kill(everything=label != ONE)
            deadline = time.monotonic() + cap
            while time.monotonic() < deadline and math.inf in map(Scene.seconds, scenes.values()):
                time.sleep(0.1)
            for label, scene in scenes.items():
                table.add(label, {SECONDS: scene.seconds()})
    table.show()
    table.check(ONE, SECONDS, "<=", 2, pick=max)
    table.check(ALL, SECONDS, "<=", 10, pick=max)
