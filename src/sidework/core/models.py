"""pydantic models as JSON. pydantic is never imported here: an app that has a model has done that."""

import sys
from collections.abc import Iterator
from typing import Any

import msgspec

# Every field is written, as a default may differ in the worker. This key lists those that were not set,
# or `model_dump(exclude_unset=True)` in a job would turn a partial update into a full one.
_UNSET = "$unset"


def is_model(kind: Any) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


def dump_model(model: Any) -> Any:
    """The model as plain JSON values."""
    data = model.model_dump(mode="json", by_alias=False, round_trip=True, warnings=False)
    unset = [path for path, owner, name in _fields(model, "") if name not in owner.model_fields_set]
    return {**data, _UNSET: unset} if unset and isinstance(data, dict) else data


def load_model(kind: Any, data: Any) -> Any:
    """The model that `dump_model` was given. Aliases are understood too, for other producers' sake."""
    unset = set()
    if isinstance(data, dict) and _UNSET in data:
        data = dict(data)
        unset = set(data.pop(_UNSET))
    try:
        model = kind.model_validate_json(msgspec.json.encode(data), by_alias=True, by_name=True)
    except sys.modules["pydantic"].ValidationError as error:
        # pydantic's own text quotes the input, which must stay out of logs.
        causes = (f"{each['msg']} - at `{'.'.join(map(str, ('$', *each['loc'])))}`" for each in error.errors())
        raise ValueError("; ".join(causes)) from None
    for path, owner, name in _fields(model, "") if unset else ():
        if path in unset:
            owner.model_fields_set.discard(name)
    return model


def _fields(value: Any, path: str) -> Iterator[tuple[str, Any, str]]:
    """The path, model and name of each field of each model inside `value`."""
    if isinstance(value, list | tuple | dict):
        for place, part in enumerate(value.values() if isinstance(value, dict) else value):
            if not isinstance(part, str | int | float):
                yield from _fields(part, f"{path}{place}.")
    elif hasattr(value, "__pydantic_fields_set__"):
        for name in type(value).model_fields:
            yield path + name, value, name
            yield from _fields(value.__dict__.get(name), f"{path}{name}.")
