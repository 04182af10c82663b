"""A shop's jobs, which between them put something on every page of the dashboard."""

import asyncio
import random
import time

import sidework
from sidework import Concurrency, Rate

app = sidework.App()


class CardDeclined(Exception):
    pass


@app.job(name="mail.send_receipt", queue="mail")
async def send_receipt(order: int, to: str) -> None:
    await asyncio.sleep(random.lognormvariate(-2, 0.5))


@app.job(name="images.resize")
async def resize(path: str, width: int) -> None:
    await asyncio.sleep(random.lognormvariate(-1, 0.7))


@app.job(name="billing.charge", queue="critical", retry=0)
def charge(order: int, card_token: str, cents: int = 0) -> None:
    job = sidework.current()
    job.step("reserve stock", lambda: {"warehouse": "north", "items": 2})
    job.checkpoint(order)
    raise CardDeclined(f"The card of order {order} has insufficient funds")


@app.job(
    name="hooks.deliver", queue="webhooks", backoff=lambda attempt, error: random.uniform(600, 7200)
)
async def deliver(url: str, event: str) -> None:
    if event == "order.paid":
        raise TimeoutError(f"No answer from {url} within 10 s")
    raise ConnectionRefusedError(f"Cannot connect to {url}")


@app.job(name="reports.export", limit=Concurrency(2, key=lambda shop: shop, name="exports"))
async def export(shop: str) -> None:
    for done in range(random.randrange(100, 700), 1000):
        sidework.current().progress(done, 1000)
        await asyncio.sleep(1)


@app.job(name="crm.sync", limit=Rate(5, per=3600, name="crm api"))
def sync(customer: int) -> None:
    time.sleep(0.02)


@app.job(name="search.reindex", queue="search", unique=True)
def reindex(index: str) -> None: ...


app.periodic(resize.bind("banners/week.png", 1200), "0 9 * * MON", tz="Europe/Berlin")
app.periodic(send_receipt.bind(0, "audit@example.com"), "@yearly")

QUEUES = (
    "-q",
    "critical",
    "-q",
    "default",
    "-q",
    "mail",
    "-q",
    "webhooks",
)  # No worker serves `search`.


def stock():
    """Enqueue jobs that will stay in each state."""
    # While slots are free, since a job that is claimed and requeued has used a start of its rate.
    sync.enqueue_many((n,) for n in range(8))
    while app.admin.stats().states["waiting"] < 3:
        time.sleep(0.01)
    with app.batch(description="January's invoices") as batch:
        batch.add_many(send_receipt, [(n, f"customer{n}@example.com") for n in range(12)])
        for n in range(3):
            batch.add(charge.bind(4810 + n, "tok_9f8e7d6c", cents=1999 + 500 * n))
    app.chain(
        resize.bind("covers/12.png", 640),
        export.bind("acme"),
        send_receipt.bind(1, "ann@example.com"),
    ).enqueue()
    export.enqueue_many([("globex",)] * 4)
    deliver.enqueue_many(
        (f"https://example.com/hooks/{n}", ("order.paid", "refund")[n % 3 == 0]) for n in range(30)
    )
    reindex.enqueue_many([("products",), ("customers",)])
    for n in range(1, 8):
        send_receipt.using(delay=n * 5400).enqueue(5200 + n, f"customer{n}@example.com")


def has_settled():
    states = app.admin.stats().states
    return states == {
        "running": 3,
        "queued": 2,
        "waiting": 5,
        "scheduled": 7,
        "retry": 30,
        "dead": 3,
    }
