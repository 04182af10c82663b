"""A job's arguments, to JSON and back by the annotations of its function.

An enqueue reads back what it has written, as the worker will, and refuses what would not arrive equal.
"""

import inspect
import re
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Any

import msgspec

from .errors import ArgumentError, UnknownJob, suggest
from .sameness import NOT_FINITE, difference, same
from .shapes import MISFITS, decoder, encode, name_of, shape_of

MAX_NESTING = 90  # Ruby's JSON parser stops at 100 levels.

_SCALARS = (int, str, bool, type(None))
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_MAX_LAYOUTS = 256
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_split_keywords = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Codec:
    """One value of one annotation. `label` names it in errors."""

    def __init__(self, label: str, kind: Any = Any) -> None:
        self.label, self.kind = label, kind
        with _reading_annotation(label):
            self.shape = shape_of(kind)
            self._decode = decoder(kind if self.shape.native else Any)

    def labelled(self, label: str) -> "Codec":
        """The same codec under another label."""
        codec = copy(self)
        codec.label = label
        return codec

    def dump(self, value: Any) -> bytes:
        """The value as JSON. Raises ArgumentError if it would not come back as it is."""
        found: str | None
        cure = ""
        try:
            raw = encode(self.shape.dump(value))
            if _too_deep(raw):
                raise RecursionError
            found = difference(value, self.load(raw), self.shape.untyped)
        except RecursionError:
            found, cure = f": it is nested over {MAX_NESTING} levels deep, or contains itself", "Flatten it."
        except UnicodeEncodeError:
            found, cure = ": its text has a lone surrogate, which UTF-8 cannot hold", "Pass bytes, annotated so."
        except MISFITS as error:
            found = f": {_without_values(error)}"
            if "got `null`" in found and value is not None:
                found += " (None, NaN and infinity are all null in JSON)"
        if found is None:
            return raw
        if found.endswith(NOT_FINITE):
            cure = "Pass None or a string."
        raise ArgumentError(f"{self.label}{found}. {cure or self._expectation()}")

    def load(self, raw: bytes | msgspec.Raw) -> Any:
        """The value that `dump` was given."""
        value = self._decode(raw)
        return value if self.shape.native else self.shape.load(value)

    def _expectation(self) -> str:
        if self.shape.untyped:
            return "Only plain JSON travels without an annotation: convert it, or pass an id."
        return f"It is annotated {name_of(self.kind)}: pass exactly that, or change the annotation."

    def takes_every(self, kind: type) -> bool:
        """Whether each value of exactly that type is sure to arrive as it is."""
        union = typing.get_origin(self.kind) in (typing.Union, types.UnionType)
        listed = self.shape.untyped or kind in (typing.get_args(self.kind) if union else (self.kind,))
        return listed and kind in _SCALARS and self.shape.native


class _Layout:
    """The codecs for one way to call a job: so many positional arguments, and these keywords."""

    def __init__(self, positional: list[Codec], keywords: dict[str, Codec]) -> None:
        self.positional, self.keywords = positional, keywords
        codecs = [*positional, *keywords.values()]
        self.exact = any(codec.shape.untyped for codec in codecs)
        self.native = all(codec.shape.native for codec in codecs)
        self.load_args: Callable[[Any], tuple[Any, ...]] = self._load_each
        self.load_kwargs: Callable[[Any], dict[str, Any]] = self._load_each_keyword
        if self.native:
            self.load_args = decoder(types.GenericAlias(tuple, tuple(codec.kind for codec in positional)))
        if self.native and all(name.isidentifier() and not name.startswith("__") for name in keywords):
            fields = [(name, codec.kind) for name, codec in keywords.items()]
            decode = decoder(msgspec.defstruct("Keywords", fields, forbid_unknown_fields=True))
            self.load_kwargs = lambda raw: msgspec.structs.asdict(decode(raw))

    def dump(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[bytes, bytes]:
        if self.native:
            # All at once. If that fails, one by one, to name the argument at fault.
            try:
                raw, raw_keywords = encode(args), encode(kwargs) if kwargs else b""
                if (
                    same(args, self.load_args(raw), self.exact)
                    and (not kwargs or same(kwargs, self.load_kwargs(raw_keywords), self.exact))
                    and not (_too_deep(raw) or _too_deep(raw_keywords))
                ):
                    return raw, raw_keywords
            except MISFITS:
                pass
        values = [msgspec.Raw(codec.dump(arg)) for codec, arg in zip(self.positional, args, strict=True)]
        keywords = {name: msgspec.Raw(self.keywords[name].dump(arg)) for name, arg in kwargs.items()}
        return encode(values), encode(keywords) if keywords else b""

    def _load_each(self, raw: Any) -> tuple[Any, ...]:
        return tuple(codec.load(part) for codec, part in zip(self.positional, _split(raw), strict=True))

    def _load_each_keyword(self, raw: Any) -> dict[str, Any]:
        parts = _split_keywords(raw)
        if parts.keys() != self.keywords.keys():
            raise ValueError("other keywords")
        return {name: self.keywords[name].load(part) for name, part in parts.items()}


class Signature:
    """The parameters of a job's function."""

    def __init__(self, name: str, fn: Callable[..., Any]) -> None:
        self.name, self._fn = name, fn
        self._layouts: dict[tuple[int, tuple[str, ...]], _Layout] = {}
        self._latest: _Layout | None = None
        self._trusted: set[tuple[type, ...]] = set()

    def dump(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bytes:
        """The JSON that follows `"args":` in a payload. Raises ArgumentError."""
        if not kwargs and tuple(map(type, args)) in self._trusted:
            try:
                return encode(args)
            except MISFITS:
                pass
        layout = self._layout(len(args), tuple(kwargs))
        raw, raw_keywords = layout.dump(args, kwargs)
        if kwargs:
            return b'%b,"kwargs":%b' % (raw, raw_keywords)
        if len(self._trusted) < _MAX_LAYOUTS and all(map(Codec.takes_every, layout.positional, map(type, args))):
            self._trusted.add(tuple(map(type, args)))
        return raw

    def load(self, raw: msgspec.Raw, raw_keywords: msgspec.Raw) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments of a payload. Raises UnknownJob if they do not fit."""
        if (layout := self._latest) is None:
            return self._load_anew(raw, raw_keywords)
        try:
            if raw_keywords or layout.keywords:
                return layout.load_args(raw), layout.load_kwargs(raw_keywords)
            return layout.load_args(raw), {}
        except MISFITS:
            return self._load_anew(raw, raw_keywords)

    def _load_anew(self, raw: msgspec.Raw, raw_keywords: msgspec.Raw) -> tuple[tuple[Any, ...], dict[str, Any]]:
        label = self.name
        try:
            parts, keywords = _split(raw), _split_keywords(raw_keywords or b"{}")
            layout = self._latest = self._layout(len(parts), tuple(keywords))
            values = []
            for codec, part in zip(
                [*layout.positional, *layout.keywords.values()], [*parts, *keywords.values()], strict=True
            ):
                label = codec.label
                values.append(codec.load(part))
        except ArgumentError as error:
            raise UnknownJob(str(error)) from None
        except MISFITS as error:
            raise UnknownJob(f"{label}: {_without_values(error)}.") from None
        return tuple(values[: len(parts)]), dict(zip(keywords, values[len(parts) :], strict=True))

    def check(self) -> None:
        """Raise ArgumentError if some annotation cannot be served."""
        _ = self._codecs

    @cached_property
    def inspected(self) -> inspect.Signature:
        with _reading_annotation(self.name):
            return inspect.signature(self._fn)

    def annotation(self, label: str, written: Any) -> Any:
        """What an annotation of this function means, even if it is written as a string."""
        if written is inspect.Parameter.empty:
            return Any
        holder = types.SimpleNamespace(__annotations__={"it": written})
        fn = inspect.unwrap(self._fn)
        variables = {each.__name__: each for each in getattr(fn, "__type_params__", ())}
        with _reading_annotation(label):
            return typing.get_type_hints(holder, getattr(fn, "__globals__", {}), variables, include_extras=True)["it"]

    @cached_property
    def _codecs(self) -> dict[str, Codec]:
        codecs = {}
        for name, parameter in self.inspected.parameters.items():
            label = f"{self.name}: argument {name}"
            kind = self.annotation(label, parameter.annotation)
            if parameter.default is None and kind not in (Any, object):
                with _reading_annotation(label):
                    kind = typing.Optional[kind]  # noqa: UP045
            codecs[name] = Codec(label, kind)
        return codecs

    def _layout(self, count: int, keywords: tuple[str, ...]) -> _Layout:
        if (layout := self._layouts.get((count, keywords))) is None:
            if len(self._layouts) >= _MAX_LAYOUTS:
                self._layouts.clear()
            layout = self._layouts[count, keywords] = self._bind(count, keywords)
        return layout

    def _bind(self, count: int, keywords: Sequence[str]) -> _Layout:
        parameters = self.inspected.parameters.values()
        named = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        placed = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL][:count]
        rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "")
        others = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), "")
        for keyword in keywords:
            if not keyword.isprintable():
                raise ArgumentError(f"{self.name}: the keyword {keyword!r} is not printable text. Rename it.")
            if keyword not in named and not others:
                hint = suggest(keyword, named) if named else "Pass its arguments by position."
                if keyword in ("delay", "at", "queue", "expires", "countdown", "eta"):
                    hint = "Options go in .using(...), before .enqueue(...)."
                raise ArgumentError(f"{self.name} has no argument {keyword!r}. {hint}")
        try:
            self.inspected.bind(*range(count), **dict.fromkeys(keywords))
        except TypeError as error:
            takes = ", ".join(self.inspected.parameters) or "no arguments"
            raise ArgumentError(f"{self.name}: {error}. It takes: {takes}.") from None
        codecs, label = self._codecs, f"{self.name}: argument "
        return _Layout(
            [codecs[name] for name in placed]
            + [codecs[rest].labelled(f"{label}{rest}[{index}]") for index in range(count - len(placed))],
            {name: codecs[name] if name in named else codecs[others].labelled(label + name) for name in keywords},
        )


class UnresolvedAnnotation(ArgumentError):
    """An annotation names something that is not defined, or not yet."""


@contextmanager
def _reading_annotation(label: str) -> Iterator[None]:
    try:
        yield
    except (NameError, AttributeError) as error:  # The latter from a module that is still being imported.
        raise UnresolvedAnnotation(
            f"{label}: {error}. Define or import it at the top level of its module, and not under TYPE_CHECKING."
        ) from None
    except (TypeError, SyntaxError) as error:
        raise ArgumentError(
            f"{label}: {error}. Annotate it with JSON types, datetime, Decimal, UUID, Enum, bytes, "
            "Path, a dataclass or a pydantic model, or pass an id and load the object in the job."
        ) from None


def _without_values(error: BaseException) -> str:
    """The text of a decoding error, less the one kind of value that msgspec quotes."""
    plain = isinstance(error, msgspec.MsgspecError | TypeError | ValueError)
    text = str(error) if plain else f"rebuilding it raised {type(error).__name__}"
    return re.sub(r"(?s)(Invalid (?:enum )?value) .*?( - at `|$)", r"\1\2", text)


def _too_deep(raw: bytes) -> bool:
    if len(raw) <= 2 * MAX_NESTING or raw.count(b"[") + raw.count(b"{") <= MAX_NESTING:
        return False
    marks = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_AS_BRACKETS, _NOT_STRUCTURE)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    for _ in range(MAX_NESTING):
        brackets = brackets.replace(b"[]", b"")  # Takes off the innermost level.
    return bool(brackets)
