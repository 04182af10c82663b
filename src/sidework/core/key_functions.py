"""Calling the user's `key=` function of a limit or a unique job, and hashing what it returns."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter
from typing import Any

import msgspec

from ..serialization.arguments import Signature
from ..serialization.fast_path import is_plain
from ..serialization.types import dump_custom
from .errors import ArgumentError

KeyFunction = Callable[[tuple[Any, ...], Mapping[str, Any]], Any]
"""A function of a call's `(args, kwargs)`."""

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_KEYWORD = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_new_hash = hashlib.blake2b(digest_size=12).copy


def digest(value: Any) -> str:
    """Return a hash that is the same for equal values, in any process."""
    try:
        values = value if type(value) is tuple else (value,)
        if not is_plain(values, 3):
            value = msgspec.to_builtins(
                value, str_keys=True, enc_hook=dump_custom, order="deterministic"
            )
        hashed = _new_hash()
        hashed.update(_encode_sorted(value))
        return hashed.hexdigest()
    except Exception as error:
        raise ArgumentError(
            f"A key must be text, a number, or something else that a job could take: {error}."
        ) from None


def arguments_by_name(
    signature: Signature,
) -> Callable[[tuple[Any, ...], Mapping[str, Any]], dict[str, Any]]:
    """Return a function from a call's arguments to a dict of every parameter's value."""
    job = signature.inspected

    def bind(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        bound = job.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    if _names(job, _VARIADIC):
        return bind

    defaults = {name: parameter.default for name, parameter in job.parameters.items()}
    names = list(defaults)

    def fill(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        # Several times faster than `bind`.
        values = defaults.copy()
        for index, value in enumerate(args[: len(names)]):
            values[names[index]] = value
        if kwargs:
            values.update(kwargs)
        return values

    return fill


def source_parameters(key: Callable[..., Any], signature: Signature) -> set[str]:
    """Return the names of the parameters that a key may be made from."""
    of_key = set(_signature_of(key).parameters)
    of_job = set(signature.inspected.parameters)
    return of_key if of_key <= of_job else of_key | of_job


def adapt(key: Callable[..., Any], signature: Signature) -> KeyFunction:
    """Return a function that calls `key` with a job's arguments, however they were passed.

    `key` may take all the job's arguments, or name just those that it needs. Raises
    `ArgumentError` if it does neither.
    """
    job = signature.inspected
    key_signature = _signature_of(key)
    by_name = arguments_by_name(signature)

    wanted = _wanted_by_name(key_signature, job)
    if wanted is not None:
        return _pass_some(key, wanted, job, by_name)

    sample = inspect.BoundArguments(job, dict.fromkeys(job.parameters, ()))
    has_star_args = _names(job, (Parameter.VAR_POSITIONAL,))
    if has_star_args or _accepts(key_signature, sample.args, sample.kwargs):
        return _pass_all(key, job, by_name)
    if _accepts(key_signature, (), sample.arguments):
        return lambda args, kwargs: key(**by_name(args, kwargs))
    raise ArgumentError(
        f"{signature.name}: its key function takes {key_signature}, "
        f"but the job takes ({', '.join(job.parameters)}). "
        "Give it the same parameters, or some of them by the same names."
    )


def _wanted_by_name(key: inspect.Signature, job: inspect.Signature) -> list[str] | None:
    """Return the job's parameters that the key function asks for by name, or None for all."""
    keywords = _names(key, _KEYWORD)
    shared = [name for name in keywords if name in job.parameters]
    if len(shared) == len(key.parameters):
        return shared

    # It may also have parameters of its own, with defaults. If it were called by position,
    # they could get the job's arguments.
    required = {name for name, each in key.parameters.items() if each.default is each.empty}
    if not shared or not required <= set(shared):
        return None
    count = len(shared)
    in_order = list(job.parameters)[:count] == keywords[:count] == shared
    if in_order and len(keywords) >= len(job.parameters):
        return None
    return shared


def _pass_some(
    key: Callable[..., Any], names: list[str], job: inspect.Signature, by_name: KeyFunction
) -> KeyFunction:
    positional = _names(job, _POSITIONAL)
    keywords = _names(job, _KEYWORD)
    indexes = [
        (name, positional.index(name) if name in positional else sys.maxsize) for name in names
    ]

    def call(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        chosen = {}
        for name, index in indexes:
            if index < len(args):
                chosen[name] = args[index]
            elif name in kwargs and name in keywords:
                chosen[name] = kwargs[name]
            else:
                chosen[name] = by_name(args, kwargs)[name]
        return key(**chosen)

    return call


def _pass_all(key: Callable[..., Any], job: inspect.Signature, by_name: KeyFunction) -> KeyFunction:
    count = len(job.parameters)
    all_positional = len(_names(job, _POSITIONAL)) == count

    def call(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if not all_positional:
            bound = inspect.BoundArguments(job, by_name(args, kwargs))
            return key(*bound.args, **bound.kwargs)
        if len(args) == count:
            return key(*args)
        return key(*by_name(args, kwargs).values())

    return call


def _signature_of(key: Callable[..., Any]) -> inspect.Signature:
    try:
        signature = inspect.signature(key)
    except ValueError:  # A builtin, such as str.
        return inspect.signature(lambda *args, **kwargs: None)
    # The job's arguments must not replace the keywords that a partial has fixed.
    fixed = key.keywords if isinstance(key, partial) else ()
    free = [each for each in signature.parameters.values() if each.name not in fixed]
    return signature.replace(parameters=free)


def _names(signature: inspect.Signature, kinds: tuple[Any, ...]) -> list[str]:
    return [name for name, each in signature.parameters.items() if each.kind in kinds]


def _accepts(signature: inspect.Signature, args: Any, kwargs: Mapping[str, Any]) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True
