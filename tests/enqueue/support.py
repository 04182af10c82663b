"""What the tests of enqueueing share."""

import json

from sidework.core.payload import parse
from sidework.serialization.arguments import Signature

UNANNOTATED = object()


def queued(redis, queue="default"):
    """A queue's payloads, in the order in which they will run."""
    return [json.loads(raw) for raw in reversed(redis.lrange(f"queue:{queue}", 0, -1))]


def queued_args(redis, queue="default"):
    return [payload["args"] for payload in queued(redis, queue)]


def taking(kind):
    """A function whose one argument, `value`, has that annotation."""

    def take(value): ...

    take.__annotations__ = {} if kind is UNANNOTATED else {"value": kind}
    return take


def write(fn, *args, **kwargs):
    return Signature("job", fn).dump(args, kwargs)


def read(signature, body):
    payload = parse(b'{"class":"job","args":%b}' % body)
    return signature.load(payload.args, payload.kwargs, payload.zones)


def travel(kind, value, arriving_as=None):
    """Returns the value as a worker receives it.

    It must be the same by position and by keyword, and on the first call and the second.
    """
    sender, receiver = Signature("job", taking(kind)), Signature("job", taking(arriving_as or kind))
    arrivals = [read(receiver, sender.dump((value,), {}))[0][0] for _ in range(2)]
    arrivals += [read(receiver, sender.dump((), {"value": value}))[1]["value"] for _ in range(2)]
    assert len(set(map(repr, arrivals))) == 1
    return arrivals[0]
