"""What was enqueued and what ran, kept outside Redis in one file for each process."""

import os
import time
from functools import cache
from pathlib import Path

import msgspec

_BORN = time.time_ns()  # Tells this process from an earlier one with its pid.


class Entry(msgspec.Struct, array_like=True, tag=True, gc=False):
    def write(self):
        os.write(_file(), msgspec.json.encode(self) + b"\n")


class Started(Entry):
    run: int
    time: float
    name: str
    number: int
    jid: str
    attempt: int
    shard: str


class Marked(Entry):
    """Something that a job did on its way: "item", "step", "saved", "key", "tick" or "wrong"."""

    run: int
    time: float
    what: str
    value: int | float | str


class Ended(Entry):
    run: int
    time: float
    outcome: str  # "ok", or the name of an exception.


class Enqueued(Entry):
    """One call of the producer, and what must come of it."""

    name: str
    numbers: list[int]
    start: float = 0.0
    end: float = 0.0
    raised: bool = False  # Then its jobs may or may not exist.
    never: list[int] = []  # Those of `numbers` that must not run.
    after: dict[int, list[int]] = {}  # Those that may start only once some others have ended.
    delay: float = 0.0
    optional: bool = False  # They may expire.
    size_in_bytes: int = 0  # Of the largest payload, if that is over a megabyte.
    holder: str | None = None  # For a duplicate.


class Run(msgspec.Struct, gc=False, eq=False):
    """One call of a job's function. It has no end if its process had one first."""

    host: str
    pid: int
    name: str
    number: int
    jid: str
    attempt: int
    start: float
    end: float | None = None
    outcome: str | None = None
    marks: tuple[Marked, ...] = ()
    shard: str = ""

    def marked(self, what):
        return [mark for mark in self.marks if mark.what == what]


@cache
def _file():
    name = f"{os.environ['CHAOS_HOST']}.{os.getpid()}.{_BORN}.records"
    return os.open(
        Path(os.environ["CHAOS_DIRECTORY"], name), os.O_WRONLY | os.O_APPEND | os.O_CREAT
    )


def open_file():
    """Do this before a job can use up the descriptors."""
    _file()


def read(directory):
    """All enqueues, and all runs in the order of their starts."""
    decode = msgspec.json.Decoder(Started | Marked | Ended | Enqueued).decode
    enqueues, runs = [], []
    for path in directory.glob("*.records"):
        host, pid, *_ = path.name.split(".")
        own = {}
        for entry in map(decode, path.read_bytes().split(b"\n")[:-1]):
            match entry:
                case Started():
                    job = (entry.name, entry.number, entry.jid, entry.attempt)
                    own[entry.run] = Run(host, int(pid), *job, entry.time, shard=entry.shard)
                case Ended():
                    own[entry.run].end, own[entry.run].outcome = entry.time, entry.outcome
                case Marked():
                    own[entry.run].marks += (entry,)
                case Enqueued():
                    enqueues.append(entry)
        runs += own.values()
    return enqueues, sorted(runs, key=lambda run: run.start)
