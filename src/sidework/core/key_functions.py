"""Calls a user's key function with a job's arguments, however those were passed."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from ..serialization.arguments import Signature
from ..serialization.fast_path import is_plain
from ..serialization.types import MISFITS, dump_custom
from .errors import ArgumentError

Keyer = Callable[[tuple[Any, ...], Mapping[str, Any]], Any]

_sorted = msgspec.json.Encoder(order="sorted").encode
_new_hash = hashlib.blake2b(digest_size=12).copy


def by_name(signature: Signature) -> Callable[[tuple[Any, ...], Mapping[str, Any]], dict[str, Any]]:
    """A function from a call's arguments to the value of every parameter."""
    parameters = signature.inspected.parameters
    if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters.values()):

        def bind(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
            (bound := signature.inspected.bind(*args, **kwargs)).apply_defaults()
            return bound.arguments

        return bind
    defaults = {name: each.default for name, each in parameters.items()}
    names = list(defaults)

    def fill(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        values = defaults.copy()
        for index, value in enumerate(args[: len(names)]):
            values[names[index]] = value
        if kwargs:
            values.update(kwargs)
        return values

    return fill


def _signature_of(key: Callable[..., Any]) -> inspect.Signature:
    try:
        signature = inspect.signature(key)
    except ValueError:  # A builtin, such as str.
        return inspect.signature(lambda *args, **kwargs: None)
    fixed = (
        key.keywords if isinstance(key, partial) else ()
    )  # The job's arguments must not replace them.
    return signature.replace(
        parameters=[each for each in signature.parameters.values() if each.name not in fixed]
    )


def _keywords_of(signature: inspect.Signature) -> list[str]:
    parameters = signature.parameters.values()
    return [
        each.name
        for each in parameters
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]


def sources(signature: Signature, key: Callable[..., Any]) -> set[str]:
    """The names of the parameters that a key may be made of."""
    takes, given = set(_signature_of(key).parameters), set(signature.inspected.parameters)
    return takes if takes <= given else takes | given


def keyer(signature: Signature, key: Callable[..., Any]) -> Keyer:
    """`key` may take all the job's arguments, or name just those that it needs."""
    named, job = by_name(signature), signature.inspected
    takes = _signature_of(key)
    plain = _keywords_of(takes)
    if len(plain) == len(takes.parameters) and job.parameters.keys() >= set(plain):
        return _with_some(key, plain, job, named)

    # It may also have parameters of its own, with defaults. By position, they could get the wrong values.
    named_by_job = [name for name in plain if name in job.parameters]
    required = {name for name, each in takes.parameters.items() if each.default is each.empty}
    if named_by_job and required <= set(named_by_job):
        in_order = (
            list(job.parameters)[: len(named_by_job)] == plain[: len(named_by_job)] == named_by_job
        )
        if not in_order or len(plain) < len(job.parameters):
            return _with_some(key, named_by_job, job, named)

    def fits(*args: Any, **kwargs: Any) -> bool:
        try:
            return takes.bind(*args, **kwargs) is not None
        except TypeError:
            return False

    count = len(job.parameters)
    by_position = all(each.kind <= each.POSITIONAL_OR_KEYWORD for each in job.parameters.values())

    def with_all(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if by_position:
            return key(*args) if len(args) == count else key(*named(args, kwargs).values())
        bound = inspect.BoundArguments(job, named(args, kwargs))
        return key(*bound.args, **bound.kwargs)

    sample = inspect.BoundArguments(job, dict.fromkeys(job.parameters, ()))
    if fits(*sample.args, **sample.kwargs) or any(
        each.kind is each.VAR_POSITIONAL for each in job.parameters.values()
    ):
        return with_all
    if fits(**sample.arguments):
        return lambda args, kwargs: key(**named(args, kwargs))
    raise ArgumentError(
        f"{signature.name}: its key function takes {takes}, but the job takes ({', '.join(job.parameters)}). "
        "Give it the same parameters, or some of them by the same names."
    )


def _with_some(
    key: Callable[..., Any], names: list[str], job: inspect.Signature, named: Keyer
) -> Keyer:
    placed = [
        name for name, each in job.parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD
    ]
    places = [(name, placed.index(name) if name in placed else sys.maxsize) for name in names]
    keywords = _keywords_of(job)

    def call(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        chosen = {}
        for name, place in places:
            if place < len(args):
                chosen[name] = args[place]
            else:
                chosen[name] = (
                    kwargs[name]
                    if name in kwargs and name in keywords
                    else named(args, kwargs)[name]
                )
        return key(**chosen)

    return call


def digest(value: Any) -> str:
    """The same text for equal values, in any process."""
    try:
        if not is_plain(value if type(value) is tuple else (value,), 3):
            value = msgspec.to_builtins(
                value, str_keys=True, enc_hook=dump_custom, order="deterministic"
            )
        (hashed := _new_hash()).update(_sorted(value))
        return hashed.hexdigest()
    except MISFITS as error:
        raise ArgumentError(
            f"A key must be text, a number, or something else that a job could take: {error}."
        ) from None
