"""Reads what `faulthandler` writes."""

import re

from ..core.tracebacks import frame_line

_THREAD = re.compile(r"(?:Current t|T)hread (0x[0-9a-f]+)")
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')


def parse(text: str) -> dict[int, list[str]]:
    """The frames of each thread, innermost first."""
    stacks: dict[int, list[str]] = {}
    frames: list[str] = []
    for line in text.splitlines():
        if thread := _THREAD.match(line):
            frames = stacks[int(thread[1], 16)] = []
        elif frame := _FRAME.match(line):
            frames.append(frame_line(frame[1], int(frame[2]), frame[3]))
    return stacks
