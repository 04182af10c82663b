"""Lets a job in another process report to its test, and wait for it, without Redis.

`Project` copies this file next to the jobs module.
"""

import asyncio
import json
import os
import time
from pathlib import Path

HERE = Path(__file__).parent


def record(event, value=None, **fields):
    """Records an event for `Project.events`, in one write that nothing can split."""
    entry = {"event": event, "value": value, "pid": os.getpid(), "time": time.time(), **fields}
    with open(HERE / "events.jsonl", "ab", buffering=0) as events:
        events.write(json.dumps(entry, default=repr).encode() + b"\n")


def hold(gate="gate"):
    """Blocks until the test calls `project.release(gate)`."""
    while not (HERE / f"{gate}.open").exists():
        time.sleep(0.01)


async def ahold(gate="gate"):
    """Waits, in an async job, until the test calls `project.release(gate)`."""
    while not (HERE / f"{gate}.open").exists():
        await asyncio.sleep(0.01)
