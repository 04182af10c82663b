"""Calls a user's key function with a job's arguments, however those were passed."""

import hashlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from .arguments import Signature
from .errors import ArgumentError
from .shapes import MISFITS, dump_custom

Keyer = Callable[[tuple[Any, ...], Mapping[str, Any]], Any]


def by_name(signature: Signature) -> Callable[[tuple[Any, ...], Mapping[str, Any]], dict[str, Any]]:
    """A function from a call's arguments to the value of every parameter."""
    parameters = signature.inspected.parameters
    if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters.values()):

        def bind(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
            (bound := signature.inspected.bind(*args, **kwargs)).apply_defaults()
            return bound.arguments

        return bind
    defaults = {name: each.default for name, each in parameters.items()}
    return lambda args, kwargs: {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}


def _signature_of(key: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(key)
    except ValueError:  # A builtin, such as str.
        return inspect.signature(lambda *args, **kwargs: None)


def sources(signature: Signature, key: Callable[..., Any]) -> set[str]:
    """The names of the parameters that a key may be made of."""
    takes, given = set(_signature_of(key).parameters), set(signature.inspected.parameters)
    return takes if takes <= given else takes | given


def keyer(signature: Signature, key: Callable[..., Any]) -> Keyer:
    """`key` may take all the job's arguments, or name just those that it needs."""
    named, job = by_name(signature), signature.inspected
    takes = _signature_of(key)
    plain = [
        name for name, each in takes.parameters.items() if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]
    if len(plain) == len(takes.parameters) and job.parameters.keys() >= set(plain):

        def with_some(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
            values = named(args, kwargs)
            return key(**{name: values[name] for name in plain})

        return with_some

    def fits(*args: Any, **kwargs: Any) -> bool:
        try:
            return takes.bind(*args, **kwargs) is not None
        except TypeError:
            return False

    def with_all(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        bound = inspect.BoundArguments(job, named(args, kwargs))
        return key(*bound.args, **bound.kwargs)

    sample = inspect.BoundArguments(job, dict.fromkeys(job.parameters, ()))
    if fits(*sample.args, **sample.kwargs) or any(each.kind is each.VAR_POSITIONAL for each in job.parameters.values()):
        return with_all
    if fits(**sample.arguments):
        return lambda args, kwargs: key(**named(args, kwargs))
    raise ArgumentError(
        f"{signature.name}: its key function takes {takes}, but the job takes ({', '.join(job.parameters)}). "
        "Give it the same parameters, or some of them by the same names."
    )


def digest(value: Any) -> str:
    """The same text for equal values, in any process."""
    try:
        plain = msgspec.to_builtins(value, str_keys=True, enc_hook=dump_custom, order="deterministic")
        return hashlib.blake2b(msgspec.json.encode(plain, order="sorted"), digest_size=12).hexdigest()
    except MISFITS as error:
        raise ArgumentError(
            f"A key must be text, a number, or something else that a job could take: {error}."
        ) from None
