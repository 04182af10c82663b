"""How a value becomes JSON and comes back, where msgspec can do it. `composites` has the other annotations."""

import dataclasses
import inspect
import re
import typing
from collections import abc
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import msgspec

from .pydantic import dump_model, is_model, read_model, write_model
from .unknown_fields import outline_of, parts_of

# What a value that does not fit may raise: anything, as the user's own __post_init__ and validators run.
MISFITS = Exception


def dump_custom(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if is_model(type(value)):
        return dump_model(value)
    if isinstance(value, str):
        return str.__str__(value)  # A SafeString, for one, gives itself to str().
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, abc.Mapping):
        return dict(value)
    if hasattr(value.__class__, "pk") or hasattr(
        value, "_sa_instance_state"
    ):  # Of Django, or of SQLAlchemy.
        raise TypeError(
            f"a {value.__class__.__name__} is a database row, which may change before the job runs. "
            "Pass its primary key, and load it in the job"
        )
    raise TypeError(f"JSON has no form for a value or key of type {type(value).__name__}")


def _write_custom(value: Any) -> Any:
    return msgspec.Raw(write_model(value)) if is_model(type(value)) else dump_custom(value)


def _load_custom(kind: Any, value: Any, strict: bool = False) -> Any:
    if kind is object:
        return value
    return read_model(kind, encode(value), strict) if is_model(kind) else kind(expect(str, value))


def _load_strictly(kind: Any, value: Any) -> Any:
    return _load_custom(kind, value, strict=True)


encode = msgspec.json.Encoder(enc_hook=_write_custom).encode


def decoder(kind: Any, strict: bool = False) -> Callable[[Any], Any]:
    """A function from JSON to a value of a native `kind`. If `strict`, its models refuse fields that they lack."""
    return msgspec.json.Decoder(kind, dec_hook=_load_strictly if strict else _load_custom).decode


@dataclasses.dataclass
class TypeCodec:
    """`dump` readies a value for `encode`, and `load` rebuilds it from plain JSON values.

    `load` passes over fields that the type lacks, and adds an error for each to the list that it is given.
    """

    dump: Callable[[Any], Any]
    load: Callable[[Any, list[Exception]], Any]
    native: bool = False  # msgspec needs no help with it.
    untyped: bool = False  # It says nothing of the value's type.
    timeless: bool = False  # It cannot hold a datetime or a time.
    outline: Callable[[Any], Any] | None = (
        None  # If native: raises on JSON that has fields which the type lacks.
    )


def native_shape(kind: Any) -> TypeCodec | None:
    """The shape for an annotation, if msgspec can read all of it."""
    try:
        info = msgspec.inspect.type_info(kind)
        customs = [
            part.cls for part in parts_of(info) if isinstance(part, msgspec.inspect.CustomType)
        ]
        customs = [typing.get_origin(each) or each for each in customs]
        if not all(
            each is object or is_model(each) or issubclass(each, PurePath) for each in customs
        ):
            return None
        outline = outline_of(info)
    except TypeError:
        return None
    has_fields = outline is not None or any(map(is_model, customs))

    def load(data: Any, strays: list[Exception]) -> Any:
        try:
            value = msgspec.convert(data, kind, str_keys=True, dec_hook=_load_strictly)
            if outline is not None:
                outline(encode(data))
        except msgspec.ValidationError as error:
            if not has_fields:
                raise
            value = msgspec.convert(data, kind, str_keys=True, dec_hook=_load_custom)
            strays.append(error)
        return value

    untyped = kind is object or isinstance(info, msgspec.inspect.AnyType)
    times = any(
        isinstance(part, msgspec.inspect.DateTimeType | msgspec.inspect.TimeType)
        for part in parts_of(info)
    )
    timeless = not (times or any(map(is_model, customs)))
    return TypeCodec(
        lambda value: value, load, native=True, untyped=untyped, timeless=timeless, outline=outline
    )


def name_of(kind: Any) -> str:
    """An annotation as text, less the modules: a producer's `__main__` has another name in the worker."""
    return re.sub(
        r"""('[^']*'|"[^"]*")|(?:\w+\.|<locals>\.)+""", r"\1", inspect.formatannotation(kind)
    )


def expect(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"Expected `{kind.__name__}`, got `{type(value).__name__}`")
    return value
