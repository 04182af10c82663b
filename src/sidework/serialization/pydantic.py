"""pydantic models as JSON. pydantic is never imported here: an app that has a model has done that."""

# Every field is written, as a default may differ in the worker. Beside them goes a list of the fields
# that were not set, as paths such as "lines.1.count". Without it, `model_dump(exclude_unset=True)`
# in a job would turn a partial update into a full one.
import dataclasses
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import msgspec

from .unknown_fields import is_closed

# For each model with such fields, the steps that lead to it (names, and positions among items) and their names.
Plan = list[tuple[tuple[str | int, ...], list[str]]]

_SCALARS = frozenset({str, int, float, bool, type(None)})


def find_unset(value: Any, path: str, found: list[str]) -> list[str]:
    """Adds the paths within `value` to `found`."""
    if (given := getattr(value, "__pydantic_fields_set__", None)) is not None:
        values, names = value.__dict__, type(value).__pydantic_fields__
        for name in names:
            if name not in given:
                found.append(path + name)
        for name in names:
            if type(values.get(name)) not in _SCALARS:
                find_unset(values[name], f"{path}{name}.", found)
    elif isinstance(value, (list, tuple, dict)):
        for index, item in enumerate(value.values() if isinstance(value, dict) else value):
            if type(item) not in _SCALARS:
                find_unset(item, f"{path}{index}.", found)
    return found


def plan_of(paths: Iterable[str]) -> Plan:
    names: dict[str, list[str]] = {}
    for path in paths:
        place, _, name = path.rpartition(".")
        names.setdefault(place, []).append(name)
    return [
        (tuple(int(step) if step.isdecimal() else step for step in place.split(".") if step), each)
        for place, each in names.items()
    ]


def mark_unset(model: Any, plan: Plan) -> None:
    listed: dict[int, list[Any]] = {}  # The values of each dict on the way.
    for steps, names in plan:
        owner = model
        try:
            for step in steps:
                if type(step) is str:
                    owner = owner.__dict__[step]
                elif isinstance(owner, dict):
                    owner = (
                        listed.get(id(owner)) or listed.setdefault(id(owner), list(owner.values()))
                    )[step]  # type: ignore[index]
                else:
                    owner = owner[step]
            owner.__pydantic_fields_set__.difference_update(names)
        except (LookupError, AttributeError, TypeError):
            continue  # The model has changed, and the path leads nowhere.


_UNSET = "$unset"
_MARK = b',"$unset":'  # It is written last.
_SHORT = 500  # Bytes of paths that are worth remembering.
_STRAY = ("extra_forbidden", "unexpected_keyword_argument")
_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_paths = msgspec.json.Decoder(list[str]).decode


def is_model(kind: Any) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(kind, type) and pydantic.BaseModel in kind.__mro__


def schema_of(kind: Any) -> Any:
    """The model's core schema."""
    if _version() < (2, 11):
        raise TypeError("a model needs pydantic 2.11 or later, so upgrade that")
    return dict(kind.__pydantic_core_schema__)  # Which builds one that was deferred.


def _version() -> tuple[int, ...]:
    return tuple(map(int, sys.modules["pydantic"].VERSION.split(".")[:2]))


def is_ordinary(kind: Any) -> bool:
    """Whether the model leaves writing and reading to its schema."""
    return not (_habits(kind).writes_by_itself or _habits(kind).reads_by_itself)


def dump_model(model: Any) -> Any:
    """The model as plain JSON values."""
    data = model.model_dump(mode="json", by_alias=False, round_trip=True, warnings=False)
    unset = find_unset(model, "", [])
    return {**data, _UNSET: unset} if unset and isinstance(data, dict) else data


def write_model(model: Any) -> bytes:
    """The same as JSON."""
    kind: Any = type(model)
    if _habits(kind).writes_by_itself:
        return msgspec.json.encode(dump_model(model))
    raw: bytes = model.__pydantic_serializer__.to_json(
        model, by_alias=False, round_trip=True, warnings=False
    )
    if not (unset := find_unset(model, "", [])) or raw[:1] != b"{":
        return raw
    return b"%b%b%b}" % (raw[:-1], _MARK if len(raw) > 2 else _MARK[1:], msgspec.json.encode(unset))


def read_model(kind: Any, raw: bytes, strict: bool) -> Any:
    """The model that was written. If `strict`, a field that it lacks is an error, unless its config says otherwise.

    Aliases are understood too, for other producers' sake.
    """
    head, mark, tail = raw.rpartition(_MARK)
    if mark and (unset := _known_plan(tail) if len(tail) < _SHORT else _plan(tail)):
        raw = head + b"}"
    else:
        raw, unset = _without_unset(raw)
    if strict and _habits(kind).reads_in_one_pass:
        try:
            model = kind.__pydantic_validator__.validate_json(
                raw, extra="forbid", by_alias=True, by_name=True
            )
        except ValueError:
            model = _read_with_care(kind, raw, strict)
    else:
        model = _read_with_care(kind, raw, strict)
    if unset:
        mark_unset(model, unset)
    return model


def _plan(tail: bytes) -> Plan | None:
    """From the end of an object, if that is a list of paths and the closing brace."""
    try:
        return plan_of(_paths(tail[:-1]))
    except msgspec.DecodeError:
        return None


_known_plan = lru_cache(1024)(_plan)


def _without_unset(raw: bytes) -> tuple[bytes, Plan | None]:
    if b"$" in raw and b'"$unset"' in raw and raw[:1] == b"{" and _UNSET in (fields := _split(raw)):
        unset = plan_of(_paths(fields.pop(_UNSET)))
        return msgspec.json.encode(fields), unset
    return raw, None


def _read_with_care(kind: Any, raw: bytes, strict: bool) -> Any:
    invalid = sys.modules["pydantic"].ValidationError
    try:
        model = kind.model_validate_json(raw, by_alias=True, by_name=True)
    except invalid as error:
        # pydantic's own text quotes the input, which must stay out of logs.
        raise ValueError(
            "; ".join(f"{each['msg']} - at {_place(each['loc'])}" for each in error.errors())
        ) from None
    if strict and _habits(kind).may_drop_fields:
        try:
            kind.__pydantic_validator__.validate_json(
                raw, extra="forbid", by_alias=True, by_name=True
            )
        except invalid as error:
            for *path, name in (each["loc"] for each in error.errors() if each["type"] in _STRAY):
                if _is_dropped(model, path, name):
                    raise ValueError(
                        f"Object contains unknown field `{name}` - at {_place(path)}"
                    ) from None
    return model


def _place(path: Any) -> str:
    return f"`{'.'.join(map(str, ('$', *path)))}`"


def _is_dropped(value: Any, path: list[Any], name: str) -> bool:
    """Whether what the path leads to has no such field, and has not chosen to do without."""
    closed = is_closed(value)
    for step in path:  # One that leads nowhere names a member of a union.
        if isinstance(value, sys.modules["pydantic"].RootModel):
            value = value.root
        if isinstance(value, dict):
            value = value[step] if step in value else _by_text(value, step)
        elif isinstance(step, int) and hasattr(value, "__iter__"):
            items = value if isinstance(value, list | tuple) else list(value)
            value = items[step] if step < len(items) else value
        else:
            value = getattr(value, _names(value).get(step, ""), value)
        # A plain dataclass or a TypedDict follows the model that it is in.
        closed = (
            is_closed(value)
            if hasattr(value, "__pydantic_validator__")
            else closed and is_closed(value)
        )
    if not closed or name in (value if isinstance(value, dict) else _names(value)):
        return False
    return not (
        is_model(type(value)) and name in dump_model(value)
    )  # Its serializer may write more than fields.


def _by_text(mapping: dict[Any, Any], step: Any) -> Any:
    """The item whose key was written as `step`, or else the mapping itself."""
    return next(
        (item for key, item in mapping.items() if str(getattr(key, "value", key)) == str(step)),
        mapping,
    )


def _names(value: Any) -> dict[str, str]:
    """The fields of a model or a dataclass, by name and by alias."""
    fields = getattr(type(value), "__pydantic_fields__", None) or getattr(
        value, "__dataclass_fields__", {}
    )
    names = {name: name for name in fields}
    for name, field in fields.items():
        alias = getattr(field, "validation_alias", None)
        names |= {
            each: name for each in getattr(alias, "choices", [alias]) if isinstance(each, str)
        }
    return names


@dataclasses.dataclass(frozen=True, slots=True)
class _Habits:
    writes_by_itself: bool  # It overrides `model_dump`, or may write NaN, which is no JSON.
    reads_by_itself: bool  # It overrides `model_validate_json`.
    may_drop_fields: bool  # Something in it has not said what to do with unknown ones.
    reads_in_one_pass: (
        bool  # Forbidding unknown fields can make it fail, but not come out differently.
    )


@lru_cache(1024)
def _habits(kind: Any) -> _Habits:
    base, parts = sys.modules["pydantic"].BaseModel, list(_parts(schema_of(kind)))
    configs = [
        part.get("config", {})
        for part in parts
        if part["type"] in ("model", "dataclass", "typed-dict")
    ]
    extras = {config.get("extra_fields_behavior") for config in configs}
    forgiving = any(
        part["type"] in ("union", "function-wrap") or "on_error" in part for part in parts
    )
    own_reader = kind.model_validate_json.__func__ is not base.model_validate_json.__func__
    can_forbid = not own_reader and _version() >= (
        2,
        12,
    )  # For one validation, whatever the config says.
    return _Habits(
        kind.model_dump is not base.model_dump
        or any("ser_json_inf_nan" in config for config in configs),
        own_reader,
        can_forbid and None in extras,
        can_forbid and extras <= {None, "forbid"} and not forgiving,
    )


def _parts(schema: Any) -> Iterator[Any]:
    """A core schema, and each one within it."""
    if isinstance(schema, dict) and isinstance(schema.get("type"), str):
        yield schema
        schema = [part for key, part in schema.items() if key not in ("default", "metadata")]
    if isinstance(schema, dict | list | tuple):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from _parts(part)
