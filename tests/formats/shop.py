"""The app whose jobs are in the dumps.

Each job records its arguments, and `trouble` makes the jobs fail or hang.
"""

import threading
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import sidework
from sidework import Concurrency, Rate, Unique, current


@dataclass
class Line:
    sku: str
    price: Decimal


def make(url, trouble):
    app = sidework.App(url, keep_dead=timedelta(days=10_000))
    seen, let_go = [], threading.Event()

    @app.job(name="plain")
    def plain(label: str, lines: list[Line] | None = None, owner: str | UUID = ""):
        seen.append((label, lines, owner, current().meta) if lines else label)

    @app.job(name="flaky", backoff=lambda attempt, error: 86400)
    def flaky(label: str):
        if trouble:
            raise ValueError("not yet")
        seen.append((label, current().attempt))

    @app.job(name="single", limit=Concurrency(1))
    def single(number: int):
        if trouble:
            let_go.wait()
        seen.append(("single", number))

    @app.job(name="paced", limit=Rate(1, per=1e8 if trouble else 0.01, name="pace"))
    def paced(number: int):
        seen.append(("paced", number))

    @app.job(name="once", unique=True)
    def once(label: str):
        seen.append(label)

    @app.job(name="debounced", unique=Unique(key=lambda: 0, debounce=9e8))
    def debounced(label: str):
        seen.append(label)

    @app.job(name="dated", keep_result=9e8)
    def dated(day: int) -> date:
        return date(2030, 1, day)

    @app.job(name="long", backoff=lambda attempt, error: 86400)
    def long():
        job = current()
        token = job.step("token", lambda: UUID(int=7 if trouble else 8))
        for item in job.each(["a", "b", "c"]):
            if trouble and item == "b":
                raise ValueError("not yet")
            seen.append(("long", token, item))

    @app.job(name="stage", retry=0)
    def stage():
        if trouble:
            raise ValueError("not yet")
        seen.append(("stage", current().previous))

    @app.job(name="tick")
    def tick():
        seen.append("tick")

    app.periodic(tick.bind(), "@yearly")
    return SimpleNamespace(**locals())
