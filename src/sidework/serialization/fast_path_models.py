"""Builds the fast-path checks for a pydantic model, from its core schema."""

import operator
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

from .fast_path import (
    Check,
    Checks,
    all_attributes,
    all_entries,
    all_items,
    choice_checks,
    plain_json_checks,
    scalar_checks,
)
from .pydantic import schema_of, traits_of

_SCALARS: dict[str, type] = {
    "none": NoneType,
    "bool": bool,
    "float": float,
    "str": str,
    "uuid": UUID,
    "decimal": Decimal,
    "date": date,
    "datetime": datetime,
}
_SAFE_INTEGERS = range(-(2**62), 2**62)  # pydantic writes longer integers than it reads.
_CONSTRAINTS: dict[str, Callable[[Any, Any], bool]] = {
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
    "min_length": lambda value, limit: len(value) >= limit,
    "max_length": lambda value, limit: len(value) <= limit,
}
# The keys of a schema, or of a model's config, that neither change nor reject a value.
_HARMLESS_KEYS = frozenset(
    """
    type ref metadata schema schema_ref definitions items_schema keys_schema values_schema
    expected members sub_type cls config fields model_name computed_fields generic_origin frozen
    default default_factory default_factory_takes_data microseconds_precision validation_alias
    serialization_alias title from_attributes extra_fields_behavior validate_by_name
    validate_by_alias serialize_by_alias
    """.split()  # noqa: SIM905
)
_HARMLESS_IF_FALSE = ("custom_init", "root_model")


def model_checks(cls: Any, max_depth: int) -> Checks:
    """Return the checks for a model whose values may be `max_depth` levels deep."""
    traits = traits_of(cls)
    if traits.needs_model_dump or traits.overrides_validation:
        return {}
    return _checks(schema_of(cls), max_depth, definitions={})


def _checks(schema: Any, max_depth: int, definitions: dict[str, Any]) -> Checks:
    """Return the checks for one schema. `definitions` has the schemas that it may refer to."""

    def nested(key: str) -> Checks:
        return _checks(schema.get(key, {"type": "any"}), max_depth - 1, definitions)

    if schema["type"] in ("int", "float", "str", "list"):
        for name, compare in _CONSTRAINTS.items():
            if name in schema:
                rest = {key: value for key, value in schema.items() if key != name}
                return {
                    cls: _with_constraint(check, compare, schema[name])
                    for cls, check in _checks(rest, max_depth, definitions).items()
                }
    if max_depth < 1 or not _is_harmless(schema):
        return {}
    match schema["type"]:
        case "definitions":
            added = {definition["ref"]: definition for definition in schema["definitions"]}
            return _checks(schema["schema"], max_depth, definitions | added)
        case "definition-ref" if schema["schema_ref"] in definitions:
            # A definition cannot refer to itself from here on, which ends any recursion.
            others = definitions.copy()
            definition = others.pop(schema["schema_ref"])
            return _checks(definition, max_depth, others)
        case "default" | "model-field":
            return _checks(schema["schema"], max_depth, definitions)
        case "nullable":
            return _checks(schema["schema"], max_depth, definitions) | scalar_checks(NoneType)
        case "any":
            return plain_json_checks(max_depth)
        case "int":
            return {int: _SAFE_INTEGERS.__contains__}
        case "literal":
            return choice_checks(value for value in schema["expected"] if type(value) is str)
        case "enum" if all(type(member.value) is str for member in schema["members"]):
            return choice_checks(schema["members"])
        case "list":
            return {list: all_items(nested("items_schema"))}
        case "dict":
            accepts_any_string = nested("keys_schema").get(str, False) is None
            key_checks = scalar_checks(str) if accepts_any_string else {}
            return {dict: all_entries(key_checks, nested("values_schema"))}
        case "model" if _keeps_values_unchanged(schema):
            fields = {
                name: _checks(field, max_depth - 1, definitions)
                for name, field in schema["schema"]["fields"].items()
            }
            return {schema["cls"]: all_attributes(fields)}
        case name if name in _SCALARS:
            return scalar_checks(_SCALARS[name])
    return {}


def _keeps_values_unchanged(model_schema: Any) -> bool:
    """Return whether a model stores each field as it is given, under its own name."""
    config = model_schema.get("config", {})
    body = model_schema["schema"]
    if body["type"] != "model-fields" or not (_is_harmless(config) and _is_harmless(body)):
        return False
    if config.get("extra_fields_behavior") == "allow":
        return False
    for name, field in body["fields"].items():
        alias = field.get("validation_alias", name)
        if alias != name and (type(alias) is not str or alias in body["fields"]):
            return False
    return True


def _is_harmless(settings: dict[str, Any]) -> bool:
    return all(
        key in _HARMLESS_KEYS or (key in _HARMLESS_IF_FALSE and not value)
        for key, value in settings.items()
    )


def _with_constraint(check: Check | None, compare: Callable[[Any, Any], bool], limit: Any) -> Check:
    return lambda value: compare(value, limit) and (check is None or check(value))
