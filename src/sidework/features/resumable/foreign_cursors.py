"""Reads cursors that do not say which loop they belong to: Sidekiq's, and release 0.1.0's.

Release 0.1.0 stored each position under a "numbered" path, by the order in which loops began.
"""

import zlib
from collections.abc import Iterable
from types import FrameType
from typing import Any

from .cursors import LoopPosition, snapshot

FIRST_LOOP = "/0"  # The numbered path of the first loop that a job begins.
_MAX_DIGITS = 18


def start_from_sidekiq(cursor: bytes, items: Any, arguments: Iterable[Any]) -> int:
    """Return how many items of a sequence Sidekiq has certainly done.

    Its cursor is the index of the next item of an array, or the id of the next record of a table.
    """
    if not cursor.isdigit() or len(cursor) > _MAX_DIGITS:
        return 0
    number = int(cursor)
    if number > len(items):
        return 0
    keys = items if isinstance(items, range) else [snapshot(item) for item in items]
    if number in keys:
        # It may be an index or an id, so resume at the earlier of the two.
        for index in range(number):
            if type(keys[index]) is not int or keys[index] >= number:
                return index
        return number
    is_array = isinstance(items, range) or any(items is argument for argument in arguments)
    return number if is_array else 0


def numbered_site(frame: FrameType) -> str:
    """Return a loop's site as 0.1.0 wrote it: a checksum of its function, and a line in that."""
    code = frame.f_code
    checksum = zlib.crc32(code.co_code + code.co_linetable)
    return f"{checksum:x}:{frame.f_lineno - code.co_firstlineno}"


def is_numbered(position: LoopPosition) -> bool:
    """Return whether 0.1.0 stored this position."""
    return ":" in position.site


def matches_numbered(position: LoopPosition, site: str, is_only_loop: bool) -> bool:
    """Return whether a position from 0.1.0 belongs to the loop of its number, now at `site`."""
    if position.site == site:
        return True
    # Another version of Python changes the checksum. Then the line must agree, and there must be
    # a last item for the loop to compare.
    is_same_line = position.site.partition(":")[2] == site.partition(":")[2]
    return is_same_line and is_only_loop and position.last_item is not None
