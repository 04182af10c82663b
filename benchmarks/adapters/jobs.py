"""The jobs, the same for every Python system. They count in memory and report to a file now and then."""

import asyncio
import itertools
import json
import os
import time

TOTAL = int(os.environ["BENCH_JOBS"])
MARKS = frozenset({1, *(TOTAL * tenth // 10 for tenth in range(1, 11))})

count = itertools.count(1).__next__
waits: list[float] = []


def report(**fields: object) -> None:
    line = json.dumps({"time": time.time(), "cpu": time.process_time(), **fields})
    with open(os.environ["BENCH_REPORT"], "a") as file:
        file.write(line + "\n")


def noop(number: int) -> None:
    if (done := count()) in MARKS:
        report(done=done)


async def anoop(number: int) -> None:
    if (done := count()) in MARKS:
        report(done=done)


def nap(number: int) -> None:
    time.sleep(0.01)
    noop(number)


async def anap(number: int) -> None:
    await asyncio.sleep(0.01)
    noop(number)


def stamp(due: float) -> None:
    waits.append(time.time() - due)
    if len(waits) == TOTAL:
        report(waits=waits)


async def astamp(due: float) -> None:
    stamp(due)


def hold(number: int) -> None:
    report(holder=os.getpid())
    time.sleep(3600)


SYNC = (noop, nap, stamp, hold)
ASYNC = (anoop, anap, astamp)
