"""Reads `for` statements from bytecode, for `call_sites` and `read_ahead`."""

import dis
import sys
from collections.abc import Iterable
from types import CodeType, FrameType


def instructions_of(code: CodeType) -> list[dis.Instruction]:
    """Return a function's instructions, without the prefixes that only widen an argument."""
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def is_assignment(instruction: dis.Instruction) -> bool:
    """Return whether an instruction stores a value, or unpacks one to store its parts."""
    return instruction.opname.startswith(("STORE", "UNPACK"))


def loop_variables(loop: Iterable[dis.Instruction]) -> list[str]:
    """Return the names that a `for` statement binds, given the instructions from its head on."""
    names: list[str] = []
    has_reached_target = False
    for instruction in loop:
        if not is_assignment(instruction):
            if has_reached_target:
                break
            continue
        has_reached_target = True
        if instruction.opname.startswith("UNPACK"):
            continue
        if isinstance(instruction.argval, tuple):
            # It does two things, as STORE_FAST_LOAD_FAST does, and has a name for each.
            names += instruction.argval[: instruction.opname.count("STORE")]
        else:
            names.append(instruction.argval)
    return names


def module_of(frame: FrameType) -> str:
    """Return the name of the module whose code the frame is running."""
    return str(frame.f_globals.get("__name__"))


def is_standard_library(module: str) -> bool:
    """Return whether the module of that name comes with Python."""
    return module.partition(".")[0] in sys.stdlib_module_names
