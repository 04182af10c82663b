"""Converts one value to JSON and back by its annotation, and rejects one that would change."""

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
from .composites import type_codec_for
from .equality import NOT_FINITE, difference
from .fast_path import Checks, passes
from .fast_path_types import checks_for
from .pydantic import is_model, read_model
from .types import decoder, encode, type_name

MAX_NESTING = 90  # Ruby's JSON parser stops at 100 levels.

_ALL_BUT_QUOTES_AND_BRACKETS = bytes(set(range(256)) - set(b'"[]{}'))
_BRACES_TO_BRACKETS = bytes.maketrans(b"{}", b"[]")


class Codec:
    """The codec for values of one annotation, `kind`. `label` names the value in errors."""

    def __init__(self, label: str, kind: Any = Any) -> None:
        self.label = label
        self.kind = kind
        with annotation_errors(label):
            self.type_codec = type_codec_for(kind)
            self._decode = decoder(kind if self.type_codec.is_native else Any)
            self.load_strictly = self._strict_loader()
            """Like `load`, but raises on a field that the type does not have."""

    def with_label(self, label: str) -> "Codec":
        """Return the same codec under another label."""
        if label == self.label:
            return self
        codec = copy(self)
        codec.label = label
        return codec

    @cached_property
    def checks(self) -> Checks:
        """The fast-path checks. They are built on first use, as a model may name later classes."""
        return checks_for(self.kind, MAX_NESTING) if self.type_codec.is_native else {}

    @property
    def needs_own_pass(self) -> bool:
        """Whether the value is best decoded alone, and not by msgspec with the other arguments."""
        return not self.type_codec.is_native or _model_in(self.kind) is not None

    def dump(self, value: Any) -> bytes:
        """Return the value as JSON. Raises ArgumentError if it would not decode unchanged."""
        problem: str | None
        hint = ""
        try:
            raw = encode(self.type_codec.dump(value))
            if self.checks and passes(self.checks, value):
                return raw
            if _is_too_deep(raw):
                raise RecursionError
            problem = self._round_trip_difference(value, raw)
        except RecursionError:
            problem = f": it is nested over {MAX_NESTING} levels deep, or contains itself"
            hint = "Flatten it."
        except UnicodeEncodeError:
            problem = ": its text has a lone surrogate, which UTF-8 cannot hold"
            hint = "Pass bytes, and annotate the value as bytes."
        except Exception as error:  # The user's validators and `__post_init__` may raise anything.
            problem = f": {without_values(error)}"
            if "got `null`" in problem and value is not None:
                problem += " (None, NaN and infinity are all null in JSON)"
        if problem is None:
            return raw
        if problem.endswith(NOT_FINITE):
            hint = "Pass None or a string."
        raise ArgumentError(f"{self.label}{problem}. {hint or self._annotation_hint()}")

    def load(self, raw: bytes | msgspec.Raw) -> Any:
        """Return the value that `dump` encoded, without any fields that its type has since lost."""
        value = self._decode(raw)
        return value if self.type_codec.is_native else self.type_codec.load(value, [])

    def _strict_loader(self) -> Callable[[Any], Any]:
        type_codec = self.type_codec
        check_fields: Any = type_codec.check_fields
        model = _model_in(self.kind)
        decode = decoder(self.kind if type_codec.is_native else Any, strict=True)

        def load_composite(raw: Any) -> Any:
            unknown_fields: list[Exception] = []
            value = type_codec.load(decode(raw), unknown_fields)
            if unknown_fields:
                raise unknown_fields[0]
            return value

        def load_model(raw: Any) -> Any:
            if type(raw) is not bytes:
                raw = bytes(raw)
            return decode(raw) if raw == b"null" else read_model(model, raw, strict=True)

        def load_and_check_fields(raw: Any) -> Any:
            value = decode(raw)
            check_fields(raw)
            return value

        if not type_codec.is_native:
            return load_composite
        if model:
            return load_model
        return load_and_check_fields if check_fields else decode

    def _round_trip_difference(self, value: Any, raw: bytes) -> str | None:
        exact = self.type_codec.is_untyped
        try:
            return difference(value, self.load_strictly(raw), exact)
        except Exception:
            # An unknown field is better explained by what it would do to the value.
            if problem := difference(value, self.load(raw), exact):
                return problem
            raise

    def _annotation_hint(self) -> str:
        if self.type_codec.is_untyped:
            return "Only plain JSON works without an annotation: convert it, or pass an id."
        name = type_name(self.kind)
        return f"It is annotated {name}: pass exactly that, or change the annotation."


@contextmanager
def annotation_errors(label: str) -> Iterator[None]:
    """Turn the errors from reading an annotation into an ArgumentError with a hint."""
    try:
        yield
    except (NameError, AttributeError) as error:
        # The AttributeError comes from a module that is still being imported.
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
    """Return the text of a decoding error, without the one kind of value that msgspec quotes."""
    if isinstance(error, msgspec.MsgspecError | TypeError | ValueError):
        text = str(error)
    else:
        text = f"rebuilding it raised {type(error).__name__}"
    return re.sub(r"(?s)(Invalid (?:enum )?value) .*?( - at `|$)", r"\1\2", text)


def _model_in(kind: Any) -> Any:
    """Return the pydantic model in `Model` or `Model | None`, which can read the JSON itself."""
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    members = typing.get_args(kind) if is_union else (kind,)
    return next(filter(is_model, members), None)


def _is_too_deep(raw: bytes) -> bool:
    """Return whether the JSON is nested more than MAX_NESTING levels deep."""
    if len(raw) <= 2 * MAX_NESTING:
        return False
    # This counts the opening brackets up to the limit, many times as quickly as `count`.
    stripped = raw.replace(b"[", b"", MAX_NESTING + 1).replace(b"{", b"", MAX_NESTING + 1)
    if len(raw) - len(stripped) <= MAX_NESTING:
        return False
    unescaped = raw.replace(b"\\\\", b"").replace(b'\\"', b"")
    punctuation = unescaped.translate(_BRACES_TO_BRACKETS, _ALL_BUT_QUOTES_AND_BRACKETS)
    outside_strings = punctuation.replace(b'""', b"").split(b'"')[::2]
    brackets = b"".join(outside_strings)
    for _ in range(MAX_NESTING):
        brackets = brackets.replace(b"[]", b"")  # Removes the innermost level.
    return bool(brackets)
