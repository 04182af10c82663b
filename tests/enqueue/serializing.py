"""Serializing a job's arguments and reading them back, with no server."""

from sidework.core.payload import parse
from sidework.serialization.arguments import Signature

UNANNOTATED = object()


def function_taking(kind):
    """Returns a function whose one argument, `value`, is annotated as `kind`."""

    def take(value): ...

    take.__annotations__ = {} if kind is UNANNOTATED else {"value": kind}
    return take


def dump_arguments(fn, *args, **kwargs):
    """Returns the part of a payload that holds the arguments of a call to `fn`."""
    return Signature("job", fn).dump(args, kwargs)


def load_arguments(signature, body):
    """Returns the positional and keyword arguments that a worker reads from `body`."""
    payload = parse(b'{"class":"job","args":%b}' % body)
    return signature.load(payload.args, payload.kwargs, payload.zones)


def round_trip(kind, value, arriving_as=None):
    """Returns a value of type `kind` as a worker receives it.

    `arriving_as` is the worker's annotation, if that differs. The result must be the same by
    position and by keyword, and on the first call and the second.
    """
    sender, receiver = (
        Signature("job", function_taking(kind)),
        Signature("job", function_taking(arriving_as or kind)),
    )
    arrivals = [load_arguments(receiver, sender.dump((value,), {}))[0][0] for _ in range(2)]
    arrivals += [
        load_arguments(receiver, sender.dump((), {"value": value}))[1]["value"] for _ in range(2)
    ]
    assert len(set(map(repr, arrivals))) == 1
    return arrivals[0]
