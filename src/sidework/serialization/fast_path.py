"""Tells the values that are sure to arrive as they are, so that they need not be read back.

A proof maps each exact type that an annotation is sure of to the test that such a value must pass, or to None if all
do. It never refuses anything: a value that it does not hold for is read back. So a type that runs the user's code, or
that contains itself, simply has the empty proof.
"""

import dataclasses
import inspect
import math
import operator
import types
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

from msgspec import inspect as mi

from .pydantic import is_model, is_ordinary, schema_of

Test = Callable[[Any], bool]
Proof = dict[type, Test | None]

_PLAIN: frozenset[type] = frozenset({int, str, bool, type(None)})
_MINUTE = timedelta(minutes=1)
_ANY_KEY = (mi.StrType(), mi.AnyType())
_FLOATS = frozenset({float})
# By msgspec's description of the type with no constraint, and pydantic's name for it.
_SCALARS: list[tuple[mi.Type, str, Proof]] = [
    (mi.NoneType(), "none", {type(None): None}),
    (mi.BoolType(), "bool", {bool: None}),
    (mi.IntType(), "", {int: None}),
    (mi.FloatType(), "float", {float: math.isfinite}),
    (mi.StrType(), "str", {str: None}),
    (mi.BytesType(), "", {bytes: None}),
    (mi.UUIDType(), "uuid", {UUID: None}),
    (mi.DecimalType(), "decimal", {Decimal: Decimal.is_finite}),
    (mi.TimeDeltaType(), "", {timedelta: None}),
    (mi.DateType(), "date", {date: None}),
    (
        mi.DateTimeType(),
        "datetime",
        {datetime: lambda at: at.tzinfo is UTC or _has_plain_offset(at)},
    ),
]
_BOUNDS: dict[str, Callable[[Any, Any], bool]] = {
    **{name: getattr(operator, name) for name in ("gt", "ge", "lt", "le")},
    "min_length": lambda value, least: len(value) >= least,
    "max_length": lambda value, most: len(value) <= most,
}
# What a part of a pydantic schema, or a model's config, may have without changing or refusing a value.
_HARMLESS = frozenset(
    """type ref metadata schema schema_ref definitions items_schema keys_schema values_schema expected members sub_type
    cls config fields model_name computed_fields generic_origin frozen default default_factory microseconds_precision
    default_factory_takes_data validation_alias serialization_alias title from_attributes extra_fields_behavior
    validate_by_name validate_by_alias serialize_by_alias""".split()  # noqa: SIM905
)


def never(value: Any) -> bool:
    return False


def holds(proof: Proof, value: Any) -> bool:
    test = proof.get(type(value), never)
    return test is None or test(value)


def proof_of(kind: Any, room: int) -> Proof:
    """For a native annotation, whose values may be nested `room` levels deep."""
    return _of_type(mi.type_info(kind), room, ())


def plain_proof(room: int) -> Proof:
    """For values with no annotation."""

    def test(container: Any) -> bool:
        return is_plain(container, room)

    return {**dict.fromkeys(_PLAIN), float: math.isfinite, list: test, dict: test}


def is_plain(container: Any, room: int) -> bool:
    """Whether all that a list, tuple or dict holds is plain JSON, with at most `room` levels in all."""
    if type(container) is dict:
        for key in container:
            if type(key) is not str:
                return False
        container = container.values()
    for item in container:
        kind = type(item)
        if kind in _PLAIN:
            continue
        if kind is dict or kind is list:
            if room < 2 or not is_plain(item, room - 1):
                return False
        elif kind is not float or not math.isfinite(item):
            return False
    return True


def _of_type(info: mi.Type, room: int, within: tuple[Any, ...]) -> Proof:
    def inner(part: mi.Type) -> Proof:
        return _of_type(part, room - 1, (*within, getattr(info, "cls", None)))

    if (
        room < 1
        or getattr(info, "min_length", None) is not None
        or getattr(info, "max_length", None) is not None
    ):
        return {}
    match info:
        case mi.AnyType():
            return plain_proof(room)
        case mi.UnionType():
            return {
                kind: test
                for part in info.types
                for kind, test in _of_type(part, room, within).items()
            }
        case mi.LiteralType():
            return _one_of(info.values)
        case mi.EnumType():
            return _one_of(info.cls)
        case mi.ListType(item_type=mi.AnyType()):
            return {list: plain_proof(room)[list]}
        case mi.ListType():
            return {list: _all(inner(info.item_type))}
        case mi.VarTupleType():
            return {tuple: _all(inner(info.item_type))}
        case mi.SetType() | mi.FrozenSetType() if info.item_type in (
            mi.IntType(),
            mi.StrType(),
            mi.UUIDType(),
        ):
            return {set if isinstance(info, mi.SetType) else frozenset: _all(inner(info.item_type))}
        case mi.TupleType():
            items = list(map(inner, info.item_types))
            return {tuple: lambda row: len(row) == len(items) and all(map(holds, items, row))}
        case mi.DictType(value_type=mi.AnyType()) if info.key_type in _ANY_KEY:
            return {dict: plain_proof(room)[dict]}
        case mi.DictType():
            keys: Proof = {int: None} if info.key_type == mi.IntType() else {}
            return _mapping(
                {str: None} if info.key_type in _ANY_KEY else keys, inner(info.value_type)
            )
        case mi.DataclassType() | mi.StructType() if info.cls not in within and _is_inert(info):
            return {info.cls: _record({field.name: inner(field.type) for field in info.fields})}
        case mi.TypedDictType() if info.cls not in within:
            required = {field.name for field in info.fields if field.required}
            return {
                dict: _keyed_record(
                    {field.name: inner(field.type) for field in info.fields}, required
                )
            }
        case mi.CustomType() if is_model(info.cls) and is_ordinary(info.cls):
            return _of_schema(schema_of(info.cls), room, {})
    return next((proof for scalar, _, proof in _SCALARS if scalar == info), {})


def _of_schema(schema: Any, room: int, definitions: dict[str, Any]) -> Proof:
    def inner(key: str, levels: int = 1) -> Proof:
        return _of_schema(schema.get(key, {"type": "any"}), room - levels, definitions)

    if schema["type"] in ("int", "float", "str", "list") and (
        bound := next(filter(_BOUNDS.get, schema), None)
    ):
        unbounded = _of_schema(
            {key: part for key, part in schema.items() if key != bound}, room, definitions
        )
        return {
            kind: _bounded(test, _BOUNDS[bound], schema[bound]) for kind, test in unbounded.items()
        }
    if room < 1 or not _is_harmless(schema):
        return {}
    match schema["type"]:
        case "definitions":
            return _of_schema(
                schema["schema"],
                room,
                definitions | {each["ref"]: each for each in schema["definitions"]},
            )
        case "definition-ref" if (ref := schema["schema_ref"]) in definitions:
            return _of_schema(
                definitions[ref],
                room,
                {name: each for name, each in definitions.items() if name != ref},
            )
        case "default" | "model-field":
            return inner("schema", 0)
        case "nullable":
            return inner("schema", 0) | {type(None): None}
        case "any":
            return plain_proof(room)
        case "int":  # pydantic writes longer ones than it reads.
            return {int: range(-(2**62), 2**62).__contains__}
        case "literal":
            return _one_of([each for each in schema["expected"] if type(each) is str])
        case "enum":
            return (
                _one_of(schema["members"])
                if {type(each.value) for each in schema["members"]} == {str}
                else {}
            )
        case "list":
            return {list: _all(inner("items_schema"))}
        case "dict":
            return _mapping(
                {str: None} if str in (keys := inner("keys_schema")) and not keys[str] else {},
                inner("values_schema"),
            )
        case "model" if _is_inert_model(schema):
            fields = schema["schema"]["fields"].items()
            return {
                schema["cls"]: _record(
                    {name: _of_schema(each, room - 1, definitions) for name, each in fields}
                )
            }
    return next((proof for _, name, proof in _SCALARS if name == schema["type"]), {})


def _is_inert(info: mi.DataclassType | mi.StructType) -> bool:
    """Whether building the class runs none of the user's code."""
    attributes = [inspect.getattr_static(info.cls, field.name, None) for field in info.fields]
    return (
        (dataclasses.is_dataclass(info.cls) or isinstance(info, mi.StructType))
        and not hasattr(info.cls, "__post_init__")
        and not any(field.name.startswith("_") for field in info.fields)
        and all(
            type(each) is types.MemberDescriptorType or not hasattr(each, "__set__")
            for each in attributes
        )
    )


def _is_inert_model(schema: Any) -> bool:
    config, inner = schema.get("config", {}), schema["schema"]
    if inner["type"] != "model-fields" or not (_is_harmless(config) and _is_harmless(inner)):
        return False
    aliases = [
        alias
        for name, field in inner["fields"].items()
        if (alias := field.get("validation_alias", name)) != name
    ]
    return config.get("extra_fields_behavior") != "allow" and all(
        type(alias) is str and alias not in inner["fields"] for alias in aliases
    )


def _is_harmless(part: Any) -> bool:
    off = {key for key in ("custom_init", "root_model") if not part.get(key)}
    return bool(part.keys() - off <= _HARMLESS)


def _has_plain_offset(at: datetime) -> bool:
    """Whether ISO 8601 text, in whole minutes, says all there is to say about its zone."""
    if at.tzinfo is None:
        return not at.fold
    return type(at.tzinfo) is timezone and not at.tzinfo.utcoffset(None) % _MINUTE


def _one_of(values: Iterable[Any]) -> Proof:
    return {
        kind: {each for each in values if type(each) is kind}.__contains__
        for kind in set(map(type, values))
    }


def _bounded(test: Test | None, compare: Callable[[Any, Any], bool], limit: Any) -> Test:
    return lambda value: compare(value, limit) and (test is None or test(value))


def _all(proof: Proof) -> Test:
    if proof == {float: math.isfinite}:
        return lambda items: _FLOATS.issuperset(map(type, items)) and math.isfinite(sum(items))
    sure = frozenset(kind for kind, test in proof.items() if test is None)

    def test(items: Iterable[Any]) -> bool:
        for item in items:
            if type(item) not in sure and not proof.get(type(item), never)(item):  # type: ignore[misc]
                return False
        return True

    return test


def _mapping(key: Proof, value: Proof) -> Proof:
    keys, values = _all(key), _all(value)
    return {dict: lambda mapping: keys(mapping) and values(mapping.values())}


def _record(fields: dict[str, Proof]) -> Test:
    proofs = list(fields.items())

    def test(record: Any) -> bool:
        for name, proof in proofs:
            value = getattr(record, name, never)
            if (test := proof.get(type(value), never)) is not None and not test(value):
                return False
        return True

    return test


def _keyed_record(fields: dict[str, Proof], required: set[str]) -> Test:
    def test(record: Any) -> bool:
        for name, value in record.items():
            if type(name) is not str or name not in fields:
                return False
            if (test := fields[name].get(type(value), never)) is not None and not test(value):
                return False
        return required <= record.keys()  # type: ignore[no-any-return]

    return test
