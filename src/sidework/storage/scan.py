"""Going through one place in order while workers and others change it, and moving jobs out on the way."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec

from .keys import Keys
from .locations import Location
from .pipeline import reads
from .plans import Plan
from .scripts import Script

_READ, _OPERATE = Script("read"), Script("operate")

PAGE = 500
_HASH_PAGE = 200  # Always the same, since a position counts within the page.
_MOVE_BYTES = 1 << 20
# To take jobs out of a list, Redis walks to them entry by entry once a call, and node by node once a job.
# So far from the front, a call has to cover a long stretch, and yet few jobs.
_DEEP, _DEEP_PAGE, _DEEP_MOVES = 20_000, 2500, 300
_STEPS = 40_000_000  # A call's jobs, times their distance from the nearer end of the list.
_TIED_MOVES = 100  # Each job with a lock, a limit or a batch takes some dozen commands.
_FAR = 200_000
_EDGE = 16_384  # Bytes at each end of a payload, where the fields are that a move changes.
_SIZE = {"list": "LLEN", "zset": "ZCARD", "hash": "HLEN"}

NewState = Literal["queued", "scheduled", "dead", "deleted"]
Step = tuple[
    int, bytes, str | float
]  # An index into the page, a new payload or b"", and the queue or due time.


class Position(msgspec.Struct, frozen=True):
    """In a zset: past `skip` jobs of the score `mark`. In a hash: the same, from the cursor `mark`.

    In a list: `skip` jobs from the front, of which the last was `anchor`.
    """

    mark: str = ""
    skip: int = 0
    anchor: bytes = b""


def sizes(keys: Keys, places: Sequence[Location]) -> Plan[list[int]]:
    """How many entries each place has."""
    replies = yield from reads(keys, [(_SIZE[place.kind], place.key) for place in places])
    return [size or 0 for size in replies]


def _shortened(old: bytes, new: bytes) -> bytes:
    """A large new payload less the middle that it shares with the old one, so that is sent once."""
    if len(old) < 4 * _EDGE or (start := new.find(middle := old[_EDGE:-_EDGE])) < 0:
        return new
    return b"\0%d %d %b%b" % (_EDGE, start, new[:start], new[start + len(middle) :])


class Scan:
    """`read` gives the next page each time, until `done`. It leaves out what has come in behind the last job."""

    def __init__(self, keys: Keys, place: Location, size: int) -> None:
        self.keys, self.place, self.size = keys, place, size
        self.done = not size
        self.raws: list[bytes] = []
        self.marks: list[Any] = []  # Scores, depths or fields.
        self.downwards = False
        self._start, self._next_cursor = Position(), ""
        self._gone: set[int] = set()
        self._seen, self._top, self._last = 0, float("inf"), None

    def start_at(self, position: Position) -> None:
        self._start = position

    def fence(self) -> Plan[None]:
        """Note where the place ends now."""
        if self.place.kind == "list":
            (self._last,) = yield from reads(self.keys, [("LINDEX", self.place.key, 0)])
        elif self.place.kind == "zset" and not self.downwards:
            (last,) = yield from reads(
                self.keys, [("ZRANGE", self.place.key, -1, -1, "WITHSCORES")]
            )
            self._top = float(last[1]) if last else self._top

    def read(self, count: int | None = None) -> Plan[int]:
        """Put the next page into `raws` and `marks`. Gives its length."""
        kind, start = self.place.kind, self.position
        count = count or (_DEEP_PAGE if self._is_deep(start) else PAGE)
        count = {"hash": _HASH_PAGE, "list": min(count, self.size - self._seen), "zset": count}[
            kind
        ]
        skip, more, cursor, self.raws, self.marks = yield from _READ.call(
            self.keys,
            kind,
            self.place.key,
            count,
            start.mark,
            start.skip,
            start.anchor,
            int(self.downwards),
        )
        self._start = Position(start.mark, skip, start.anchor if skip else b"")
        self._next_cursor, self._gone = cursor.decode(), set()
        self._seen += len(self.raws)
        if self._last in self.raws:
            self._last = None
        elif self._last is not None and more and self._seen >= self.size:
            # Jobs have come in at the front, and were counted in place of some that are still to come.
            index, length = yield from reads(
                self.keys,
                [("LPOS", self.place.key, self._last, "MAXLEN", _FAR), ("LLEN", self.place.key)],
            )
            self.size += 0 if index is None else max(length - index - skip - len(self.raws), 0)
        self.done = not more or (kind == "list" and self._seen >= self.size)
        while kind == "zset" and self.raws and float(self.marks[-1]) > self._top:
            del self.raws[-1], self.marks[-1]
            self.done = True
        return len(self.raws)

    def keep(self, count: int) -> None:
        """Cut this page short, and leave the rest to the next."""
        if count < len(self.raws):
            self._seen -= len(self.raws) - count
            del self.raws[count:], self.marks[count:]
            self.done, self._next_cursor = False, ""

    @property
    def position(self) -> Position:
        """Where the next page starts."""
        start, kind, count = self._start, self.place.kind, len(self.raws)
        if kind == "hash":
            return (
                Position(self._next_cursor)
                if self._next_cursor
                else Position(start.mark, start.skip + count)
            )
        if not count:
            return start
        kept = [index for index in range(count) if index not in self._gone]
        if kind == "list":
            return Position(
                "", start.skip + len(kept), self.raws[kept[-1]] if kept else start.anchor
            )
        score = self.marks[count - 1]
        earlier = start.skip if start.mark == score.decode() else 0
        return Position(score.decode(), earlier + sum(self.marks[index] == score for index in kept))

    def move(self, state: NewState, steps: list[Step]) -> Plan[tuple[int, dict[int, str]]]:
        """Move jobs of this page, each atomically. Gives how many moved, and by index why others may not."""
        place, moved = self.place, 0
        refusals: dict[int, str] = {}
        if state == "queued":
            steps = sorted(steps, key=lambda step: step[2])  # One push for each queue.
        for part in self._parts(steps):
            shift = len(self._gone) if place.kind == "list" else 0
            args: list[Any] = []
            for index, raw, target in part:
                raw = _shortened(self.raws[index], raw)
                args += (
                    self.raws[index],
                    self.marks[index] - shift if shift else self.marks[index],
                    raw,
                    target,
                )
            missing, refused = yield from _OPERATE.once(
                self.keys, state, place.kind, place.key, *args
            )
            refusals |= {part[at][0]: why.decode(errors="replace") for at, why in refused}
            self._gone.update(index for index, _, _ in part if index not in refusals)
            moved += len(part) - len(missing) - len(refused)
        return moved, refusals

    def _is_deep(self, position: Position) -> bool:
        return self.place.kind == "list" and position.skip > _DEEP

    def _parts(self, steps: list[Step]) -> Iterator[list[Step]]:
        """The steps for each call: at most a megabyte of payloads, or else a single one."""
        most = PAGE
        if self._is_deep(self._start):
            distance = max(min(self._start.skip, self.size - self._start.skip), 1)
            most = min(max(_STEPS // distance, 10), _DEEP_MOVES)
        part: list[Step] = []
        size = tied = 0
        for step in steps:
            raw = self.raws[step[0]]
            if part and (size + len(raw) > _MOVE_BYTES or len(part) == most or tied == _TIED_MOVES):
                yield part
                part, size, tied = [], 0, 0
            part.append(step)
            size, tied = size + len(raw), tied + (b'"ties"' in raw)
        if part:
            yield part
