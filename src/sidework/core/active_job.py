"""Rails's Active Job pushes every job under one wrapper class, with the real name and arguments inside."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import msgspec

from ..serialization.types import encode
from .definition import Definition
from .payload import UNREADABLE, Payload

_WRAPPERS = ("ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper", "Sidekiq::ActiveJob::Wrapper")
_KEYWORDS, _SERIALIZER, _GLOBAL_ID = "_aj_ruby2_keywords", "_aj_serialized", "_aj_globalid"
_MARKS = (_KEYWORDS, _SERIALIZER, "_aj_symbol_keys", "_aj_hash_with_indifferent_access")


class _Inner(msgspec.Struct):
    job_class: str
    arguments: list[Any]


_decode = msgspec.json.Decoder(tuple[_Inner]).decode


def unwrapped(payload: Payload, definitions: Mapping[str, Definition]) -> Payload:
    """The job within, if this is a wrapper. Call it only for a name that is no job's, so that others pay nothing."""
    if payload.name not in _WRAPPERS:
        return payload
    try:
        (inner,) = _decode(payload.args)
        args, kwargs = _plain(inner.arguments), {}
        last = inner.arguments[-1] if args else None
        if (
            type(last) is dict
            and _KEYWORDS in last
            and _takes_keywords(definitions.get(inner.job_class), args)
        ):
            kwargs = args.pop()
        raws = msgspec.Raw(encode(args)), msgspec.Raw(encode(kwargs) if kwargs else b"")
    except (*UNREADABLE, TypeError, OverflowError):
        return payload
    return msgspec.structs.replace(
        payload, name=inner.job_class or payload.name, args=raws[0], kwargs=raws[1]
    )


def _takes_keywords(job: Definition | None, args: list[Any]) -> bool:
    """As in Ruby, a function that has none of the keywords gets them as one more positional argument."""
    parameters = job.signature.inspected.parameters.values() if job else ()
    placed = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    named = any(each.name in args[-1] or each.kind > each.VAR_POSITIONAL for each in parameters)
    return named or len(placed) < len(args)


def _plain(value: Any) -> Any:
    """The JSON that sidework itself would write, which the job's annotations then turn into their types."""
    if type(value) is list:
        return list(map(_plain, value))
    if type(value) is not dict:
        return value
    if value.keys() == {_GLOBAL_ID}:
        return value[_GLOBAL_ID]
    serializer = str(value.get(_SERIALIZER, ""))
    if serializer.startswith("ActiveJob::Serializers::") and "value" in value:
        return (
            timedelta(seconds=value["value"])
            if serializer.endswith("::DurationSerializer")
            else value["value"]
        )
    return {key: _plain(item) for key, item in value.items() if key not in _MARKS}
