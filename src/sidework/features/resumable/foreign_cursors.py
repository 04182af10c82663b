"""Cursors that do not say which loop they belong to: Sidekiq's, and those of release 0.1.0."""

import zlib
from collections.abc import Iterable
from types import FrameType
from typing import Any

from .cursors import Position, snapshot


def start_from_sidekiq(cursor: bytes, items: Any, arguments: Iterable[Any]) -> int:
    """How many items of a sequence Sidekiq has surely done.

    Its cursor is the index of the next item of an array, or the id of the next record of a table.
    """
    if not (cursor.isdigit() and len(cursor) < 19) or (index := int(cursor)) > len(items):
        return 0
    keys = items if isinstance(items, range) else [snapshot(item) for item in items]
    if index in keys:  # It may be either, so go on at the earlier of the two.
        earlier = (at for at in range(index) if type(keys[at]) is not int or keys[at] >= index)
        return next(earlier, index)
    is_array = isinstance(items, range) or any(items is argument for argument in arguments)
    return index if is_array else 0


def numbered_site(frame: FrameType) -> str:
    """How 0.1.0 described a loop's place: a checksum of its function, and a line in that."""
    code = frame.f_code
    checksum = zlib.crc32(code.co_code + code.co_linetable)
    return f"{checksum:x}:{frame.f_lineno - code.co_firstlineno}"


def is_numbered(position: Position) -> bool:
    """Whether 0.1.0 stored it, under the number of its loop."""
    return ":" in position[3]


def fits_numbered(position: Position, site: str, is_only_loop: bool) -> bool:
    """Whether a position of 0.1.0 belongs to the loop of that number, which is at `site`."""
    _, last_item, _, stored_site = position
    # Another version of Python changes the checksum. Then the line and the last item must agree.
    same_line = stored_site.partition(":")[2] == site.partition(":")[2]
    return stored_site == site or (same_line and is_only_loop and last_item is not None)
