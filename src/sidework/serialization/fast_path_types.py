"""Builds the fast-path checks for a native annotation, from msgspec's description of it."""

import dataclasses
import inspect
from datetime import date, datetime, timedelta
from decimal import Decimal
from types import MemberDescriptorType, NoneType
from typing import Any
from uuid import UUID

from msgspec import inspect as mi

from .fast_path import (
    Check,
    Checks,
    all_attributes,
    all_entries,
    all_items,
    choice_checks,
    never,
    passes,
    plain_json_checks,
    scalar_checks,
)
from .fast_path_models import model_checks
from .pydantic import is_model

# Each of these equals the description of its type only if that has no constraints.
_SCALARS: list[tuple[mi.Type, type]] = [
    (mi.NoneType(), NoneType),
    (mi.BoolType(), bool),
    (mi.IntType(), int),
    (mi.FloatType(), float),
    (mi.StrType(), str),
    (mi.BytesType(), bytes),
    (mi.UUIDType(), UUID),
    (mi.DecimalType(), Decimal),
    (mi.TimeDeltaType(), timedelta),
    (mi.DateType(), date),
    (mi.DateTimeType(), datetime),
]
_STRING_KEYS = (mi.StrType(), mi.AnyType())
_SET_MEMBERS = (mi.IntType(), mi.StrType(), mi.UUIDType())


def checks_for(kind: Any, max_depth: int) -> Checks:
    """Return the checks for a native annotation whose values may be `max_depth` levels deep."""
    return _checks(mi.type_info(kind), max_depth, enclosing=())


def _checks(info: mi.Type, max_depth: int, enclosing: tuple[Any, ...]) -> Checks:
    """Return the checks for one type. `enclosing` has the classes that it is nested in."""

    def nested(part: mi.Type) -> Checks:
        return _checks(part, max_depth - 1, (*enclosing, getattr(info, "cls", None)))

    has_length_limit = any(
        getattr(info, limit, None) is not None for limit in ("min_length", "max_length")
    )
    if max_depth < 1 or has_length_limit:
        return {}
    match info:
        case mi.AnyType():
            return plain_json_checks(max_depth)
        case mi.UnionType():
            checks: Checks = {}
            for member in info.types:
                checks |= _checks(member, max_depth, enclosing)
            return checks
        case mi.LiteralType():
            return choice_checks(info.values)
        case mi.EnumType():
            return choice_checks(info.cls)
        case mi.ListType(item_type=mi.AnyType()):
            return {list: plain_json_checks(max_depth)[list]}
        case mi.ListType():
            return {list: all_items(nested(info.item_type))}
        case mi.VarTupleType():
            return {tuple: all_items(nested(info.item_type))}
        case mi.SetType() if info.item_type in _SET_MEMBERS:
            return {set: all_items(nested(info.item_type))}
        case mi.FrozenSetType() if info.item_type in _SET_MEMBERS:
            return {frozenset: all_items(nested(info.item_type))}
        case mi.TupleType():
            return {tuple: _tuple_check([nested(item) for item in info.item_types])}
        case mi.DictType(value_type=mi.AnyType()) if info.key_type in _STRING_KEYS:
            return {dict: plain_json_checks(max_depth)[dict]}
        case mi.DictType():
            return {dict: all_entries(_key_checks(info.key_type), nested(info.value_type))}
        case mi.DataclassType() | mi.StructType():
            if info.cls in enclosing or _may_run_user_code(info):
                return {}
            fields = {field.name: nested(field.type) for field in info.fields}
            return {info.cls: all_attributes(fields)}
        case mi.TypedDictType() if info.cls not in enclosing:
            fields = {field.name: nested(field.type) for field in info.fields}
            required = {field.name for field in info.fields if field.required}
            return {dict: _typed_dict_check(fields, required)}
        case mi.CustomType() if is_model(info.cls):
            return model_checks(info.cls, max_depth)
    for scalar, cls in _SCALARS:
        if info == scalar:
            return scalar_checks(cls)
    return {}


def _key_checks(key_type: mi.Type) -> Checks:
    if key_type in _STRING_KEYS:
        return scalar_checks(str)
    return scalar_checks(int) if key_type == mi.IntType() else {}


def _may_run_user_code(info: mi.DataclassType | mi.StructType) -> bool:
    """Return whether building an instance might run code that changes or rejects a value."""
    if not (dataclasses.is_dataclass(info.cls) or isinstance(info, mi.StructType)):
        return True  # An attrs class, which msgspec describes as a dataclass.
    if hasattr(info.cls, "__post_init__"):
        return True
    for field in info.fields:
        attribute = inspect.getattr_static(info.cls, field.name, None)
        has_setter = hasattr(attribute, "__set__") and type(attribute) is not MemberDescriptorType
        if has_setter or field.name.startswith("_"):
            return True
    return False


def _tuple_check(item_checks: list[Checks]) -> Check:
    return lambda items: len(items) == len(item_checks) and all(map(passes, item_checks, items))


def _typed_dict_check(fields: dict[str, Checks], required: set[str]) -> Check:
    def check_typed_dict(record: dict[Any, Any]) -> bool:
        for name, value in record.items():
            if type(name) is not str or name not in fields:
                return False
            check = fields[name].get(type(value), never)  # This is `passes`, inlined for speed.
            if check is not None and not check(value):
                return False
        return required <= record.keys()

    return check_typed_dict
