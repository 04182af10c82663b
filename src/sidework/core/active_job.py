"""Unwraps jobs that Rails's Active Job has pushed.

Active Job pushes every job under one wrapper class, with the real name and arguments inside.
"""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import msgspec

from ..serialization.types import encode
from .definition import Definition
from .payload import UNREADABLE, Payload

_WRAPPERS = ("ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper", "Sidekiq::ActiveJob::Wrapper")
# The keys that Active Job adds to a hash.
_KEYWORDS = "_aj_ruby2_keywords"
_SERIALIZER = "_aj_serialized"
_GLOBAL_ID = "_aj_globalid"
_METADATA = (_KEYWORDS, _SERIALIZER, "_aj_symbol_keys", "_aj_hash_with_indifferent_access")


class _WrappedJob(msgspec.Struct):
    job_class: str
    arguments: list[Any]


_decode_wrapper_args = msgspec.json.Decoder(tuple[_WrappedJob]).decode


def unwrapped(payload: Payload, definitions: Mapping[str, Definition]) -> Payload:
    """Return the payload of the job inside a wrapper, or `payload` if it is not a valid wrapper.

    Call it only for a name that no job has, so that other jobs pay nothing.
    """
    if payload.name not in _WRAPPERS:
        return payload
    try:
        (job,) = _decode_wrapper_args(payload.args)
        args = _to_plain_json(job.arguments)
        kwargs = {}
        if _ends_with_keywords(job) and _takes_keywords(definitions.get(job.job_class), args):
            kwargs = args.pop()
        raw_args = msgspec.Raw(encode(args))
        raw_kwargs = msgspec.Raw(encode(kwargs) if kwargs else b"")
    except (*UNREADABLE, TypeError, OverflowError):
        return payload
    name = job.job_class or payload.name
    return msgspec.structs.replace(payload, name=name, args=raw_args, kwargs=raw_kwargs)


def _ends_with_keywords(job: _WrappedJob) -> bool:
    last = job.arguments[-1] if job.arguments else None
    return type(last) is dict and _KEYWORDS in last


def _takes_keywords(definition: Definition | None, args: list[Any]) -> bool:
    """Return whether to pass the last of `args` as keywords.

    As in Ruby, a function that has none of the keywords gets them as a positional dict, if it
    has a parameter left for that.
    """
    if definition is None:
        return True
    keywords = args[-1]
    positional_count = 0
    for parameter in definition.signature.inspected.parameters.values():
        if parameter.name in keywords:
            return True
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
            return True
        if parameter.kind is not parameter.VAR_POSITIONAL:
            positional_count += 1
    return positional_count < len(args)


def _to_plain_json(value: Any) -> Any:
    """Convert an Active Job argument to the form that sidework would write for it.

    The job's annotations then turn that into their types.
    """
    if type(value) is list:
        return list(map(_to_plain_json, value))
    if type(value) is not dict:
        return value
    if value.keys() == {_GLOBAL_ID}:
        return value[_GLOBAL_ID]
    serializer = str(value.get(_SERIALIZER, ""))
    if serializer.startswith("ActiveJob::Serializers::") and "value" in value:
        if serializer.endswith("::DurationSerializer"):
            return timedelta(seconds=value["value"])
        return value["value"]
    return {key: _to_plain_json(item) for key, item in value.items() if key not in _METADATA}
