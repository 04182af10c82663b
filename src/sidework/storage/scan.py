"""Pages through one location while other clients change it, and moves jobs out of it."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec

from .keys import Keys
from .locations import Location
from .pipeline import reads
from .plans import Plan
from .rejections import Rejection
from .scripts import Script

_READ = Script("read_page")
_MOVE = Script("admin_move")

PAGE = 500
_HASH_PAGE = 200  # It must not vary, since a cursor counts jobs within the page.

# Limits for one call that moves jobs.
_MOVE_BYTES = 1 << 20
_TIED_MOVES = 100  # Each job with a lock, a limit or a batch takes dozens of commands.

# To take jobs out of a list, Redis walks to them entry by entry once per call, and node by node
# once per job. So deep in a list, a call should read a long page but move few jobs.
_DEEP = 20_000
_DEEP_PAGE = 2500
_DEEP_MOVES = 300
_MOVE_COST = 40_000_000  # A call's jobs, times their distance from the nearer end of the list.

_MAX_SEARCH = 200_000  # List entries to search for the job that was last when the scan began.
_EDGE = 16_384  # The fields that a move changes are within this many bytes of a payload's ends.
_SIZE_COMMANDS = {"list": "LLEN", "zset": "ZCARD", "hash": "HLEN"}

NewState = Literal["queued", "scheduled", "dead", "deleted"]
# One job to move: its index in the page, its new payload or b"", and its queue or due time.
Step = tuple[int, bytes, str | float]


class Cursor(msgspec.Struct, frozen=True):
    """The point from which a scan continues.

    - In a sorted set, it is after the first `skip` jobs with the score `start`.
    - In a hash, it is after the first `skip` jobs from the HSCAN cursor `start`.
    - In a list, it is after the first `skip` jobs, of which the last was `anchor`.
    """

    start: str = ""
    skip: int = 0
    anchor: bytes = b""


def sizes(keys: Keys, locations: Sequence[Location]) -> Plan[list[int]]:
    """Return the number of entries in each location."""
    commands = [(_SIZE_COMMANDS[location.kind], location.key) for location in locations]
    return [size or 0 for size in (yield from reads(keys, commands))]


class Scan:
    """One pass through a location. Call `read` for each page until `done` is true."""

    def __init__(self, keys: Keys, location: Location, size: int) -> None:
        self.keys, self.location, self.size = keys, location, size
        self.done = not size
        self.downwards = False  # Whether to read a sorted set from its highest score.
        # The current page: the payloads, and the score, list index or hash field of each.
        self.raws: list[bytes] = []
        self.positions: list[Any] = []
        self._page_start = Cursor()
        self._next_hash_cursor = ""
        self._removed: set[int] = set()  # Indexes in the page of jobs that have left the location.
        self._seen = 0
        # The upper bound: a score for a sorted set, or a payload for a list.
        self._max_score = float("inf")
        self._last_raw: bytes | None = None

    def start_at(self, cursor: Cursor) -> None:
        """Make the first page start at `cursor`."""
        self._page_start = cursor

    def set_upper_bound(self) -> Plan[None]:
        """Record where the location ends now, so that the scan leaves out jobs added behind it."""
        key = self.location.key
        if self.location.kind == "list":
            (self._last_raw,) = yield from reads(self.keys, [("LINDEX", key, 0)])
        elif self.location.kind == "zset" and not self.downwards:
            (last,) = yield from reads(self.keys, [("ZRANGE", key, -1, -1, "WITHSCORES")])
            if last:
                self._max_score = float(last[1])

    def read(self, count: int | None = None) -> Plan[int]:
        """Read the next page into `raws` and `positions`, and return its length."""
        kind, cursor = self.location.kind, self.cursor
        skip, more, hash_cursor, self.raws, self.positions = yield from _READ.call(
            self.keys,
            kind,
            self.location.key,
            self._page_size(cursor, count),
            cursor.start,
            cursor.skip,
            cursor.anchor,
            int(self.downwards),
        )
        self._page_start = Cursor(cursor.start, skip, cursor.anchor if skip else b"")
        self._next_hash_cursor, self._removed = hash_cursor.decode(), set()
        self._seen += len(self.raws)
        if self._last_raw in self.raws:
            self._last_raw = None
        elif self._last_raw is not None and more and self._seen >= self.size:
            yield from self._extend_to_upper_bound()
        self.done = not more or (kind == "list" and self._seen >= self.size)
        while kind == "zset" and self.raws and float(self.positions[-1]) > self._max_score:
            del self.raws[-1], self.positions[-1]
            self.done = True
        return len(self.raws)

    def keep(self, count: int) -> None:
        """Cut the page to `count` jobs, and leave the rest for the next page."""
        if count < len(self.raws):
            self._seen -= len(self.raws) - count
            del self.raws[count:], self.positions[count:]
            self.done, self._next_hash_cursor = False, ""

    @property
    def cursor(self) -> Cursor:
        """The start of the next page."""
        page, kind, count = self._page_start, self.location.kind, len(self.raws)
        if kind == "hash":
            if self._next_hash_cursor:
                return Cursor(self._next_hash_cursor)
            return Cursor(page.start, page.skip + count)
        if not count:
            return page
        kept = [index for index in range(count) if index not in self._removed]
        if kind == "list":
            anchor = self.raws[kept[-1]] if kept else page.anchor
            return Cursor("", page.skip + len(kept), anchor)
        score = self.positions[count - 1]
        on_earlier_pages = page.skip if page.start == score.decode() else 0
        on_this_page = sum(self.positions[index] == score for index in kept)
        return Cursor(score.decode(), on_earlier_pages + on_this_page)

    def move(self, state: NewState, steps: list[Step]) -> Plan[tuple[int, dict[int, str]]]:
        """Move jobs of the current page to `state`, each atomically.

        Returns how many moved, and by index the reason for each move that Redis refused.
        """
        location, moved = self.location, 0
        reasons: dict[int, str] = {}
        if state == "queued":
            steps = sorted(steps, key=lambda step: step[2])  # One push for each queue.
        for part in self._divide(steps):
            # Jobs that earlier calls removed from a list have shifted the rest forward.
            shift = len(self._removed) if location.kind == "list" else 0
            args: list[Any] = []
            for index, new_raw, target in part:
                raw, position = self.raws[index], self.positions[index]
                if shift:
                    position -= shift
                args += (raw, position, _as_patch(raw, new_raw), target)
            missing, refused = yield from _MOVE.once(
                self.keys, state, location.kind, location.key, *args
            )
            for at, code, detail in refused:
                reasons[part[at][0]] = Rejection.from_reply(code, detail).text()
            self._removed.update(index for index, _, _ in part if index not in reasons)
            moved += len(part) - len(missing) - len(refused)
        return moved, reasons

    def _page_size(self, cursor: Cursor, wanted: int | None) -> int:
        if self.location.kind == "hash":
            return _HASH_PAGE
        size = wanted or (_DEEP_PAGE if self._is_deep(cursor) else PAGE)
        return min(size, self.size - self._seen) if self.location.kind == "list" else size

    def _extend_to_upper_bound(self) -> Plan[None]:
        """Raise `size` so that the scan reaches the job that was last in the list.

        Jobs that were requeued at the front have been counted in place of some still to come.
        """
        key = self.location.key
        commands = [("LPOS", key, self._last_raw, "MAXLEN", _MAX_SEARCH), ("LLEN", key)]
        index, length = yield from reads(self.keys, commands)
        if index is not None:
            self.size += max(length - index - self._page_start.skip - len(self.raws), 0)

    def _is_deep(self, cursor: Cursor) -> bool:
        return self.location.kind == "list" and cursor.skip > _DEEP

    def _divide(self, steps: list[Step]) -> Iterator[list[Step]]:
        """Yield the steps for each call: at most a megabyte of payloads, or a single payload."""
        max_jobs = PAGE
        if self._is_deep(self._page_start):
            skip = self._page_start.skip
            distance = max(min(skip, self.size - skip), 1)
            max_jobs = min(max(_MOVE_COST // distance, 10), _DEEP_MOVES)
        part: list[Step] = []
        size = tied = 0
        for step in steps:
            raw = self.raws[step[0]]
            is_full = size + len(raw) > _MOVE_BYTES or len(part) == max_jobs or tied == _TIED_MOVES
            if part and is_full:
                yield part
                part, size, tied = [], 0, 0
            part.append(step)
            size += len(raw)
            if b'"ties"' in raw:
                tied += 1
        if part:
            yield part


def _as_patch(old: bytes, new: bytes) -> bytes:
    """Encode a large new payload without the middle that it shares with the old one.

    The script has the old payload, so the middle is sent once. A small payload is left whole.
    """
    if len(old) < 4 * _EDGE:
        return new
    middle = old[_EDGE:-_EDGE]
    start = new.find(middle)
    if start < 0:
        return new
    return b"\0%d %d %b%b" % (_EDGE, start, new[:start], new[start + len(middle) :])
