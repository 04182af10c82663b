"""How a job talks to its test without Redis. `Project` copies this file next to the jobs module."""

import asyncio
import json
import os
import time
from pathlib import Path

HERE = Path(__file__).parent


def record(event, value=None, **fields):
    """Append an entry in one write, which neither a kill nor another process can split."""
    entry = {"event": event, "value": value, "pid": os.getpid(), "time": time.time(), **fields}
    with open(HERE / "ledger.jsonl", "ab", buffering=0) as ledger:
        ledger.write(json.dumps(entry, default=repr).encode() + b"\n")


def hold(gate="gate"):
    """Block until the test calls `project.release(gate)`."""
    while not (HERE / f"{gate}.open").exists():
        time.sleep(0.01)


async def ahold(gate="gate"):
    while not (HERE / f"{gate}.open").exists():
        await asyncio.sleep(0.01)
