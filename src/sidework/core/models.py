"""pydantic models as JSON. pydantic is never imported here: an app that has a model has done that."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

# Every field is written, as a default may differ in the worker. This key lists those that were not set,
# or `model_dump(exclude_unset=True)` in a job would turn a partial update into a full one.
_UNSET = "$unset"
_SCALARS = {str, int, float, bool, type(None)}


def is_model(kind: Any) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


def dump_model(model: Any) -> Any:
    """The model as plain JSON values."""
    data = model.model_dump(mode="json", by_alias=False, round_trip=True, warnings=False)
    unset = [
        path + name
        for path, owner in _models(model, "")
        for name in owner.__pydantic_fields__
        if name not in owner.__pydantic_fields_set__
    ]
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
    for path, owner in _models(model, "") if unset else ():
        for name in owner.__pydantic_fields__:
            if path + name in unset:
                owner.__pydantic_fields_set__.discard(name)
    return model


def _models(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each model inside `value`, with the path that leads to its fields."""
    parts: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, (list, tuple, dict)):
        parts = enumerate(value.values() if isinstance(value, dict) else value)
    elif hasattr(value, "__pydantic_fields_set__"):
        yield path, value
        names = value.__pydantic_fields__
        parts = zip(names, map(value.__dict__.get, names))  # noqa: B905
    for place, part in parts:
        if type(part) not in _SCALARS:
            yield from _models(part, f"{path}{place}.")
