"""One value, to JSON and back by its annotation.

Unless the value is sure to arrive, a dump reads back what it has written, and refuses what would not arrive equal.
"""

import re
import types
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Any

import msgspec

from ..core.errors import ArgumentError
from .composites import shape_of
from .equality import NOT_FINITE, difference
from .fast_path import Proof, holds, proof_of
from .pydantic import is_model, read_model
from .types import MISFITS, decoder, encode, name_of

MAX_NESTING = 90  # Ruby's JSON parser stops at 100 levels.

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")


class Codec:
    """One value of one annotation. `label` names it in errors."""

    def __init__(self, label: str, kind: Any = Any) -> None:
        self.label, self.kind = label, kind
        with reading_annotation(label):
            self.shape = shape_of(kind)
            self._decode = decoder(kind if self.shape.native else Any)
            self.receive = self._receiver()
            """`load`, except that it raises on a field which the type lacks."""

    def labelled(self, label: str) -> "Codec":
        """The same codec under another label."""
        codec = copy(self)
        codec.label = label
        return codec

    @cached_property
    def proof(self) -> Proof:
        """Made on first use, as a model may name classes that are defined later."""
        return proof_of(self.kind, MAX_NESTING) if self.shape.native else {}

    @property
    def direct(self) -> bool:
        """Whether it is best read by msgspec, together with the values beside it."""
        return self.shape.native and _model_in(self.kind) is None

    def dump(self, value: Any) -> bytes:
        """The value as JSON. Raises ArgumentError if it would not come back as it is."""
        found: str | None
        cure = ""
        try:
            raw = encode(self.shape.dump(value))
            if self.proof and holds(self.proof, value):
                return raw
            if _too_deep(raw):
                raise RecursionError
            found = self._difference(value, raw)
        except RecursionError:
            found, cure = (
                f": it is nested over {MAX_NESTING} levels deep, or contains itself",
                "Flatten it.",
            )
        except UnicodeEncodeError:
            found, cure = (
                ": its text has a lone surrogate, which UTF-8 cannot hold",
                "Pass bytes, annotated so.",
            )
        except MISFITS as error:
            found = f": {without_values(error)}"
            if "got `null`" in found and value is not None:
                found += " (None, NaN and infinity are all null in JSON)"
        if found is None:
            return raw
        if found.endswith(NOT_FINITE):
            cure = "Pass None or a string."
        raise ArgumentError(f"{self.label}{found}. {cure or self._expectation()}")

    def load(self, raw: bytes | msgspec.Raw) -> Any:
        """The value that `dump` was given, less any fields that its type has lost since."""
        value = self._decode(raw)
        return value if self.shape.native else self.shape.load(value, [])

    def _receiver(self) -> Callable[[Any], Any]:
        shape, outline, model = self.shape, self.shape.outline, _model_in(self.kind)
        decode = decoder(self.kind if shape.native else Any, strict=True)

        def receive_model(raw: Any) -> Any:
            if type(raw) is not bytes:
                raw = bytes(raw)
            return decode(raw) if raw == b"null" else read_model(model, raw, True)

        def receive_records(raw: Any) -> Any:
            value = decode(raw)
            outline(raw)  # type: ignore[misc]
            return value

        def receive_composite(raw: Any) -> Any:
            strays: list[Exception] = []
            value = shape.load(decode(raw), strays)
            if strays:
                raise strays[0]
            return value

        if not shape.native:
            return receive_composite
        return receive_model if model else receive_records if outline else decode

    def _difference(self, value: Any, raw: bytes) -> str | None:
        try:
            return difference(value, self.receive(raw), self.shape.untyped)
        except MISFITS:
            # An unknown field is better explained by what it would do to the value.
            if found := difference(value, self.load(raw), self.shape.untyped):
                return found
            raise

    def _expectation(self) -> str:
        if self.shape.untyped:
            return "Only plain JSON travels without an annotation: convert it, or pass an id."
        return f"It is annotated {name_of(self.kind)}: pass exactly that, or change the annotation."


@contextmanager
def reading_annotation(label: str) -> Iterator[None]:
    try:
        yield
    except (
        NameError,
        AttributeError,
    ) as error:  # The latter from a module that is still being imported.
        unresolved = ArgumentError(
            f"{label}: {error}. "
            "Define or import it at the top level of its module, and not under TYPE_CHECKING."
        )
        unresolved.unresolved_annotation = True
        raise unresolved from None
    except (TypeError, SyntaxError) as error:
        raise ArgumentError(
            f"{label}: {error}. Annotate it with JSON types, datetime, Decimal, UUID, Enum, bytes, "
            "Path, a dataclass or a pydantic model, or pass an id and load the object in the job."
        ) from None


def without_values(error: BaseException) -> str:
    """The text of a decoding error, less the one kind of value that msgspec quotes."""
    plain = isinstance(error, msgspec.MsgspecError | TypeError | ValueError)
    text = str(error) if plain else f"rebuilding it raised {type(error).__name__}"
    return re.sub(r"(?s)(Invalid (?:enum )?value) .*?( - at `|$)", r"\1\2", text)


def _model_in(kind: Any) -> Any:
    """The pydantic model, if the annotation is one, or one or None. It can then read the JSON by itself."""
    members = (
        typing.get_args(kind)
        if typing.get_origin(kind) in (typing.Union, types.UnionType)
        else (kind,)
    )
    return next(filter(is_model, members), None)


def _too_deep(raw: bytes) -> bool:
    if len(raw) <= 2 * MAX_NESTING:
        return False
    # Counts the opening brackets, many times as quickly as `count`.
    if (
        len(raw) - len(raw.replace(b"[", b"", MAX_NESTING + 1).replace(b"{", b"", MAX_NESTING + 1))
        <= MAX_NESTING
    ):
        return False
    marks = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_AS_BRACKETS, _NOT_STRUCTURE)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    for _ in range(MAX_NESTING):
        brackets = brackets.replace(b"[]", b"")  # Takes off the innermost level.
    return bool(brackets)
