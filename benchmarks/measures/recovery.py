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
ONE_PROCESS, ALL_PROCESSES = "sidework, one process", "sidework, all processes"


@dataclass
class WorkerPair:
    """A worker that is running a job and will be killed, and a standby worker."""

    victim: Program
    standby: Program
    job_pid: int  # The victim's process that is running the job.
    killed_at: float = math.inf

    def kill(self, all_processes: bool) -> None:
        """Kill all the victim's processes, or only the one that is running the job."""
        self.killed_at = time.time()
        if all_processes:
            self.victim.kill()
        else:
            os.kill(self.job_pid, signal.SIGKILL)

    def recovery_seconds(self) -> float:
        """Return the time from the kill to the job's next start, or infinity if there is none."""
        starts = self.victim.reports()[1:] + self.standby.reports()
        return min((report["time"] - self.killed_at for report in starts), default=math.inf)


def start_pair(bench: Bench, stack: contextlib.ExitStack, system: System, url: str) -> WorkerPair:
    """Enqueue a job that never ends, wait until a worker runs it, and start a second worker."""
    with bench.start_producer(system, "fill", "hold", 1, url=url) as producer:
        producer.wait_for_exit()
    victim = stack.enter_context(bench.start_worker(system, url=url))
    job_pid = victim.first_report()["holder"]
    standby = stack.enter_context(bench.start_worker(system, url=url))
    return WorkerPair(victim, standby, job_pid)


def recovery(bench: Bench) -> None:
    """From kill -9 to the job's next start, with a standby worker (a peer loses all processes)"""
    timeout = 12 if bench.quick else 30
    systems = {ONE_PROCESS: SIDEWORK, ALL_PROCESSES: SIDEWORK} | {
        peer.name: peer for peer in bench.peers
    }
    table = Table(timeout)
    for _ in bench.each_round(1):
        bench.redis.flushall()
        # This is nearly all waiting, so the systems run at once, each in its own database.
        with contextlib.ExitStack() as stack:
            pairs = {}
            for db, (label, system) in enumerate(systems.items()):
                try:
                    pairs[label] = start_pair(bench, stack, system, bench.url(db=db))
                except Failed as error:
                    bench.fail(error)
            time.sleep(3)  # Let the standby workers boot.
            for label, pair in pairs.items():
                pair.kill(all_processes=label != ONE_PROCESS)
            deadline = time.monotonic() + timeout
            while time.monotonic() < deadline:
                if all(pair.recovery_seconds() < math.inf for pair in pairs.values()):
                    break
                time.sleep(0.1)
            for label, pair in pairs.items():
                table.add(label, {SECONDS: pair.recovery_seconds()})
    table.show()
    table.check(ONE_PROCESS, SECONDS, "<=", 2, pick=max)
    table.check(ALL_PROCESSES, SECONDS, "<=", 10, pick=max)
