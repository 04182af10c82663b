"""The jobs of the case $BENCH_CASE on the system $BENCH_SYSTEM, and their producer."""

import asyncio
import functools
import importlib
import itertools
import os
import sys
import time
from dataclasses import asdict, dataclass

import pydantic
import uvloop

from benchmarks.adapters import jobs
from benchmarks.adapters.producer import maybe_await
from benchmarks.cases import CASES

system = os.environ["BENCH_SYSTEM"]
case = CASES[os.environ["BENCH_CASE"]]
adapter = importlib.import_module(f"benchmarks.adapters.{system}")
app = getattr(adapter, "app", None)
# sidework accepts objects as arguments. The peers are sent a dict, and the job builds the object.
typed = system == "sidework"


@dataclass
class Order:
    id: int
    customer: str
    total: float
    tags: list[str]


class Line(pydantic.BaseModel):
    sku: str
    count: int = 1


class Invoice(pydantic.BaseModel):
    id: int
    customer: str
    lines: list[Line]
    note: str | None = None


ORDER = Order(7, "ada@example.com", 19.5, ["gift", "express"])
INVOICE = Invoice(
    id=7, customer="ada@example.com", lines=[Line(sku="tea", count=2), Line(sku="pot")]
)
SENTENCE = 'A "job" is a call, made later and elsewhere, of a function that has a name.\n'
TEXT = (SENTENCE * 20_000)[: case.argument] if isinstance(case.argument, int) else ""
LONG = (SENTENCE * 2000)[:100_000]
ROWS = [{**asdict(ORDER), "id": number} for number in range(1000)]
ARGUMENTS = {
    "number": lambda: ((7,), {}),
    "keywords": lambda: ((), {"id": 7, "customer": "ada@example.com", "urgent": True}),
    "rows": lambda: ((ROWS,), {}),
    "keyword-100KB": lambda: ((), {"value": LONG}),
    "dataclass": lambda: ((ORDER if typed else asdict(ORDER),), {}),
    "pydantic": lambda: ((INVOICE if typed else INVOICE.model_dump(mode="json"),), {}),
}


def take(value: int | str) -> None:
    jobs.noop(0)


def take_rows(rows: list[dict]) -> None:
    jobs.noop(0)


def take_keywords(id: int, customer: str, urgent: bool = False) -> None:
    jobs.noop(0)


def take_dataclass(order: Order) -> None:
    jobs.noop((order if typed else Order(**order)).id)


def take_pydantic(invoice: Invoice) -> None:
    jobs.noop((invoice if typed else Invoice.model_validate(invoice)).id)


def compute(number: int) -> None:
    jobs.noop(sum(each * each for each in range(20_000)))


def fail(number: int) -> None:
    jobs.noop(0)
    raise ConnectionError("the mail server is away")


def wait_1ms(number: int) -> None:
    time.sleep(0.001)
    jobs.noop(0)


def wait_100ms(number: int) -> None:
    time.sleep(0.1)
    jobs.noop(0)


async def await_1ms(number: int) -> None:
    await asyncio.sleep(0.001)
    jobs.noop(0)


async def await_100ms(number: int) -> None:
    await asyncio.sleep(0.1)
    jobs.noop(0)


async def atake(value: int | str) -> None:
    jobs.noop(0)


def stamp(sent: float) -> None:
    jobs.stamp(sent)
    jobs.noop(0)


@functools.cache
def task(name, queue):
    """Register a job of this module with the system, on one queue."""
    job = globals()[name]
    if system == "blitzq" and not case.needs_async:  # It runs async def fastest.
        job = globals().get(f"a{name}") or as_async(job)
    return adapter.define(job, f"{name}-{queue}", f"q{queue}", case.delay)


def as_async(job):
    async def run(*args, **kwargs):
        job(*args, **kwargs)

    return run


tasks = [task(name, queue) for queue in range(case.queues) for name in case.jobs]
if case.middleware:
    adapter.add_middleware()


def calls(counted):
    """Yield `(task, args, kwargs)` for each job. With `counted`, report the producer's progress."""
    arguments = ARGUMENTS.get(case.argument, lambda: ((TEXT,), {}))
    for each in itertools.islice(itertools.cycle(tasks), jobs.TOTAL):
        yield each, *arguments()
        if counted:
            jobs.noop(0)


async def produce(action):
    if action == "trickle":
        for _ in range(jobs.TOTAL):
            time.sleep(0.005)
            await maybe_await(adapter.send(tasks[0], (time.time(),), {}))
    elif action in ("enqueue", "aenqueue") or not hasattr(adapter, "send_all"):
        send = adapter.asend if action == "aenqueue" else adapter.send
        for call in calls(counted=True):
            await maybe_await(send(*call))
    else:
        await maybe_await(adapter.send_all(calls(counted=action == "enqueue_all")))


if __name__ == "__main__":
    uvloop.run(produce(sys.argv[1]))
