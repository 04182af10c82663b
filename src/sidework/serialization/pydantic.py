"""Converts pydantic models to JSON and back.

pydantic is never imported here. An app that has a model has imported it already.
"""

import dataclasses
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from .unknown_fields import rejects_unknown_fields
from .unset_fields import UNSET_KEY, append_unset, find_unset, mark_unset, split_unset

_UNKNOWN_FIELD_ERRORS = ("extra_forbidden", "unexpected_keyword_argument")


def is_model(kind: Any) -> bool:
    """Return whether an annotation is a pydantic model class."""
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(kind, type) and pydantic.BaseModel in kind.__mro__


def dump_model(model: Any) -> Any:
    """Return the model as plain JSON values."""
    data = model.model_dump(mode="json", by_alias=False, round_trip=True, warnings=False)
    unset = find_unset(model, "", [])
    if unset and isinstance(data, dict):
        return {**data, UNSET_KEY: unset}
    return data


def write_model(model: Any) -> bytes:
    """Return the model as JSON text."""
    cls: Any = type(model)
    if traits_of(cls).needs_model_dump:
        return msgspec.json.encode(dump_model(model))
    raw: bytes = model.__pydantic_serializer__.to_json(
        model, by_alias=False, round_trip=True, warnings=False
    )
    unset = find_unset(model, "", [])
    if unset and raw[:1] == b"{":
        return append_unset(raw, unset)
    return raw


def read_model(cls: Any, raw: bytes, strict: bool) -> Any:
    """Decode a model. Fields may be given by alias too, as other producers may write them so.

    If `strict`, an unknown field is an error, unless the model's config allows or ignores it.
    """
    raw, unset = split_unset(raw)
    if strict and traits_of(cls).validates_in_one_pass:
        try:
            model = cls.__pydantic_validator__.validate_json(
                raw, extra="forbid", by_alias=True, by_name=True
            )
        except ValueError:
            model = _validate_in_two_passes(cls, raw, strict)
    else:
        model = _validate_in_two_passes(cls, raw, strict)
    if unset:
        mark_unset(model, unset)
    return model


def _validate_in_two_passes(cls: Any, raw: bytes, strict: bool) -> Any:
    """Build the model by its own rules, and then look for fields that it has dropped."""
    validation_error = sys.modules["pydantic"].ValidationError
    try:
        model = cls.model_validate_json(raw, by_alias=True, by_name=True)
    except validation_error as error:
        # pydantic's own text quotes the input, which must stay out of logs.
        problems = [f"{each['msg']} - at {_format_path(each['loc'])}" for each in error.errors()]
        raise ValueError("; ".join(problems)) from None
    if not (strict and traits_of(cls).may_drop_fields):
        return model
    try:
        cls.__pydantic_validator__.validate_json(raw, extra="forbid", by_alias=True, by_name=True)
    except validation_error as error:
        for problem in error.errors():
            if problem["type"] not in _UNKNOWN_FIELD_ERRORS:
                continue
            *path, name = problem["loc"]
            if _is_silently_dropped(model, path, name):
                message = f"Object contains unknown field `{name}` - at {_format_path(path)}"
                raise ValueError(message) from None
    return model


def _format_path(path: Any) -> str:
    return "`" + ".".join(["$", *map(str, path)]) + "`"


def _is_silently_dropped(model: Any, path: list[Any], name: str) -> bool:
    """Return whether the object at `path` lacks the field, and has not chosen to ignore it."""
    value = model
    rejects = rejects_unknown_fields(value)
    for part in path:
        value = _child(value, part)
        if hasattr(value, "__pydantic_validator__"):
            rejects = rejects_unknown_fields(value)
        else:  # A plain dataclass or a TypedDict follows the model that it is in.
            rejects = rejects and rejects_unknown_fields(value)
    known = value if isinstance(value, dict) else _field_names(value)
    if not rejects or name in known:
        return False
    # A model's serializer may write more than its fields.
    return not (is_model(type(value)) and name in dump_model(value))


def _child(value: Any, part: Any) -> Any:
    """Follow one part of an error's path. A part that names a union's member leads nowhere."""
    if isinstance(value, sys.modules["pydantic"].RootModel):
        value = value.root
    if isinstance(value, dict):
        if part in value:
            return value[part]
        for key, item in value.items():
            if str(getattr(key, "value", key)) == str(part):  # The key as JSON has it.
                return item
        return value
    if isinstance(part, int) and hasattr(value, "__iter__"):
        items = value if isinstance(value, list | tuple) else list(value)
        return items[part] if part < len(items) else value
    return getattr(value, _field_names(value).get(part, ""), value)


def _field_names(value: Any) -> dict[str, str]:
    """Return the field names of a model or a dataclass, by name and by alias."""
    fields = getattr(type(value), "__pydantic_fields__", None)
    if not fields:
        fields = getattr(value, "__dataclass_fields__", {})
    names = {name: name for name in fields}
    for name, field in fields.items():
        alias = getattr(field, "validation_alias", None)
        for choice in getattr(alias, "choices", [alias]):
            if isinstance(choice, str):
                names[choice] = name
    return names


@dataclasses.dataclass(frozen=True, slots=True)
class ModelTraits:
    """The facts about a model class that decide how it is encoded and decoded."""

    needs_model_dump: bool
    """It overrides `model_dump`, or its serializer may write NaN, which is not valid JSON."""
    overrides_validation: bool
    """It overrides `model_validate_json`."""
    may_drop_fields: bool
    """Some class within it has no setting for unknown fields."""
    validates_in_one_pass: bool
    """Forbidding unknown fields can make its validation fail, but cannot change the result."""


@lru_cache(1024)
def traits_of(cls: Any) -> ModelTraits:
    """Return the traits of a model class."""
    base = sys.modules["pydantic"].BaseModel
    schemas = list(_schemas_within(schema_of(cls)))
    configs = [
        schema.get("config", {})
        for schema in schemas
        if schema["type"] in ("model", "dataclass", "typed-dict")
    ]
    extra_settings = {config.get("extra_fields_behavior") for config in configs}
    may_write_nan = any("ser_json_inf_nan" in config for config in configs)
    catches_errors = any(
        schema["type"] in ("union", "function-wrap") or "on_error" in schema for schema in schemas
    )
    overrides_validation = cls.model_validate_json.__func__ is not base.model_validate_json.__func__
    # Since 2.12, one validation can forbid unknown fields whatever the config says.
    can_forbid = not overrides_validation and _pydantic_version() >= (2, 12)
    always_forbids = extra_settings <= {None, "forbid"}
    return ModelTraits(
        needs_model_dump=cls.model_dump is not base.model_dump or may_write_nan,
        overrides_validation=overrides_validation,
        may_drop_fields=can_forbid and None in extra_settings,
        validates_in_one_pass=can_forbid and always_forbids and not catches_errors,
    )


def schema_of(cls: Any) -> Any:
    """Return a model's core schema. Raises TypeError if pydantic is too old."""
    if _pydantic_version() < (2, 11):
        raise TypeError("a model needs pydantic 2.11 or later, so upgrade that")
    return dict(cls.__pydantic_core_schema__)  # Copying it builds a schema that was deferred.


def _pydantic_version() -> tuple[int, ...]:
    return tuple(map(int, sys.modules["pydantic"].VERSION.split(".")[:2]))


def _schemas_within(node: Any) -> Iterator[Any]:
    """Yield a core schema and every schema nested in it."""
    if isinstance(node, dict) and isinstance(node.get("type"), str):
        yield node
        children = [child for key, child in node.items() if key not in ("default", "metadata")]
    elif isinstance(node, dict):
        children = list(node.values())
    elif isinstance(node, list | tuple):
        children = list(node)
    else:
        return
    for child in children:
        yield from _schemas_within(child)
