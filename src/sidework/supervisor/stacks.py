"""Parses the thread stacks that `faulthandler` writes."""

import re

from ..core.tracebacks import frame_line

_THREAD = re.compile(r"(?:Current t|T)hread (0x[0-9a-f]+)")
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')


def parse_stacks(text: str) -> dict[int, list[str]]:
    """Return the frames of each thread, innermost first, by thread id."""
    stacks: dict[int, list[str]] = {}
    frames: list[str] = []
    for line in text.splitlines():
        if thread := _THREAD.match(line):
            frames = []
            stacks[int(thread[1], 16)] = frames
        elif frame := _FRAME.match(line):
            file, line_number, function = frame.groups()
            frames.append(frame_line(file, int(line_number), function))
    return stacks
