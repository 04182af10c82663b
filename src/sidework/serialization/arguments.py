"""Converts a job's arguments to JSON and back, by the annotations of its function."""

import inspect
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec

from ..core.errors import ArgumentError, UnknownJob, suggest
from .codec import Codec, annotation_errors, without_values
from .fast_path import Check, never
from .timezones import with_zones, zones_of
from .types import decoder, encode
from .unknown_fields import unknown_field_check

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_MAX_CACHED_CALLS = 256
_OPENING_BRACKET = ord("[")
# Keywords that are probably meant as options, in sidework's spelling or in Celery's.
_OPTION_NAMES = ("delay", "at", "queue", "expires", "countdown", "eta")
_UNKNOWN_FIELD_HINT = (
    "Deploy a worker whose type has that field; if it was removed, restore it until such jobs "
    'have run. To drop unknown fields, use a pydantic model with extra="ignore".'
)

_split_args = msgspec.json.Decoder(list[msgspec.Raw]).decode
_split_kwargs = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Signature:
    """The parameters of a job's function, which encode and decode its calls."""

    def __init__(self, name: str, fn: Callable[..., Any]) -> None:
        self.name = name
        self._fn = fn
        # By the number of positional arguments and the names of the keywords.
        self._call_codecs: dict[tuple[int, tuple[str, ...]], CallCodec] = {}
        # The codec of the last call decoded. The next call usually has the same form.
        self._latest: CallCodec | None = None
        # By a call's keywords and the types of its values: see `CallCodec.fast_path_checks`.
        self._fast_path: dict[tuple[Any, ...], list[tuple[int, Check]]] = {}

    def dump(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bytes:
        """Return the JSON that follows `"args":` in a payload. Raises ArgumentError."""
        if kwargs:
            values = (*args, *kwargs.values())
            key = (*kwargs, *map(type, values))
        else:
            values = args
            key = (*map(type, args),)
        checks = self._fast_path.get(key)
        if checks is not None:
            # Every enqueue comes this way, so the fast path is inline.
            try:
                for index, check in checks:
                    if not check(values[index]):
                        break
                else:
                    if kwargs:
                        return b'%b,"kwargs":%b' % (encode(args), encode(kwargs))
                    return encode(args)
            except Exception:
                pass  # The codec below reports what is wrong.
        call_codec = self._call_codec(len(args), tuple(kwargs))
        raw = call_codec.dump(values)
        if checks is None and len(self._fast_path) < _MAX_CACHED_CALLS:
            self._fast_path[key] = call_codec.fast_path_checks(values)
        return raw

    def load(
        self, raw_args: msgspec.Raw, raw_kwargs: msgspec.Raw, zones: msgspec.Raw | None = None
    ) -> Arguments:
        """Decode a payload's `args`, `kwargs` and `zones`. Raises UnknownJob if they do not fit."""
        latest = self._latest
        if latest is None or zones:
            return self._load_one_by_one(raw_args, raw_kwargs, zones)
        try:
            if raw_kwargs or latest.keywords:
                return latest.load_args(raw_args), latest.load_kwargs(raw_kwargs)
            return latest.load_args(raw_args), {}
        except Exception:
            return self._load_one_by_one(raw_args, raw_kwargs, None)

    def _load_one_by_one(
        self, raw_args: msgspec.Raw, raw_kwargs: msgspec.Raw, zones: msgspec.Raw | None
    ) -> Arguments:
        """Decode a call of any form. It is slower, but an error can name the argument."""
        label = self.name
        try:
            positional = _split_args(raw_args)
            keywords = _split_kwargs(raw_kwargs or b"{}")
            call_codec = self._latest = self._call_codec(len(positional), tuple(keywords))
            raws = [*positional, *keywords.values()]
            values = []
            for codec, raw in zip(call_codec.codecs, raws, strict=True):
                label = codec.label
                values.append(codec.load_strictly(raw))
            if zones:
                label = f"{self.name}: a time zone"
                values = with_zones(values, zones)
        except ArgumentError as error:
            raise UnknownJob(str(error)) from None
        except Exception as error:  # The user's validators may raise anything.
            cause = without_values(error)
            hint = f" {_UNKNOWN_FIELD_HINT}" if "unknown field" in cause else ""
            raise UnknownJob(f"{label}: {cause}.{hint}") from None
        count = len(positional)
        return tuple(values[:count]), dict(zip(keywords, values[count:], strict=True))

    def check(self) -> None:
        """Raise ArgumentError if any annotation is not supported."""
        _ = self._codecs

    @cached_property
    def inspected(self) -> inspect.Signature:
        """The function's signature, as `inspect` describes it."""
        with annotation_errors(self.name):
            return inspect.signature(self._fn)

    def resolve(self, label: str, annotation: Any) -> Any:
        """Return the type that one of the function's annotations names, even in a string."""
        if annotation is inspect.Parameter.empty:
            return Any
        holder = types.SimpleNamespace(__annotations__={"value": annotation})
        fn = inspect.unwrap(self._fn)
        namespace = getattr(fn, "__globals__", {})
        type_variables = {each.__name__: each for each in getattr(fn, "__type_params__", ())}
        with annotation_errors(label):
            hints = typing.get_type_hints(holder, namespace, type_variables, include_extras=True)
        return hints["value"]

    def _label(self, argument: str) -> str:
        return f"{self.name}: argument {argument}"

    @cached_property
    def _codecs(self) -> dict[str, Codec]:
        """The codec of each parameter, by its name."""
        codecs = {}
        for name, parameter in self.inspected.parameters.items():
            label = self._label(name)
            kind = self.resolve(label, parameter.annotation)
            if parameter.default is None and kind not in (Any, object):
                with annotation_errors(label):
                    kind = typing.Optional[kind]  # noqa: UP045
            codecs[name] = Codec(label, kind)
        return codecs

    def _call_codec(self, count: int, keywords: tuple[str, ...]) -> "CallCodec":
        call_codec = self._call_codecs.get((count, keywords))
        if call_codec is None:
            if len(self._call_codecs) >= _MAX_CACHED_CALLS:
                self._call_codecs.clear()
            call_codec = self._call_codecs[count, keywords] = self._bind(count, keywords)
        return call_codec

    def _bind(self, count: int, keywords: Sequence[str]) -> "CallCodec":
        """Match `count` positional arguments and these keywords to the parameters."""
        by_position, by_keyword = [], []
        var_args = var_kwargs = ""  # The names of `*args` and `**kwargs`, if the function has them.
        for name, parameter in self.inspected.parameters.items():
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                by_position.append(name)
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                by_keyword.append(name)
            if parameter.kind is parameter.VAR_POSITIONAL:
                var_args = name
            if parameter.kind is parameter.VAR_KEYWORD:
                var_kwargs = name

        for keyword in keywords:
            self._check_keyword(keyword, by_keyword, accepts_any=bool(var_kwargs))
        try:
            self.inspected.bind(*range(count), **dict.fromkeys(keywords))
        except TypeError as error:
            takes = ", ".join(self.inspected.parameters) or "no arguments"
            raise ArgumentError(f"{self.name}: {error}. It takes: {takes}.") from None

        codecs = self._codecs
        positional = [codecs[name] for name in by_position[:count]]
        for index in range(count - len(positional)):
            positional.append(codecs[var_args].with_label(self._label(f"{var_args}[{index}]")))
        named = {
            name: codecs[name if name in by_keyword else var_kwargs].with_label(self._label(name))
            for name in keywords
        }
        return CallCodec(positional, named)

    def _check_keyword(self, keyword: str, known: list[str], accepts_any: bool) -> None:
        if not keyword.isprintable():
            raise ArgumentError(
                f"{self.name}: the keyword {keyword!r} is not printable text. Rename it."
            )
        if keyword in known or accepts_any:
            return
        if keyword in _OPTION_NAMES:
            hint = "Options go in .using(...), before .enqueue(...)."
        elif known:
            hint = suggest(keyword, known)
        else:
            hint = "Pass its arguments by position."
        raise ArgumentError(f"{self.name} has no argument {keyword!r}. {hint}")


class CallCodec:
    """The codec for calls of one form: a number of positional arguments, and certain keywords.

    `load_args` and `load_kwargs` decode all the arguments in one pass where they can.
    """

    def __init__(self, positional: list[Codec], keywords: dict[str, Codec]) -> None:
        self.positional = positional
        self.keywords = keywords
        self.codecs = [*positional, *keywords.values()]
        self.load_args = _args_loader(positional)
        self.load_kwargs = _kwargs_loader(keywords)
        self._time_indexes = [
            index for index, codec in enumerate(self.codecs) if codec.type_codec.may_hold_times
        ]

    def dump(self, values: tuple[Any, ...]) -> bytes:
        """Encode the positional values followed by the keywords' values. Raises ArgumentError."""
        raws = [*map(Codec.dump, self.codecs, values)]
        count = len(self.positional)
        body = b"[%b]" % b",".join(raws[:count])
        if self.keywords:
            keywords = dict(zip(self.keywords, map(msgspec.Raw, raws[count:]), strict=True))
            body = b'%b,"kwargs":%b' % (body, msgspec.json.encode(keywords))
        if self._time_indexes:
            zones = zones_of(values, *map(raws.__getitem__, self._time_indexes))
            if zones:
                return b'%b,"zones":%b' % (body, zones)
        return body

    def fast_path_checks(self, values: tuple[Any, ...]) -> list[tuple[int, Check]]:
        """Return the checks, with their positions, that let values of these types skip `dump`."""
        checks = []
        for index, (codec, value) in enumerate(zip(self.codecs, values, strict=True)):
            check = codec.checks.get(type(value), never)
            if check is not None:
                checks.append((index, check))
        return checks


def _args_loader(codecs: list[Codec]) -> Callable[[Any], tuple[Any, ...]]:
    """Return a function that decodes a payload's `args`."""
    item_types = tuple(map(_first_pass_type, codecs))
    decode = _first_pass_decoder(types.GenericAlias(tuple, item_types), codecs)
    second_pass = [
        (index, codec.load_strictly) for index, codec in enumerate(codecs) if codec.needs_own_pass
    ]
    if not second_pass:
        return decode
    load_first = codecs[0].load_strictly

    def load(raw: Any) -> tuple[Any, ...]:
        values = list(decode(raw))
        for index, load_value in second_pass:
            values[index] = load_value(values[index])
        return tuple(values)

    def load_single(raw: Any) -> tuple[Any, ...]:
        # This skips the first pass. Anything but one value between the brackets fails to decode.
        raw = bytes(raw)
        if raw[0] == _OPENING_BRACKET:
            return (load_first(raw[1:-1]),)
        return load(raw)

    return load_single if len(codecs) == 1 else load


def _kwargs_loader(codecs: dict[str, Codec]) -> Callable[[Any], dict[str, Any]]:
    """Return a function that decodes a payload's `kwargs`."""

    def load_each(raw: Any) -> dict[str, Any]:
        parts = _split_kwargs(raw)
        if parts.keys() != codecs.keys():
            raise ValueError("The call has other keywords")
        return {name: codecs[name].load_strictly(part) for name, part in parts.items()}

    if not all(name.isidentifier() and not name.startswith("__") for name in codecs):
        return load_each  # A Struct cannot have such field names.
    fields = [(name, _first_pass_type(codec)) for name, codec in codecs.items()]
    struct = msgspec.defstruct("Keywords", fields, forbid_unknown_fields=True)
    decode = _first_pass_decoder(struct, codecs.values())
    second_pass = [
        (name, codec.load_strictly) for name, codec in codecs.items() if codec.needs_own_pass
    ]
    as_dict = msgspec.structs.asdict

    def load(raw: Any) -> dict[str, Any]:
        values = as_dict(decode(raw))
        for name, load_value in second_pass:
            values[name] = load_value(values[name])
        return values

    return load


def _first_pass_type(codec: Codec) -> Any:
    return msgspec.Raw if codec.needs_own_pass else codec.kind


def _first_pass_decoder(container: Any, codecs: Iterable[Codec]) -> Callable[[Any], Any]:
    """Return a decoder for `container`, the tuple or Struct type that holds these arguments."""
    decode = decoder(container, strict=True)
    if not any(codec.type_codec.check_fields and not codec.needs_own_pass for codec in codecs):
        return decode
    check_fields: Any = unknown_field_check(msgspec.inspect.type_info(container))

    def check_and_decode(raw: Any) -> Any:
        check_fields(raw)
        return decode(raw)

    return check_and_decode
