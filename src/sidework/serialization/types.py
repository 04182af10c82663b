"""Type codecs for "native" annotations, which msgspec decodes by itself or through a hook.

`composites` builds the type codecs for all other annotations.
"""

import dataclasses
import inspect
import re
import typing
from collections import abc
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec.inspect import AnyType, CustomType, DateTimeType, TimeType, type_info

from .pydantic import dump_model, is_model, read_model, write_model
from .unknown_fields import types_within, unknown_field_check


@dataclasses.dataclass
class TypeCodec:
    """Converts the values of one annotation to and from what JSON can hold."""

    dump: Callable[[Any], Any]
    """Prepares a value for `encode`."""
    load: Callable[[Any, list[Exception]], Any]
    """Rebuilds a value from decoded JSON. For each unknown field, it adds an error to the list."""
    is_native: bool = False
    is_untyped: bool = False
    """Whether the annotation is `Any` or `object`."""
    may_hold_times: bool = True
    """Whether a value can contain a `datetime` or a `time`."""
    check_fields: Callable[[Any], Any] | None = None
    """For a native type with fields: raises on JSON that has an unknown one."""


def native_type_codec(kind: Any) -> TypeCodec | None:
    """Return the type codec for an annotation, or None unless msgspec can decode all of it."""
    try:
        info = type_info(kind)
        parts = list(types_within(info))
        custom_classes = [
            typing.get_origin(part.cls) or part.cls
            for part in parts
            if isinstance(part, CustomType)
        ]
        if not all(map(_has_decode_hook, custom_classes)):
            return None
        check_fields = unknown_field_check(info)
    except TypeError:
        return None
    has_models = any(map(is_model, custom_classes))
    has_times = any(isinstance(part, DateTimeType | TimeType) for part in parts)

    def load(data: Any, unknown_fields: list[Exception]) -> Any:
        try:
            value = msgspec.convert(data, kind, str_keys=True, dec_hook=_strict_decode_hook)
            if check_fields is not None:
                check_fields(encode(data))
        except msgspec.ValidationError as error:
            if check_fields is None and not has_models:
                raise
            # If this succeeds, an unknown field was all that was wrong.
            value = msgspec.convert(data, kind, str_keys=True, dec_hook=_decode_hook)
            unknown_fields.append(error)
        return value

    return TypeCodec(
        dump=lambda value: value,
        load=load,
        is_native=True,
        is_untyped=kind is object or isinstance(info, AnyType),
        may_hold_times=has_times or has_models,
        check_fields=check_fields,
    )


def dump_custom(value: Any) -> Any:
    """Return plain JSON values for an object that msgspec cannot encode. Raises TypeError."""
    if isinstance(value, PurePath):
        return str(value)
    if is_model(type(value)):
        return dump_model(value)
    if isinstance(value, str):
        return str.__str__(value)  # `str(value)` would return Django's SafeString unchanged.
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, abc.Mapping):
        return dict(value)
    # A row of Django or of SQLAlchemy.
    if hasattr(value.__class__, "pk") or hasattr(value, "_sa_instance_state"):
        raise TypeError(
            f"a {value.__class__.__name__} is a database row, which may change before the job "
            "runs. Pass its primary key, and load it in the job"
        )
    raise TypeError(f"JSON has no form for a value or key of type {type(value).__name__}")


def _encode_hook(value: Any) -> Any:
    return msgspec.Raw(write_model(value)) if is_model(type(value)) else dump_custom(value)


encode = msgspec.json.Encoder(enc_hook=_encode_hook).encode


def _has_decode_hook(cls: Any) -> bool:
    return cls is object or is_model(cls) or issubclass(cls, PurePath)


def _decode_hook(cls: Any, value: Any, strict: bool = False) -> Any:
    if cls is object:
        return value
    if is_model(cls):
        return read_model(cls, encode(value), strict)
    return cls(expect(str, value))  # A path.


def _strict_decode_hook(cls: Any, value: Any) -> Any:
    return _decode_hook(cls, value, strict=True)


def decoder(kind: Any, strict: bool = False) -> Callable[[Any], Any]:
    """Return a function that decodes JSON as the native annotation `kind`.

    If `strict`, pydantic models reject unknown fields.
    """
    hook = _strict_decode_hook if strict else _decode_hook
    return msgspec.json.Decoder(kind, dec_hook=hook).decode


def type_name(kind: Any) -> str:
    """Return an annotation as text, without module names.

    A producer's `__main__` has another name in the worker.
    """
    quoted_or_module = r"""('[^']*'|"[^"]*")|(?:\w+\.|<locals>\.)+"""
    return re.sub(quoted_or_module, r"\1", inspect.formatannotation(kind))


def expect(cls: Any, value: Any) -> Any:
    """Return `value`, or raise TypeError if it is not an instance of `cls`."""
    if not isinstance(value, cls):
        raise TypeError(f"Expected `{cls.__name__}`, got `{type(value).__name__}`")
    return value
