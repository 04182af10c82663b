"""The jobs that every Python system runs. They count in memory, and report after each tenth."""

import asyncio
import itertools
import json
import os
import time

TOTAL = int(os.environ["BENCH_JOBS"])
REPORT_AT = frozenset({1, *(TOTAL * tenth // 10 for tenth in range(1, 11))})

count = itertools.count(1).__next__
waits: list[float] = []


def report(**fields: object) -> None:
    """Append a line of JSON to the file that the benchmark reads."""
    line = json.dumps({"time": time.time(), "cpu": time.process_time(), **fields})
    with open(os.environ["BENCH_REPORT"], "a") as file:
        file.write(line + "\n")


def noop(number: int) -> None:
    if (done := count()) in REPORT_AT:
        report(done=done)


async def anoop(number: int) -> None:
    if (done := count()) in REPORT_AT:
        report(done=done)


def nap(number: int) -> None:
    """Sleep for 10 ms, as a job that waits for I/O does."""
    time.sleep(0.01)
    noop(number)


async def anap(number: int) -> None:
    await asyncio.sleep(0.01)
    noop(number)


def stamp(due: float) -> None:
    """Record how late this job started. The last job reports all the delays."""
    waits.append(time.time() - due)
    if len(waits) == TOTAL:
        report(waits=waits)


async def astamp(due: float) -> None:
    stamp(due)


def hold(number: int) -> None:
    """Report this process's id, and run until it is killed."""
    report(holder=os.getpid())
    time.sleep(3600)


SYNC = (noop, nap, stamp, hold)
ASYNC = (anoop, anap, astamp)
