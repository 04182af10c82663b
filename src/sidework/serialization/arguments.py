"""A job's arguments, to JSON and back by the annotations of its function."""

import inspect
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec

from ..core.errors import ArgumentError, UnknownJob, suggest
from .codec import Codec, reading_annotation, without_values
from .fast_path import Test, never
from .timezones import with_zones, zones_of
from .types import MISFITS, decoder, encode
from .unknown_fields import outline_of

split = msgspec.json.Decoder(list[msgspec.Raw]).decode
split_keywords = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

_OPENING = ord("[")


class CallCodec:
    """The codecs of such a call, and decoders that read all its arguments in one pass where they can."""

    def __init__(self, positional: list[Codec], keywords: dict[str, Codec]) -> None:
        self.positional, self.keywords = positional, keywords
        self._codecs = [*positional, *keywords.values()]
        self._timed = [
            index for index, codec in enumerate(self._codecs) if not codec.shape.timeless
        ]
        self.load_args, self.load_kwargs = _args_loader(positional), _kwargs_loader(keywords)

    def dump(self, values: tuple[Any, ...]) -> bytes:
        """`values` are the positional arguments and then the keywords'. Raises ArgumentError."""
        raws = [*map(Codec.dump, self._codecs, values)]
        count = len(self.positional)
        body = b"[%b]" % b",".join(raws[:count])
        if self.keywords:
            keywords = dict(zip(self.keywords, map(msgspec.Raw, raws[count:]), strict=True))
            body = b'%b,"kwargs":%b' % (body, msgspec.json.encode(keywords))
        zones = self._timed and zones_of(values, *map(raws.__getitem__, self._timed))
        return b'%b,"zones":%b' % (body, zones) if zones else body

    def tests(self, values: tuple[Any, ...]) -> list[tuple[int, Test]]:
        """What values of these types must pass to be sure to arrive, by position."""
        tests = [
            codec.proof.get(type(value), never)
            for codec, value in zip(self._codecs, values, strict=True)
        ]
        return [(index, test) for index, test in enumerate(tests) if test is not None]


def _first_pass(codec: Codec) -> Any:
    return codec.kind if codec.direct else msgspec.Raw


def _decoder(kind: Any, codecs: Iterable[Codec]) -> Callable[[Any], Any]:
    """For the first pass over these arguments, which `kind` holds together."""
    decode = decoder(kind, strict=True)
    if not any(codec.direct and codec.shape.outline for codec in codecs):
        return decode
    outline: Any = outline_of(msgspec.inspect.type_info(kind))

    def decode_records(raw: Any) -> Any:
        outline(raw)
        return decode(raw)

    return decode_records


def _args_loader(codecs: list[Codec]) -> Callable[[Any], tuple[Any, ...]]:
    decode = _decoder(types.GenericAlias(tuple, tuple(map(_first_pass, codecs))), codecs)
    later = [(index, codec.receive) for index, codec in enumerate(codecs) if not codec.direct]
    if not later:
        return decode
    receive_first = codecs[0].receive

    def load(raw: Any) -> tuple[Any, ...]:
        values = list(decode(raw))
        for index, receive in later:
            values[index] = receive(values[index])
        return tuple(values)

    def load_only(raw: Any) -> tuple[Any, ...]:
        """Spares the first pass. Between the brackets, anything but one value is malformed."""
        raw = bytes(raw)
        return (receive_first(raw[1:-1]),) if raw[0] == _OPENING else load(raw)

    return load_only if len(codecs) == 1 else load


def _kwargs_loader(codecs: dict[str, Codec]) -> Callable[[Any], dict[str, Any]]:
    def load_each(raw: Any) -> dict[str, Any]:
        parts = split_keywords(raw)
        if parts.keys() != codecs.keys():
            raise ValueError("other keywords")
        return {name: codecs[name].receive(part) for name, part in parts.items()}

    if not all(name.isidentifier() and not name.startswith("__") for name in codecs):
        return load_each
    fields = [(name, _first_pass(codec)) for name, codec in codecs.items()]
    decode = _decoder(
        msgspec.defstruct("Keywords", fields, forbid_unknown_fields=True), codecs.values()
    )
    later = [(name, codec.receive) for name, codec in codecs.items() if not codec.direct]
    as_dict = msgspec.structs.asdict

    def load(raw: Any) -> dict[str, Any]:
        values = as_dict(decode(raw))
        for name, receive in later:
            values[name] = receive(values[name])
        return values

    return load


Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_MAX_LAYOUTS = 256
_UNKNOWN_FIELD = (
    " Deploy a worker whose type has that field; if it was removed, put it back until such jobs have run."
    ' To drop unknown fields, use a pydantic model with extra="ignore".'
)


class Signature:
    """The parameters of a job's function."""

    def __init__(self, name: str, fn: Callable[..., Any]) -> None:
        self.name, self._fn = name, fn
        self._layouts: dict[tuple[int, tuple[str, ...]], CallCodec] = {}
        self._latest: CallCodec | None = None
        # By a call's keywords and the types of its values: which values must pass which test to be sure to arrive.
        self._trusted: dict[tuple[Any, ...], list[tuple[int, Test]]] = {}

    def dump(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bytes:
        """The JSON that follows `"args":` in a payload. Raises ArgumentError."""
        if kwargs:
            values = (*args, *kwargs.values())
            kinds = (*kwargs, *map(type, values))
        else:
            values, kinds = args, (*map(type, args),)
        if (tests := self._trusted.get(kinds)) is not None:
            try:
                for index, test in tests:
                    if not test(values[index]):
                        break
                else:
                    return (
                        b'%b,"kwargs":%b' % (encode(args), encode(kwargs))
                        if kwargs
                        else encode(args)
                    )
            except MISFITS:
                pass  # The codec says why.
        layout = self._layout(len(args), tuple(kwargs))
        raw = layout.dump(values)
        if tests is None and len(self._trusted) < _MAX_LAYOUTS:
            self._trusted[kinds] = layout.tests(values)
        return raw

    def load(
        self, raw: msgspec.Raw, raw_keywords: msgspec.Raw, zones: msgspec.Raw | None = None
    ) -> Arguments:
        """From a payload's `args`, `kwargs` and `zones`. Raises UnknownJob if they do not fit."""
        if (layout := self._latest) is None or zones:
            return self._load_anew(raw, raw_keywords, zones)
        try:
            if raw_keywords or layout.keywords:
                return layout.load_args(raw), layout.load_kwargs(raw_keywords)
            return layout.load_args(raw), {}
        except MISFITS:
            return self._load_anew(raw, raw_keywords, None)

    def _load_anew(
        self, raw: msgspec.Raw, raw_keywords: msgspec.Raw, zones: msgspec.Raw | None
    ) -> Arguments:
        label = self.name
        try:
            parts, keywords = split(raw), split_keywords(raw_keywords or b"{}")
            layout = self._latest = self._layout(len(parts), tuple(keywords))
            values = []
            for codec, part in zip(
                [*layout.positional, *layout.keywords.values()],
                [*parts, *keywords.values()],
                strict=True,
            ):
                label = codec.label
                values.append(codec.receive(part))
            if zones:
                label = f"{self.name}: a time zone"
                values = with_zones(values, zones)
        except ArgumentError as error:
            raise UnknownJob(str(error)) from None
        except MISFITS as error:
            cause = without_values(error)
            raise UnknownJob(
                f"{label}: {cause}.{_UNKNOWN_FIELD * ('unknown field' in cause)}"
            ) from None
        return tuple(values[: len(parts)]), dict(zip(keywords, values[len(parts) :], strict=True))

    def check(self) -> None:
        """Raise ArgumentError if some annotation cannot be served."""
        _ = self._codecs

    @cached_property
    def inspected(self) -> inspect.Signature:
        with reading_annotation(self.name):
            return inspect.signature(self._fn)

    def annotation(self, label: str, written: Any) -> Any:
        """What an annotation of this function means, even if it is written as a string."""
        if written is inspect.Parameter.empty:
            return Any
        holder = types.SimpleNamespace(__annotations__={"it": written})
        fn = inspect.unwrap(self._fn)
        variables = {each.__name__: each for each in getattr(fn, "__type_params__", ())}
        with reading_annotation(label):
            return typing.get_type_hints(
                holder, getattr(fn, "__globals__", {}), variables, include_extras=True
            )["it"]

    @cached_property
    def _codecs(self) -> dict[str, Codec]:
        codecs = {}
        for name, parameter in self.inspected.parameters.items():
            label = f"{self.name}: argument {name}"
            kind = self.annotation(label, parameter.annotation)
            if parameter.default is None and kind not in (Any, object):
                with reading_annotation(label):
                    kind = typing.Optional[kind]  # noqa: UP045
            codecs[name] = Codec(label, kind)
        return codecs

    def _layout(self, count: int, keywords: tuple[str, ...]) -> CallCodec:
        if (layout := self._layouts.get((count, keywords))) is None:
            if len(self._layouts) >= _MAX_LAYOUTS:
                self._layouts.clear()
            layout = self._layouts[count, keywords] = self._bind(count, keywords)
        return layout

    def _bind(self, count: int, keywords: Sequence[str]) -> CallCodec:
        parameters = self.inspected.parameters.values()
        named = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        placed = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL][:count]
        rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "")
        others = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), "")
        for keyword in keywords:
            if not keyword.isprintable():
                raise ArgumentError(
                    f"{self.name}: the keyword {keyword!r} is not printable text. Rename it."
                )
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
        return CallCodec(
            [codecs[name] for name in placed]
            + [
                codecs[rest].labelled(f"{label}{rest}[{index}]")
                for index in range(count - len(placed))
            ],
            {
                name: codecs[name] if name in named else codecs[others].labelled(label + name)
                for name in keywords
            },
        )
