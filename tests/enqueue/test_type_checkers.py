"""mypy and pyright must flag each line that is marked wrong, and no other."""

import re
import subprocess
import sys

import pytest

PROGRAM = """\
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import assert_type

import sidework
from sidework import App, Call, Handle

app = App(redis_timeout=timedelta(seconds=1))
App(max_payloads=1)  # wrong

@app.job
def send(user_id: int, *, at: datetime | None = None) -> str:
    return ""

@app.job(queue="high", retry=5, backoff=lambda attempt, error: 2**attempt)
async def charge(order_id: int) -> float:
    return 0

@app.job
async def ping() -> None: ...

@app.job(name="Resize")
def resize(*sizes: int) -> None: ...

@app.job(retries=5)  # wrong
def misspelt() -> None: ...

@app.around_enqueue
def tag(outgoing: sidework.Outgoing) -> Iterator[None]:
    outgoing.meta["by"] = outgoing.name
    yield

async def main() -> None:
    assert_type(send(1), str)
    assert_type(await charge(1), float)
    assert_type(send.enqueue(1, at=datetime.now(UTC)), Handle[str])
    assert_type(charge.enqueue(order_id=1), Handle[float])
    assert_type(await send.aenqueue(1), Handle[str])
    assert_type(await ping.using(delay=5, queue="low").aenqueue(), Handle[None])
    assert_type(charge.bind(1), Call[float])
    assert_type(resize.enqueue(1, 2).id, str)
    assert_type(send.enqueue_many((i,) for i in range(3)), int)
    assert_type(app.enqueue_all([send.bind(1), charge.bind(2)]), int)
    app.push("HardWorker", [1, "x"], queue="ruby")

    send("1")  # wrong
    send.enqueue("1")  # wrong
    send.enqueue()  # wrong
    send.enqueue(1, None)  # wrong
    send.enqueue(1, when=None)  # wrong
    charge.enqueue("1")  # wrong
    ping.enqueue(1)  # wrong
    resize.enqueue(1, "2")  # wrong
    await send.aenqueue("1")  # wrong
    await charge.aenqueue(order=1)  # wrong
    send.using(delay=5).enqueue("1")  # wrong
    charge.using(delay=5).bind("1")  # wrong
    send.bind(1, at=5)  # wrong
    send.using(dealy=5)  # wrong
    send.using(delay="5")  # wrong
    send.enqueue_many([1, 2])  # wrong
    app.enqueue_all([send])  # wrong
    app.push("HardWorker", [], qeue="ruby")  # wrong
    sidework.Ap  # wrong
    send.delay(1)  # wrong
    app.task(print)  # wrong
    send.enqueue(1).get()  # wrong
"""


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]],
    ids=lambda argv: argv[0],
)
def test_checker_flags_wrong_calls_and_only_those(checker, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "PYRIGHT_PYTHON_IGNORE_WARNINGS", "1"
    )  # Or it asks PyPI for its newest version.
    (tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run(
        [sys.executable, "-m", *checker, "program.py"], cwd=tmp_path, capture_output=True, text=True
    )
    flagged = {int(number) for number in re.findall(r"program\.py:(\d+)[:\d -]+error", done.stdout)}
    wrong = {
        number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")
    }
    assert flagged == wrong, done.stdout + done.stderr
